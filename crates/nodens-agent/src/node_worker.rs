//! Setting the node up on another thread, since that runs programs, which can hang.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nodens_config::NodeConfig;
use nodens_node::{Node, NodeFindings, Presence, Role, Status};
use parking_lot::Mutex;
use tokio::sync::oneshot::{self, error::TryRecvError};

/// A set-up that takes longer goes on while the supervisor does its other work.
pub(super) const SET_UP_WAIT: Duration = Duration::from_secs(2);
/// For how long the outcome of a set-up says something of the node.
const OUTCOME_LIFETIME: Duration = Duration::from_secs(10);

/// Runs `work` once no other is under way. Not on the runtime's own threads, which it waits for
/// when the agent stops.
pub(super) fn in_turn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<oneshot::Receiver<T>> {
    static TURN: Mutex<()> = Mutex::new(());
    let (sender, outcome) = oneshot::channel();
    thread::Builder::new()
        .name("node".to_owned())
        .spawn(move || {
            let _turn = TURN.lock();
            drop(sender.send(work()));
        })?;
    Ok(outcome)
}

pub(crate) struct NodeWorker {
    node: Arc<Mutex<Node>>,
    presence: Presence,
    overdue: Option<(NodeConfig, Role, oneshot::Receiver<Status>)>,
    last: Option<(NodeConfig, Role, Status)>,
    /// Of the latest set-up.
    begun: Instant,
}

impl NodeWorker {
    pub(crate) fn new(node: Node) -> Self {
        Self {
            presence: node.presence(),
            node: Arc::new(Mutex::new(node)),
            overdue: None,
            last: None,
            begun: Instant::now(),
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
            self.begun = Instant::now();
            let wanted = config.clone();
            let node = Arc::clone(&self.node);
            let mut outcome = in_turn(move || node.lock().reconcile(&wanted, &unserved, role))?;
            match tokio::time::timeout(SET_UP_WAIT, &mut outcome).await {
                Ok(status) => self.last = Some((config.clone(), role, status?)),
                Err(_) => self.overdue = Some((config.clone(), role, outcome)),
            }
        }
        Ok(match &self.last {
            Some((done, done_as, status)) if *done == config && *done_as == role => status.clone(),
            _ => Status {
                errors: vec!["the node's set-up is still running".to_owned()],
                ..Status::default()
            },
        })
    }

    /// Whether `address` is a cluster IP that stays with kube-proxy.
    pub(crate) fn leaves_out(&self, address: SocketAddr) -> bool {
        let status = self.last.as_ref().map(|(_, _, status)| status);
        status.is_some_and(|status| status.left_out.contains(&address))
    }

    /// It has no fault of failing open only if real queries have lately shown that to work.
    pub(crate) fn findings(&self) -> NodeFindings {
        let last = self
            .last
            .as_ref()
            .filter(|_| self.begun.elapsed() < OUTCOME_LIFETIME);
        let mut findings = last.map_or_else(NodeFindings::default, |(_, _, status)| {
            status.findings.clone()
        });
        if findings.fail_open.is_empty() && last.is_none_or(|(_, _, status)| !status.fails_open) {
            let fault = "no fail-open: the node's set-up has not finished";
            findings.fail_open.push(fault.to_owned());
        }
        findings
    }

    /// Draws queries to these addresses and no others.
    pub(crate) async fn announce(&self, bound: Vec<SocketAddr>) {
        let presence = self.presence.clone();
        // The kernel takes some milliseconds to remove a table.
        let _ = tokio::task::spawn_blocking(move || presence.announce(&bound)).await;
    }

    pub(crate) fn recall_host_clients(&self, config: NodeConfig) -> Result<()> {
        let node = Arc::clone(&self.node);
        in_turn(move || node.lock().recall_host_clients(&config)).map(drop)
    }
}
