//! The cluster's names, with no I/O and no Kubernetes types.
//!
//! A source turns API objects into [`Object`]s and sends [`Change`]s to the one [`Index`]. The
//! index hands out immutable [`Zone`] snapshots that share structure, so a change costs about its
//! own size. [`Zone::lookup`] finds a name under some [`Rules`], and [`Node::records`] encodes its
//! records on demand, without allocating. `docs/records.md` says what the answers are.

mod claims;
mod dashed;
mod endpoints;
mod explain;
mod index;
mod lookup;
mod object;
mod pods;
mod records;
mod rules;
mod slice;
mod survey;
mod zone;

pub use explain::{Cause, Findings, Sourced};
pub use index::{Change, Index};
pub use lookup::Lookup;
pub use object::{BadObject, Id, Kind, Object, Port, Service, ServiceKind, parse_address};
pub use pods::{Pod, Pods, Search};
pub use records::Node;
pub use rules::{PodNames, PodRecords, Rules};
pub use slice::{AddressType, EndpointSpec, Slice};
pub use zone::{Size, Zone};
