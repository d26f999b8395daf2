//! The node's side of the agent: addresses on `lo`, one nftables table, and accept rules in the
//! host's firewall.
//!
//! All of it outlives the process, which is what lets a node fail open; only [`teardown`] removes
//! it. The exception is [`Presence`], whose end tells the kernel that the agent is gone.
//!
//! Call [`Node::reconcile`] every few seconds. In it, `sys` reads the node into an `Observed`,
//! `plan` decides on actions without any I/O, `sys` carries them out, and `checks` tests the result
//! with real queries. `docs/node.md` has the reasons.

mod checks;
mod error;
mod firewall;
mod nodelocaldns;
mod observed;
mod plan;
mod presence;
mod proof;
mod reconcile;
mod ruleset;
mod status;
mod sys;
mod uplinks;

pub use error::Error;
pub use plan::Role;
pub use presence::Presence;
pub use reconcile::{Node, has_every_address_of_the_node, teardown};
pub use status::{NodeFindings, Status};
