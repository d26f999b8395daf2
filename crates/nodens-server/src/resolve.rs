//! Deciding on a reply. Nothing here does I/O.

pub(crate) mod config;
pub(crate) mod hosts;
pub(crate) mod respond;
pub(crate) mod rewrites;
