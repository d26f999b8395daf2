//! The cache of upstream answers. Nothing here does I/O.
//!
//! An [`Entry`] is one answer with its lifetime, and [`Cache`] holds entries within a number of
//! bytes. `choice` picks among the fresh, stale and failed answers that one question may have, and
//! `eviction` picks the entry that makes room for a new one.

mod choice;
mod entry;
mod eviction;
mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub use choice::{CachedAnswers, LocalAnswer, Timeouts, is_remembered};
pub use entry::{CachePolicy, Entry, Freshness, Origin, Served};
pub use store::{Cache, CacheStats, Key, Store, Via};
