//! How the objects are kept: one writer, and the snapshots that it hands to readers.

pub(crate) mod budget;
mod multimap;
pub(crate) mod snapshot;
pub(crate) mod writer;
mod zone_votes;
