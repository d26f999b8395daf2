//! Setting the node up on another thread, since that runs programs, which can hang.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodens_config::NodeConfig;
use nodens_metrics::Registry;
use nodens_node::{Node, NodeFindings, Presence, Role, Status};
use nodens_server::is_shared;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// A set-up that takes longer goes on while the supervisor does its other work.
const SET_UP_WAIT: Duration = Duration::from_secs(2);
/// For how long the outcome of a set-up says something of the node.
const OUTCOME_LIFETIME: Duration = Duration::from_secs(10);

/// Runs `work` once no other is under way.
fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    static TURN: Mutex<()> = Mutex::new(());
    tokio::task::spawn_blocking(move || {
        let _turn = TURN.lock();
        work()
    })
}

fn is_ipvs() -> bool {
    nix::net::if_::if_nametoindex("kube-ipvs0").is_ok()
}

/// Outside a pod somebody has typed the command, and one that is refused must change nothing.
pub(crate) fn is_in_a_pod() -> bool {
    // The kubelet sets this in every container.
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

/// After a reboot there are no addresses and no rules, and an agent that ended on a typo would leave
/// the node without DNS. So this comes before anything that can stop the start.
pub(super) async fn fail_open_at_start(config: NodeConfig) {
    // A program that hangs holds up the start only briefly, since the kubelet's probes are waiting.
    let _ = timeout(SET_UP_WAIT, fail_open(config, |_| false)).await;
}

/// These settings may be wrong, so they may add to what the node has, but take nothing away.
pub(super) async fn fail_open_before_exiting(config: NodeConfig) {
    fail_open(config, nodens_node::has_every_address_of_the_node).await;
}

async fn fail_open(mut config: NodeConfig, may_own: fn(&NodeConfig) -> bool) {
    // An agent that serves looks after the node.
    let is_served = |&address| is_shared(address).unwrap_or(false);
    if !is_in_a_pod() || config.listen.iter().any(is_served) {
        return;
    }
    if is_ipvs() {
        let taken: Vec<_> = config.shared().collect();
        config.listen.retain(|address| !taken.contains(address));
    }
    let work = move || {
        let role = if may_own(&config) {
            Role::Owner
        } else {
            Role::Standby
        };
        // The set-ups that follow report whatever is still wrong.
        let _silent = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
        Node::new(&mut Registry::default(), &config).reconcile(&config, &[], role)
    };
    let _ = in_turn(work).await;
}

/// What a set-up was asked for.
type Wanted = (NodeConfig, Role);

pub(super) struct NodeWorker {
    node: Arc<Mutex<Node>>,
    presence: Presence,
    announced: Vec<SocketAddr>,
    running: Option<(Wanted, JoinHandle<Status>)>,
    last: Option<(Wanted, Status)>,
    /// Of the latest set-up.
    begun: Instant,
}

impl NodeWorker {
    pub(super) fn new(registry: &mut Registry, config: &NodeConfig) -> Self {
        let node = Node::new(registry, config);
        Self {
            presence: node.presence(),
            node: Arc::new(Mutex::new(node)),
            announced: Vec::new(),
            running: None,
            last: None,
            begun: Instant::now(),
        }
    }

    /// While a set-up is overdue, this gives the outcome of the one before, if that was the same.
    pub(super) async fn reconcile(
        &mut self,
        config: NodeConfig,
        unserved: Vec<IpAddr>,
        role: Role,
    ) -> io::Result<Status> {
        if let Some(taken) = config.shared().next().filter(|_| is_ipvs()) {
            return Err(io::Error::other(format!(
                "cannot take the cluster IP {}: kube-proxy runs in IPVS mode, which sees such queries before any socket does; \
                 point the kubelet's clusterDNS at the link-local address instead",
                taken.ip()
            )));
        }
        let wanted = (config.clone(), role);
        self.collect(Duration::ZERO).await?;
        if self.running.is_none() {
            self.begun = Instant::now();
            let node = Arc::clone(&self.node);
            let work = in_turn(move || node.lock().reconcile(&config, &unserved, role));
            self.running = Some((wanted.clone(), work));
            self.collect(SET_UP_WAIT).await?;
        }
        Ok(match &self.last {
            Some((done, status)) if *done == wanted => status.clone(),
            _ => Status {
                errors: vec!["the node's set-up is still running".to_owned()],
                ..Status::default()
            },
        })
    }

    /// Takes the outcome of the running set-up, if it comes within `wait`.
    async fn collect(&mut self, wait: Duration) -> io::Result<()> {
        if let Some((wanted, work)) = &mut self.running
            && let Ok(status) = timeout(wait, work).await
        {
            let wanted = wanted.clone();
            self.running = None;
            self.last = Some((wanted, status?));
        }
        Ok(())
    }

    /// It has no fault of failing open only if real queries have lately shown that to work.
    pub(super) fn findings(&self) -> NodeFindings {
        let last = self.last.as_ref().map(|(_, status)| status);
        let last = last.filter(|_| self.begun.elapsed() < OUTCOME_LIFETIME);
        let mut findings =
            last.map_or_else(NodeFindings::default, |status| status.findings.clone());
        if findings.fail_open.is_empty() && last.is_none_or(|status| !status.fails_open) {
            let fault = "no fail-open: the node's set-up has not finished";
            findings.fail_open.push(fault.to_owned());
        }
        findings
    }

    /// Draws queries to these addresses, and lets those to the others fail open.
    pub(super) fn announce(&mut self, bound: &[SocketAddr]) {
        self.presence.announce(bound);
        let has_new = bound
            .iter()
            .any(|address| !self.announced.contains(address));
        if let Some(((config, _), _)) = self.last.clone().filter(|_| has_new) {
            let node = Arc::clone(&self.node);
            in_turn(move || node.lock().recall_host_clients(&config));
        }
        bound.clone_into(&mut self.announced);
    }
}
