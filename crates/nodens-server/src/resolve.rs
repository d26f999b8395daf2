//! Deciding on a reply. Nothing here does I/O.

pub(crate) mod config;
pub(crate) mod dns64;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fixture;
pub(crate) mod hosts;
pub(crate) mod respond;
pub(crate) mod rewrites;
pub(crate) mod route_rules;
pub(crate) mod special;
