//! The server's slow loop: it follows the settings, and does what the lifecycle decides.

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
use nodens_server::{Listeners, Server};
use nodens_zone::Zone;
use tokio::signal::unix::Signal;

use super::acl_check::AclCheck;
use super::admin::AdminPort;
use super::lifecycle::{self, Facts, Lifecycle, LifecycleEvent, RoundReport, Task};
use super::privileges::Privileges;
use super::protocol::{NodeReport, Request, ServiceAddresses};
use super::query_log::QueryLog;
use super::readiness::Readiness;
use super::redirect::{self, RedirectCheck};
use super::reload::Reloader;
use super::server_names::ServerNames;
use super::sockets::Endpoint;
use super::status::StatusBoard;
use super::{domain_check, handover, peer};

const TICK: Duration = Duration::from_secs(1);
const NODE_ADDRESS_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct MainLoop {
    pub settings: Reloader,
    pub zone: Arc<ArcSwap<Zone>>,
    pub forwarder: Arc<Forwarder>,
    pub server: Arc<Server>,
    pub readiness: Arc<Readiness>,
    pub board: Arc<StatusBoard>,
    pub listeners: Listeners,
    pub admin: AdminPort,
    pub privileges: Privileges,
    /// Whether the last round has seen the zone synced.
    pub has_zone: bool,
    /// Cluster IPs that stay with kube-proxy.
    pub left_out: Vec<SocketAddr>,
    pub lifecycle: Lifecycle,
    pub server_names: ServerNames,
    pub query_log: QueryLog,
    pub acl_check: AclCheck,
    pub redirect_check: RedirectCheck,
    /// Each address as the settings give it, and with the port that 0 stood for.
    pub bound: HashMap<SocketAddr, SocketAddr>,
}

impl MainLoop {
    /// Queries are already waiting at the `inherited` addresses. Returns only for a fault that no retry can mend.
    pub(crate) async fn run(&mut self, inherited: &[SocketAddr], mut hangup: Signal) -> Result<()> {
        let mut opened = Vec::new();
        for &address in inherited {
            opened.push(self.serve(address).await?);
        }
        self.finish_opening(&opened).await?;
        let mut addresses_read = Instant::now();
        loop {
            if addresses_read.elapsed() > NODE_ADDRESS_INTERVAL {
                addresses_read = Instant::now();
                self.read_node_addresses().await;
            }
            self.step().await?;
            self.check_redirect().await;
            let resolver = self.resolver();
            (self.server_names).start(&self.settings.active.server_names, &resolver);
            drop(resolver);
            let told = tokio::select! {
                () = tokio::time::sleep(TICK) => false,
                () = self.readiness.synced(), if !self.has_zone => false,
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
        let zone = &config.server.zone;
        if zone.same_zone && zone.node_zone.is_none() {
            self.readiness.learn_node_zone();
        }
        // First, so that an agent which counts as synced also knows the Services' addresses.
        self.has_zone = self.zone.load().is_synced();
        let enforces_policies = config.server.enforces_policies();
        let lacks_pods = enforces_policies && self.server.clients.pods.load().is_none();
        let synced = self.lifecycle.is_synced() || self.has_zone && !lacks_pods;
        self.settings.follow_addresses(self.zone.load_full()).await;
        let facts = Facts {
            synced,
            enforces_policies,
            corefile_objection: self.corefile_objection().await,
            handover_objection: self.handover_objection(synced).await?,
            check_domain: self.settings.active.config.startup.check_domain,
            cluster_dns_is_down: self.cluster_dns_is_down(),
            node: self.settings.active.config.node.clone(),
        };
        self.update_staleness(&facts);

        let mut event = LifecycleEvent::Tick(facts);
        loop {
            event = match self.lifecycle.next(event, Instant::now()) {
                Task::LookForOlderAgent => {
                    LifecycleEvent::OlderAgent(self.older_agent().await?.is_some())
                }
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
                    self.admin.open_if_free().await?;
                    LifecycleEvent::AdminTried
                }
                Task::CheckDomain => {
                    let domain = &self.settings.active.config.server.zone.domain;
                    LifecycleEvent::DomainChecked(
                        domain_check::check(&self.forwarder, domain, self.lifecycle.is_synced())
                            .await,
                    )
                }
                Task::Report(report) => {
                    self.report(report);
                    return Ok(());
                }
            };
        }
    }

    fn resolver(&self) -> Resolver {
        Resolver {
            zone: self.zone.load_full(),
            config: self.server.config(),
            forwarder: Arc::clone(&self.forwarder),
            scope: None,
        }
    }

    /// A plugin redirects only to a pod that is ready.
    async fn check_redirect(&mut self) {
        if let Some(service) = &self.settings.active.config.startup.redirected_service
            && self.readiness.not_ready_reasons().is_empty()
        {
            let zone = self.zone.load_full();
            let problem = self.redirect_check.problem(service, &zone).await;
            *self.board.redirect_problem.lock() = problem;
        }
    }

    async fn handover_objection(&self, synced: bool) -> Result<Option<String>> {
        let config = &self.settings.active.config;
        let mut older = None;
        if !synced || !self.lifecycle.is_starting() {
            return Ok(None);
        } else if let Some(service) = &config.startup.redirected_service {
            let address = redirect::address_of(service, &self.zone.load());
            if let Some(address) = address
                && peer::is_nodens(address).await == Some(true)
            {
                older = Some(address);
            }
        } else if self.bound.is_empty() {
            older = self.older_agent().await?;
        }
        Ok(match older {
            Some(older) => {
                handover::objection(&self.resolver(), &config.forward.routes, older).await
            }
            None => None,
        })
    }

    async fn corefile_objection(&mut self) -> Option<String> {
        let server = &self.settings.active.config.server;
        let corefile = server.corefile.as_ref()?;
        if let Some(objection) = corefile.objection() {
            return Some(objection);
        }
        let domain = &server.zone.domain;
        (self.acl_check.objection(corefile, domain, &self.forwarder)).await
    }

    fn report(&self, report: RoundReport) {
        let board = &self.board;
        let mut traffic = board.traffic.lock();
        traffic.sample(Instant::now(), || self.server.totals());
        for problem in report.new_problems {
            tracing::error!("{problem}");
        }
        let mut reasons = report.not_ready_reasons;
        if self.has_zone && !self.lifecycle.is_synced() {
            reasons.push(
                "DNS policies need the list of this node's Pods, which has not arrived".to_owned(),
            );
        }
        self.readiness.set(reasons);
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
        let max_stale = self.settings.active.config.max_stale;
        let is_stale = lifecycle::is_stale(facts, self.readiness.outage(), max_stale);
        if self.settings.set_snapshot_is_stale(is_stale) {
            if is_stale {
                tracing::warn!(
                    "no contact with the API for max-stale; the cluster's DNS is now asked first, if there is one"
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

    /// One of this agent's addresses at which another listens.
    async fn older_agent(&self) -> Result<Option<SocketAddr>> {
        for &address in &self.settings.active.config.listen {
            let is_shared = match self.privileges.is_shared(address).await {
                // The address may be yet to come, and `listen` reports the rest.
                Err(_) if self.settings.active.config.node.is_some() => false,
                outcome => outcome.with_context(|| format!("cannot listen on {address}"))?,
            };
            if is_shared {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    async fn set_up_node(&mut self, config: NodeConfig, role: Role) -> Result<Status> {
        let Privileges::Supervisor(supervisor) = &self.privileges else {
            bail!("only a supervisor can set the node up");
        };
        let settings = &self.settings.active;
        let request = Request::SetUpNode {
            addresses: ServiceAddresses {
                cluster_dns: config.cluster_dns,
                taken: settings.discovered.taken.clone(),
            },
            unserved: settings.unserved_cluster_dns(&self.zone.load()),
            allow: config.allow.iter().map(ToString::to_string).collect(),
            role,
        };
        let report: NodeReport = supervisor.ask(request).await?;
        *self.board.node.lock() = Some(report.findings);
        *self.board.supervisor_metrics.lock() = report.metrics;
        self.left_out.clone_from(&report.status.left_out);
        Ok(report.status)
    }

    async fn close_all_but(&mut self, wanted: &[SocketAddr]) {
        let unwanted = self.bound.extract_if(|bound, _| !wanted.contains(bound));
        for (named, address) in unwanted.collect::<Vec<_>>() {
            self.privileges.close(named).await;
            self.listeners.close(address).await;
            tracing::info!(%address, "stopped listening");
        }
    }

    /// Brings the listeners to what the settings give, and returns what could not be bound.
    async fn listen(&mut self) -> Result<Vec<String>> {
        let settings = Arc::clone(&self.settings.active);
        let config = &settings.config;
        // Before that, it may not know all the addresses that it has inherited.
        if self.lifecycle.is_synced() {
            self.close_all_but(&config.listen).await;
        }
        let mut skipped = self.left_out.clone();
        if !self.lifecycle.may_take_cluster_ips(Instant::now()) {
            skipped.extend(config.node.iter().flat_map(NodeConfig::shared));
        }
        let (mut opened, mut problems) = (Vec::new(), Vec::new());
        for address in &config.listen {
            if !skipped.contains(address) && !self.bound.contains_key(address) {
                match self.serve(*address).await {
                    Err(error) if config.node.is_some() => problems.push(format!("{error:#}")),
                    outcome => opened.push(outcome?),
                }
            }
        }
        self.finish_opening(&opened).await?;
        Ok(problems)
    }

    async fn read_node_addresses(&self) {
        if let Ok(mut addresses) = self.privileges.node_addresses().await {
            if self
                .settings
                .active
                .config
                .startup
                .redirected_service
                .is_some()
            {
                addresses.extend(crate::clients::gateways());
            }
            self.server
                .clients
                .node_addresses
                .store(Arc::new(addresses));
        }
    }

    /// An agent that serves DNS also answers on the admin port, even beside an older one.
    async fn finish_opening(&mut self, opened: &[SocketAddr]) -> Result<()> {
        for address in opened {
            self.admin.open().await?;
            tracing::info!(%address, "serving DNS on UDP and TCP");
        }
        Ok(())
    }

    /// Returns the address with the port that 0 stood for.
    async fn serve(&mut self, named: SocketAddr) -> Result<SocketAddr> {
        self.read_node_addresses().await;
        let sockets = self.privileges.listen(Endpoint::Dns(named)).await;
        let served =
            sockets.and_then(|mut sockets| self.listeners.serve(sockets.remove(0), sockets));
        if served.is_err() {
            // Sockets that nobody reads would swallow queries.
            self.privileges.close(named).await;
        }
        let address = served.with_context(|| format!("cannot listen on {named}"))?;
        self.bound.insert(named, address);
        Ok(address)
    }
}
