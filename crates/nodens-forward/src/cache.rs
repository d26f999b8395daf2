//! Answers that are kept, and for how long.

pub(crate) mod entry;
pub(crate) mod store;
