//! The cluster's names, with no I/O and no Kubernetes types.
//!
//! A source turns API objects into [`Object`]s and sends [`Change`]s to the one [`Index`]. The
//! index hands out immutable [`Zone`] snapshots that share structure, so a change costs about its
//! own size. [`Zone::lookup`] finds a name under some [`ZoneConfig`], and
//! [`ZoneNode::records`] encodes its records on demand, without allocating. `docs/records.md` says
//! what the answers are.
//!
//! Each folder uses only those before it: `model`, `index`, `answer`, `inspect`, `explain`.

mod answer;
mod explain;
mod index;
mod inspect;
mod model;
mod variants;

pub use answer::config::{PodNames, PodRecords, Selection, ZoneConfig};
pub use answer::dashed::parse as parse_dashed;
pub use answer::node::{Lookup, ZoneNode};
pub use explain::cause::Cause;
pub use explain::{Findings, Sourced};
pub use index::budget::OverBudget;
pub use index::snapshot::{Size, Zone};
pub use index::writer::{Change, Feed, Index};
pub use model::fields::{BadObject, Id, Port, parse_address};
pub use model::object::{Kind, Object};
pub use model::pod::{Phase, Pod, Pods, Search, Tenure};
pub use model::selector::{LabelSet, LabelValue, Selector};
pub use model::service::{Service, ServiceKind, TrafficDistribution};
pub use model::slice::{AddressType, EndpointSpec, Slice};
