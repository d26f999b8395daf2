//! The running agent's slow loop: it follows the settings, keeps the node set up, and decides when
//! to listen.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use arc_swap::ArcSwap;
use nodens_config::{Config, ConfigWatcher, ReloadMetrics, upstream_list};
use nodens_forward::Forwarder;
use nodens_node::{Node, NodeConfig, Role, Status};
use nodens_server::{Listeners, Policy, Server, is_shared};
use nodens_zone::Zone;
use tokio::signal::unix::{SignalKind, signal};

use super::admin::AdminPort;
use super::domain_check::{self, DomainCheck};
use super::readiness::Readiness;

const TICK: Duration = Duration::from_secs(1);
const NODE_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct Supervisor {
    pub settings: ConfigWatcher,
    pub reloads: ReloadMetrics,
    pub zone: Arc<ArcSwap<Zone>>,
    pub forwarder: Arc<Forwarder>,
    pub server: Arc<Server>,
    pub readiness: Arc<Readiness>,
    pub listeners: Listeners,
    pub admin: AdminPort,
    pub node: Option<Node>,
    pub progress: Progress,
}

#[derive(Default)]
pub(crate) struct Progress {
    synced: bool,
    domain: DomainCheck,
    cut_off: bool,
    bound: Vec<SocketAddr>,
    /// What the node was last brought to, when, and how that went.
    node: Option<((NodeConfig, Role), Instant, Status)>,
    reported: Vec<String>,
}

impl Supervisor {
    /// Returns only for a fault that no retry can mend.
    pub(crate) async fn run(&mut self) -> Result<()> {
        let mut hangup = signal(SignalKind::hangup())?;
        self.apply_settings(None);
        loop {
            self.step().await?;
            let told = tokio::select! {
                () = tokio::time::sleep(TICK) => false,
                () = self.readiness.synced(), if !self.progress.synced => false,
                _ = hangup.recv() => true,
            };
            if (told || self.settings.files_have_changed().await)
                && let Some(before) = self.settings.reload(&self.reloads).await
            {
                self.apply_settings(Some(&before));
            }
        }
    }

    async fn step(&mut self) -> Result<()> {
        let newly_synced = !self.progress.synced && self.zone.load().is_synced();
        self.progress.synced |= newly_synced;
        if let Some(before) = self.settings.rediscover(&self.zone.load()) {
            self.apply_settings(Some(&before));
        }
        self.update_staleness();

        // An agent that cannot serve well must take no queries from one that can, nor from the
        // cluster's DNS. Where there is neither, any answers are better than none.
        let older_agent = self.progress.bound.is_empty() && self.has_older_agent()?;
        let mut problems = Vec::new();
        // The check of the domain can take seconds, and a node with no DNS must not wait for it.
        if self.progress.bound.is_empty()
            && !(self.set_up_node(Role::Standby).await?.fails_open || older_agent)
        {
            self.listen().await?;
        }
        self.admin.open_if_free()?;
        let objection = self.check_domain().await;
        let fit = self.progress.synced && objection.is_none();
        let node = self
            .set_up_node(if fit { Role::Owner } else { Role::Standby })
            .await?;
        if fit && node.errors.is_empty() || !(older_agent || node.fails_open) {
            problems = self.listen().await?;
        }

        problems.extend(objection);
        for problem in problems
            .iter()
            .filter(|problem| !self.progress.reported.contains(problem))
        {
            tracing::error!("{problem}");
        }
        self.progress.reported.clone_from(&problems);
        problems.extend(node.errors);
        if self.progress.bound.is_empty() {
            problems.push("not listening".to_owned());
        } else if !self.progress.synced {
            // The zone can sync before the next step has checked the rest.
            problems.push("not checked against the cluster yet".to_owned());
        }
        self.readiness.set(problems);
        if newly_synced {
            let size = self.zone.load().size();
            tracing::info!(
                services = size.services,
                slices = size.slices,
                endpoints = size.endpoints,
                "synced"
            );
        }
        Ok(())
    }

    fn apply_settings(&self, before: Option<&Config>) {
        let now = &self.settings.config;
        announce(now, before);
        self.forwarder.configure(now.forward.clone());
        self.apply_policy();
    }

    fn apply_policy(&self) {
        self.server.set_policy(Policy {
            cut_off: self.progress.cut_off,
            ..self.settings.config.server.clone()
        });
    }

    /// Decides whether the snapshot is too old to come first.
    fn update_staleness(&mut self) {
        let Config {
            forward, max_stale, ..
        } = &self.settings.config;
        let has_choice = self.progress.synced && !forward.cluster_dns.upstreams.is_empty();
        let cut_off = has_choice
            && self
                .readiness
                .outage()
                .is_some_and(|outage| outage >= *max_stale);
        if cut_off != std::mem::replace(&mut self.progress.cut_off, cut_off) {
            if cut_off {
                tracing::warn!(
                    "no contact with the API for max-stale; the cluster's DNS is now asked first"
                );
            } else {
                tracing::info!("cluster names come from the snapshot again");
            }
            self.apply_policy();
        }
    }

    fn has_older_agent(&self) -> Result<bool> {
        let mut shared = false;
        for &address in &self.settings.config.listen {
            shared |= match is_shared(address) {
                // The address may be yet to come, and `listen` reports the rest.
                Err(_) if self.node.is_some() => false,
                outcome => outcome.with_context(|| format!("cannot listen on {address}"))?,
            };
        }
        Ok(shared)
    }

    async fn check_domain(&mut self) -> Option<String> {
        let config = &self.settings.config;
        let due = config.startup.check_domain
            && self.progress.synced
            && !matches!(self.progress.domain, DomainCheck::Agreed);
        if due
            && let Some(found) =
                domain_check::check(&self.forwarder, &config.server.rules.domain).await
        {
            self.progress.domain = found;
        }
        if let DomainCheck::Denied(objection) = &self.progress.domain {
            Some(objection.clone())
        } else {
            None
        }
    }

    async fn set_up_node(&mut self, role: Role) -> Result<Status> {
        let Some(spec) = self.settings.config.node.clone() else {
            return Ok(Status::default());
        };
        let goal = (spec, role);
        if let Some((_, _, status)) = self
            .progress
            .node
            .as_ref()
            .filter(|(done, at, _)| *done == goal && at.elapsed() < NODE_INTERVAL)
        {
            return Ok(status.clone());
        }
        if let Some(taken) = goal
            .0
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
        let spec = goal.0.clone();
        let unserved = self.settings.unserved_cluster_dns(&self.zone.load());
        let status = self
            .with_node(move |node| node.reconcile(&spec, &unserved, role))
            .await?;
        self.progress.node = Some((goal, Instant::now(), status.clone()));
        Ok(status)
    }

    /// Off the runtime's thread, since it may run programs.
    async fn with_node<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Node) -> T + Send + 'static,
    ) -> Result<T> {
        let mut node = self.node.take().context("the node is not ours to set up")?;
        let (result, node) = tokio::task::spawn_blocking(move || (work(&mut node), node)).await?;
        self.node = Some(node);
        Ok(result)
    }

    /// Binds what is not bound yet, and returns what could not be.
    async fn listen(&mut self) -> Result<Vec<String>> {
        let config = &self.settings.config;
        let before = self.progress.bound.len();
        let mut problems = Vec::new();
        for &address in &config.listen {
            if self.progress.bound.contains(&address) {
                continue;
            }
            match self
                .listeners
                .bind(address, config.startup.workers)
                .with_context(|| format!("cannot listen on {address}"))
            {
                Ok(actual) => {
                    tracing::info!(address = %actual, "serving DNS on UDP and TCP");
                    self.progress.bound.push(address);
                }
                Err(error) if self.node.is_some() => problems.push(format!("{error:#}")),
                Err(error) => return Err(error),
            }
        }
        if self.progress.bound.len() > before {
            self.admin.open()?;
            if let Some(spec) = config.node.clone() {
                self.with_node(move |node| node.welcome(&spec)).await?;
            }
        }
        Ok(problems)
    }
}

/// Logs what is new.
fn announce(now: &Config, before: Option<&Config>) {
    for warning in now
        .warnings
        .iter()
        .filter(|warning| before.is_none_or(|before| !before.warnings.contains(warning)))
    {
        tracing::warn!("{warning}");
    }
    for route in now
        .forward
        .routes
        .iter()
        .filter(|route| before.is_none_or(|before| !before.forward.routes.contains(route)))
    {
        tracing::info!(zone = %route.zone, to = upstream_list(&route.upstreams), "forwarding");
    }
    let cluster_dns = &now.forward.cluster_dns.upstreams;
    if !cluster_dns.is_empty()
        && before.is_none_or(|before| before.forward.cluster_dns.upstreams != *cluster_dns)
    {
        tracing::info!(
            to = upstream_list(cluster_dns),
            "asking the cluster's DNS about what nodens cannot know"
        );
    }
}
