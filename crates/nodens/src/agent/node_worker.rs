//! Setting the node up on another thread, since that runs programs, which can hang.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nodens_node::{Node, NodeConfig, Presence, Role, Status};
use parking_lot::Mutex;
use tokio::sync::oneshot::{self, error::TryRecvError};

/// A set-up that takes longer goes on while the supervisor does its other work.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct NodeWorker {
    node: Arc<Mutex<Node>>,
    presence: Presence,
    overdue: Option<(NodeConfig, Role, oneshot::Receiver<Status>)>,
    last: Option<(NodeConfig, Role, Status)>,
}

impl NodeWorker {
    pub(crate) fn new(node: Node) -> Self {
        Self {
            presence: node.presence(),
            node: Arc::new(Mutex::new(node)),
            overdue: None,
            last: None,
        }
    }

    /// While a set-up is overdue, this gives the outcome of the one before, if that was the same.
    pub(crate) async fn reconcile(
        &mut self,
        config: NodeConfig,
        unserved: Vec<IpAddr>,
        role: Role,
    ) -> Result<Status> {
        if let Some((config, role, mut outcome)) = self.overdue.take() {
            match outcome.try_recv() {
                Err(TryRecvError::Empty) => self.overdue = Some((config, role, outcome)),
                status => self.last = Some((config, role, status?)),
            }
        }
        if self.overdue.is_none() {
            let (sender, mut outcome) = oneshot::channel();
            let wanted = config.clone();
            self.spawn(move |node| drop(sender.send(node.reconcile(&wanted, &unserved, role))))?;
            match tokio::time::timeout(PATIENCE, &mut outcome).await {
                Ok(status) => self.last = Some((config.clone(), role, status?)),
                Err(_) => self.overdue = Some((config.clone(), role, outcome)),
            }
        }
        Ok(match &self.last {
            Some((done, done_as, status)) if *done == config && *done_as == role => status.clone(),
            _ => {
                let mut status = Status::default();
                status.errors = vec!["the node's set-up is still running".to_owned()];
                status
            }
        })
    }

    /// Whether `address` is a cluster IP that stays with kube-proxy.
    pub(crate) fn leaves_out(&self, address: SocketAddr) -> bool {
        let status = self.last.as_ref().map(|(_, _, status)| status);
        status.is_some_and(|status| status.left_out.contains(&address))
    }

    /// Why the node would not fail open. Empty only if real queries have shown that it would.
    pub(crate) fn fail_open_faults(&self) -> Vec<String> {
        match &self.last {
            Some((_, _, status)) if status.fails_open || !status.fail_open_faults.is_empty() => {
                status.fail_open_faults.clone()
            }
            _ => vec!["no fail-open yet: the node is not set up".to_owned()],
        }
    }

    /// Draws queries to these addresses and no others.
    pub(crate) async fn announce(&self, bound: Vec<SocketAddr>) {
        let presence = self.presence.clone();
        // The kernel takes some milliseconds to remove a table.
        let _ = tokio::task::spawn_blocking(move || presence.announce(&bound)).await;
    }

    pub(crate) fn recall_host_clients(&self, config: NodeConfig) -> Result<()> {
        self.spawn(move |node| node.recall_host_clients(&config))
    }

    /// Not on the runtime's own threads, which it waits for when the agent stops.
    fn spawn(&self, work: impl FnOnce(&mut Node) + Send + 'static) -> Result<()> {
        let node = Arc::clone(&self.node);
        let thread = thread::Builder::new().name("node".to_owned());
        thread.spawn(move || work(&mut node.lock()))?;
        Ok(())
    }
}
