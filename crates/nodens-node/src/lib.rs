//! The node's side of the agent: addresses on `lo`, one nftables table, and holes in the host's
//! firewall.
//!
//! All of it outlives the process, which is what lets a node fail open; only [`teardown`] removes
//! it. The exception is [`Presence`], whose end tells the kernel that the agent is gone.
//!
//! Call [`Node::reconcile`] every few seconds. It looks through netlink, which costs next to
//! nothing, and runs `nft` or `iptables` only to change something. `docs/node.md` has the reasons.

mod addresses;
mod firewall;
mod nodelocaldns;
mod presence;
mod proof;
mod reconcile;
mod ruleset;
mod sys;

pub use presence::Presence;
pub use reconcile::{Node, NodeFindings, Role, Status, has_every_address_of_the_node, teardown};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {what}: {cause}{}", if cause.kind() == std::io::ErrorKind::PermissionDenied { "; this needs root with CAP_NET_ADMIN" } else { "" })]
    System { what: String, cause: std::io::Error },
    #[error("{program} failed: {stderr:?}")]
    Program {
        program: &'static str,
        stderr: String,
    },
}

impl Error {
    fn system(what: impl Into<String>) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::System {
            what: what.into(),
            cause,
        }
    }
}
