//! Every command but `serve`.

pub(crate) mod check_config;
pub(crate) mod probe;
pub(crate) mod teardown;
