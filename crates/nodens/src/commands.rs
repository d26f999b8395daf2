//! Every command but `serve`.

pub(crate) mod probe;
pub(crate) mod teardown;
