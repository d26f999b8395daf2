//! What is counted and shown of the queries.

pub(crate) mod failures;
pub(crate) mod metrics;
pub(crate) mod stats;
pub(crate) mod tap;
