//! From a name to its records. Every query for a cluster name runs this, so nothing here allocates.

pub(crate) mod config;
pub(crate) mod dashed;
pub(crate) mod endpoints;
mod external;
pub(crate) mod lookup;
pub(crate) mod members;
mod missing;
pub(crate) mod node;
mod pointers;
mod ports;
pub(crate) mod record_type;
mod records;
pub(crate) mod scope;
pub(crate) mod seen;
mod selection;
mod srv;
#[cfg(test)]
mod tests;
