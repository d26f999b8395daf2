//! The running agent's slow loop: it follows the settings, and does what the lifecycle decides.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use arc_swap::ArcSwap;
use nodens_config::NodeConfig;
use nodens_explain::Resolver;
use nodens_forward::Forwarder;
use nodens_node::{Role, Status};
use nodens_server::{Listeners, Server, is_shared};
use nodens_zone::Zone;
use tokio::signal::unix::{SignalKind, signal};

use super::admin::AdminPort;
use super::domain_check;
use super::lifecycle::{self, Facts, Lifecycle, LifecycleEvent, RoundReport, Task};
use super::node_worker::NodeWorker;
use super::query_log::QueryLog;
use super::readiness::Readiness;
use super::reload::Reloader;
use super::server_names::ServerNames;
use super::status::StatusBoard;

const TICK: Duration = Duration::from_secs(1);

pub(crate) struct Supervisor {
    pub settings: Reloader,
    pub zone: Arc<ArcSwap<Zone>>,
    pub forwarder: Arc<Forwarder>,
    pub server: Arc<Server>,
    pub readiness: Arc<Readiness>,
    pub board: Arc<StatusBoard>,
    pub listeners: Listeners,
    pub admin: AdminPort,
    pub node: Option<NodeWorker>,
    pub lifecycle: Lifecycle,
    pub server_names: ServerNames,
    pub query_log: QueryLog,
    /// Each address as the settings give it, and with the port that 0 stood for.
    pub bound: HashMap<SocketAddr, SocketAddr>,
}

impl Supervisor {
    /// Returns only for a fault that no retry can mend.
    pub(crate) async fn run(&mut self) -> Result<()> {
        let mut hangup = signal(SignalKind::hangup())?;
        loop {
            self.step().await?;
            self.server_names.start(
                &self.settings.active.server_names,
                &Resolver {
                    zone: self.zone.load_full(),
                    config: self.server.config(),
                    forwarder: Arc::clone(&self.forwarder),
                },
            );
            let told = tokio::select! {
                () = tokio::time::sleep(TICK) => false,
                () = self.readiness.synced(), if !self.lifecycle.is_synced() => false,
                _ = hangup.recv() => true,
                (name, addresses) = self.server_names.found() => {
                    self.settings.set_server_addresses(name, addresses);
                    false
                }
            };
            if told || self.settings.files_have_changed().await {
                // A SIGHUP that has come by now is about this very change.
                let _ = tokio::time::timeout(Duration::ZERO, hangup.recv()).await;
                self.settings.reload().await;
            } else {
                self.settings.retry().await;
            }
        }
    }

    async fn step(&mut self) -> Result<()> {
        let config = &self.settings.active.config;
        self.query_log.set(config.query_log.clone());
        self.readiness
            .watch_imports(config.server.zone.clusterset_domain.is_some());
        // First, so that an agent which counts as synced also knows the Services' addresses.
        let synced = self.lifecycle.is_synced() || self.zone.load().is_synced();
        self.settings.follow_addresses(self.zone.load_full()).await;
        let facts = Facts {
            synced,
            check_domain: self.settings.active.config.startup.check_domain,
            cluster_dns_is_down: self.cluster_dns_is_down(),
            node: self.settings.active.config.node.clone(),
        };
        self.update_staleness(&facts);

        let mut event = LifecycleEvent::Tick(facts);
        loop {
            event = match self.lifecycle.next(event, Instant::now()) {
                Task::LookForOlderAgent => LifecycleEvent::OlderAgent(self.has_older_agent()?),
                Task::SetUpNode(config, role) => {
                    LifecycleEvent::NodeSetUp(role, self.set_up_node(config, role).await?)
                }
                Task::Listen => {
                    let problems = self.listen().await?;
                    LifecycleEvent::Listened {
                        listening: !self.bound.is_empty(),
                        problems,
                    }
                }
                Task::StopListening => {
                    self.close_all_but(&[]).await;
                    LifecycleEvent::Listened {
                        listening: false,
                        problems: Vec::new(),
                    }
                }
                Task::OpenAdminIfFree => {
                    self.admin.open_if_free()?;
                    LifecycleEvent::AdminTried
                }
                Task::CheckDomain => {
                    let domain = &self.settings.active.config.server.zone.domain;
                    LifecycleEvent::DomainChecked(
                        domain_check::check(&self.forwarder, domain).await,
                    )
                }
                Task::Report(report) => {
                    self.report(report);
                    return Ok(());
                }
            };
        }
    }

    fn report(&self, report: RoundReport) {
        let board = &self.board;
        *board.node.lock() = self.node.as_ref().map(NodeWorker::findings);
        let mut traffic = board.traffic.lock();
        traffic.sample(Instant::now(), || self.server.totals());
        for problem in report.new_problems {
            tracing::error!("{problem}");
        }
        self.readiness.set(report.not_ready_reasons);
        if report.newly_synced {
            super::memory::trim();
            let size = self.zone.load().size();
            tracing::info!(
                services = size.services,
                slices = size.slices,
                endpoints = size.endpoints,
                "synced"
            );
        }
    }

    fn update_staleness(&mut self, facts: &Facts) {
        let config = &self.settings.active.config;
        let has_cluster_dns = !config.forward.cluster_dns.upstreams.is_empty();
        let outage = self.readiness.outage();
        let cut_off = lifecycle::is_cut_off(facts, has_cluster_dns, outage, config.max_stale);
        if self.settings.set_cut_off(cut_off) {
            if cut_off {
                tracing::warn!(
                    "no contact with the API for max-stale; the cluster's DNS is now asked first"
                );
            } else {
                tracing::info!("cluster names come from the snapshot again");
            }
        }
    }

    /// It matters only at the start, and only to an agent that tests the cluster's DNS at all.
    fn cluster_dns_is_down(&self) -> bool {
        let config = &self.settings.active.config;
        let targets = &config.forward.cluster_dns.upstreams;
        config.startup.check_domain
            && self.lifecycle.is_starting()
            && (self.forwarder.upstreams().iter())
                .any(|upstream| upstream.fault.is_some() && targets.contains(&upstream.target))
    }

    fn has_older_agent(&self) -> Result<bool> {
        let mut shared = false;
        for &address in &self.settings.active.config.listen {
            shared |= match is_shared(address) {
                // The address may be yet to come, and `listen` reports the rest.
                Err(_) if self.node.is_some() => false,
                outcome => outcome.with_context(|| format!("cannot listen on {address}"))?,
            };
        }
        Ok(shared)
    }

    async fn set_up_node(&mut self, config: NodeConfig, role: Role) -> Result<Status> {
        if let Some(taken) = config
            .shared()
            .next()
            .filter(|_| nix::net::if_::if_nametoindex("kube-ipvs0").is_ok())
        {
            bail!(
                "cannot take the cluster IP {}: kube-proxy runs in IPVS mode, which sees such queries before any socket does; \
                 point the kubelet's clusterDNS at the link-local address instead",
                taken.ip()
            );
        }
        let unserved = self.settings.active.unserved_cluster_dns(&self.zone.load());
        let node = self
            .node
            .as_mut()
            .context("the node is not ours to set up")?;
        node.reconcile(config, unserved, role).await
    }

    /// Tells the node to send queries for these addresses here, and to let the others fail open.
    pub(crate) async fn announce(&self, bound: impl IntoIterator<Item = &SocketAddr>) {
        if let Some(node) = &self.node {
            node.announce(bound.into_iter().copied().collect()).await;
        }
    }

    async fn close_all_but(&mut self, wanted: &[SocketAddr]) {
        let unwanted = self.bound.extract_if(|bound, _| !wanted.contains(bound));
        let closing: Vec<_> = unwanted.map(|(_, address)| address).collect();
        if !closing.is_empty() {
            self.announce(self.bound.keys()).await;
        }
        for address in closing {
            self.listeners.close(address).await;
            tracing::info!(%address, "stopped listening");
        }
    }

    /// Brings the listeners to what the settings give, and returns what could not be bound.
    async fn listen(&mut self) -> Result<Vec<String>> {
        let wanted = self.settings.active.config.listen.clone();
        self.close_all_but(&wanted).await;
        let config = &self.settings.active.config;
        let mut opened = Vec::new();
        let mut problems = Vec::new();
        let mut too_early = Vec::new();
        if !self.lifecycle.may_take_cluster_ips(Instant::now()) {
            too_early.extend(config.node.iter().flat_map(NodeConfig::shared));
        }
        for &address in &config.listen {
            let left_out = self
                .node
                .as_ref()
                .is_some_and(|node| node.leaves_out(address));
            if left_out || too_early.contains(&address) || self.bound.contains_key(&address) {
                continue;
            }
            match self
                .listeners
                .bind(address, config.startup.workers)
                .with_context(|| format!("cannot listen on {address}"))
            {
                Ok(actual) => {
                    opened.push(actual);
                    self.bound.insert(address, actual);
                }
                Err(error) if self.node.is_some() => problems.push(format!("{error:#}")),
                Err(error) => return Err(error),
            }
        }
        if !opened.is_empty() {
            self.admin.open()?;
            self.announce(self.bound.keys()).await;
            if let Some((node, config)) = self.node.as_ref().zip(config.node.clone()) {
                node.recall_host_clients(config)?;
            }
        }
        // Only now does the node send queries here.
        for address in opened {
            tracing::info!(%address, "serving DNS on UDP and TCP");
        }
        Ok(problems)
    }
}
