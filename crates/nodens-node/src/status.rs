//! How a set-up went.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Why the set-up is not in place.
    pub errors: Vec<String>,
    /// Whether queries reach the cluster's DNS while no agent listens.
    pub fails_open: bool,
    /// Whether all that a family lacks to fail open is an answer from the cluster's DNS. That is
    /// normal just after an install, until kube-proxy has rules for the new Service.
    pub awaits_cluster_dns: bool,
    pub findings: NodeFindings,
    /// Cluster IPs that stay with kube-proxy, and so cannot be bound.
    pub left_out: Vec<SocketAddr>,
    /// What real queries have shown to work.
    pub proven: Vec<String>,
}

/// What the operator should know of a node that is set up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeFindings {
    /// Why it would not fail open, for each family in which it would not.
    pub fail_open: Vec<String>,
    /// Why the cluster IPs of `take_service` do not lead to the agent.
    pub take_service: Vec<String>,
    /// What may be a fault, but only the operator can tell.
    pub warnings: Vec<String>,
}

impl NodeFindings {
    fn all(&self) -> impl Iterator<Item = &String> {
        (self.fail_open.iter())
            .chain(&self.take_service)
            .chain(&self.warnings)
    }
}

impl Status {
    pub(crate) fn log_changes_since(&self, before: &Self) {
        for error in self
            .errors
            .iter()
            .filter(|error| !before.errors.contains(error))
        {
            tracing::error!("the node's set-up failed, and is retried: {error}");
        }
        for finding in self.findings.all() {
            if before.findings.all().all(|old| old != finding) {
                tracing::warn!("{finding}");
            }
        }
        for proven in self
            .proven
            .iter()
            .filter(|proven| !before.proven.contains(proven))
        {
            tracing::info!("{proven}");
        }
        if self.errors.is_empty()
            && (!before.errors.is_empty() || self.fails_open != before.fails_open)
        {
            tracing::info!(fails_open = self.fails_open, "the node is set up");
        }
    }
}
