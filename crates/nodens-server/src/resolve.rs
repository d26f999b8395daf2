//! Deciding on a reply. Nothing here does I/O.

pub(crate) mod config;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fixture;
pub(crate) mod hosts;
pub(crate) mod respond;
pub(crate) mod rewrites;
pub(crate) mod special;
