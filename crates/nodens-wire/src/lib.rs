//! DNS on the wire, with no I/O.
//!
//! Towards clients, [`Query::parse`] reads a packet in place and [`Reply`] writes the response into
//! a buffer that the caller reuses; neither allocates. Towards upstreams, [`Question::encode`]
//! writes a query and [`Answer::parse`] turns the response into records that fit any later reply.
#![warn(clippy::indexing_slicing)]

mod answer;
mod codes;
mod cursor;
mod edns;
mod name;
mod query;
mod question;
mod reason;
mod record;
mod reply;
mod rotation;

pub use answer::{Answer, AnswerKind, BadAnswer, Owners};
pub use codes::{Rcode, Type};
pub use edns::ExtendedError;
pub use name::{BadName, Labels, Name};
pub use query::{Query, Rejection};
pub use question::{Edns, Question};
pub use reason::Reason;
pub use record::{Record, Section};
pub use reply::{Full, Reply, Transport};
pub use rotation::AddressSet;

/// The largest UDP message that is invited: it fits IPv6's minimum MTU without fragments.
pub const MAX_UDP: u16 = 1232;
