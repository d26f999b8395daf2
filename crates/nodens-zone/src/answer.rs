//! From a name to its records. Every query for a cluster name runs this, so nothing here allocates.

pub(crate) mod config;
pub(crate) mod dashed;
pub(crate) mod endpoints;
pub(crate) mod external;
pub(crate) mod lookup;
mod pointers;
pub(crate) mod record_type;
pub(crate) mod records;
pub(crate) mod scope;
pub(crate) mod seen;
mod selection;
pub(crate) mod srv;
#[cfg(test)]
mod tests;
