//! Following changes to the settings, and putting them in force.
//!
//! The settings may have a million routes. So all work that grows with them is done on another
//! thread, and the thread that answers misses and TCP only swaps the results in.

mod files;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodens_config::{ActiveSettings, Config, upstream_list};
use nodens_control::status::RunningSettings;
use nodens_forward::Forwarder;
use nodens_metrics::{self as metrics, Counter, Family, Gauge, Registry};
use nodens_resolve::ServerConfig;
use nodens_server::Server;
use nodens_wire::Name;
use nodens_zone::Zone;

pub(crate) use self::files::{Reader, Version, WatchedFiles};
use crate::memory;
use crate::privileges::Privileges;
use crate::status::StatusBoard;
use crate::threads::off_main_thread;

const MAX_RETRY_PAUSE: Duration = Duration::from_mins(1);

pub(crate) struct Reloader {
    pub active: Arc<ActiveSettings>,
    /// Of the last attempt, good or bad.
    files: WatchedFiles,
    refusal: Option<Refusal>,
    /// Why newer addresses could not be used, so that it is logged once.
    discovery_fault: Option<String>,
    /// The last addresses that each server with a name was found to have.
    servers: HashMap<Name, Vec<IpAddr>>,
    /// Whether the API has been away for `max-stale`, as the server was last told.
    snapshot_is_stale: bool,
    privileges: Privileges,
    forwarder: Arc<Forwarder>,
    server: Arc<Server>,
    board: Arc<StatusBoard>,
    metrics: ReloadMetrics,
}

/// Why the files, as they are, were refused.
struct Refusal {
    cause: String,
    since: Instant,
    tried: Instant,
}

impl Refusal {
    /// The longer a cause has lasted, the less likely it is to pass.
    fn is_due(&self, now: Instant) -> bool {
        now - self.tried >= ((self.tried - self.since) / 4).min(MAX_RETRY_PAUSE)
    }
}

struct ReloadMetrics {
    succeeded: Counter,
    failed: Counter,
    ok: Gauge,
    restart_needed: Gauge,
    settings: Family<Gauge, 1>,
}

impl Reloader {
    /// Puts the first settings in force.
    pub(crate) async fn start(
        settings: ActiveSettings,
        files: WatchedFiles,
        privileges: &Privileges,
        forwarder: &Arc<Forwarder>,
        server: &Arc<Server>,
        board: &Arc<StatusBoard>,
        registry: &mut Registry,
    ) -> Self {
        let reloader = Self {
            active: Arc::new(settings),
            files,
            refusal: None,
            discovery_fault: None,
            servers: HashMap::new(),
            snapshot_is_stale: false,
            privileges: privileges.clone(),
            forwarder: Arc::clone(forwarder),
            server: Arc::clone(server),
            board: Arc::clone(board),
            metrics: ReloadMetrics {
                succeeded: metrics::RELOAD_SUCCEEDED.register(registry),
                failed: metrics::RELOAD_FAILED.register(registry),
                ok: metrics::RELOAD_OK.register(registry),
                restart_needed: metrics::RELOAD_RESTART_NEEDED.register(registry),
                settings: metrics::SETTINGS_INFO.register_family(registry),
            },
        };
        reloader.put_in_force(None).await;
        reloader
    }

    pub(crate) async fn files_have_changed(&self) -> bool {
        self.files
            .have_settled_after_a_change(&self.privileges)
            .await
    }

    /// Repeats a reload that failed, since its cause may have passed, as a shortage of file descriptors does.
    pub(crate) async fn retry(&mut self) {
        let is_due = |refusal: &Refusal| refusal.is_due(Instant::now());
        // A file that has changed may be half written.
        if self.refusal.as_ref().is_some_and(is_due)
            && self.files.changes(&self.privileges).await.is_none()
        {
            self.try_reload().await;
        }
    }

    pub(crate) async fn reload(&mut self) {
        self.refusal = None;
        self.try_reload().await;
    }

    async fn try_reload(&mut self) {
        let active = Arc::clone(&self.active);
        let privileges = self.privileges.clone();
        let read = move || {
            let mut reader = Reader {
                privileges: Some(privileges),
                files: WatchedFiles::default(),
            };
            (active.reloaded(&mut reader), reader.files)
        };
        let outcome;
        (outcome, self.files) = off_main_thread(read).await;
        match outcome {
            Ok(new) => {
                self.refusal = None;
                self.replace(new).await;
                self.metrics.succeeded.inc();
                let waiting = &self.active.awaiting_restart;
                self.metrics
                    .restart_needed
                    .set((!waiting.is_empty()).into());
                if !waiting.is_empty() {
                    tracing::warn!(
                        "a change to {} needs a restart; until then the old value holds",
                        waiting.join(", ")
                    );
                }
                tracing::info!("the settings are reloaded");
            }
            Err(error) => self.refuse(format!("{error:#}")),
        }
    }

    /// The same failure is logged and counted once.
    fn refuse(&mut self, cause: String) {
        let earlier = self.refusal.take();
        if earlier
            .as_ref()
            .is_none_or(|earlier| earlier.cause != cause)
        {
            self.metrics.failed.inc();
            tracing::error!("the new settings are refused, and the last good ones stay: {cause}");
        }
        let tried = Instant::now();
        let since = earlier.map_or(tried, |earlier| earlier.since);
        self.refusal = Some(Refusal {
            cause,
            since,
            tried,
        });
        self.show_refusal();
    }

    fn show_refusal(&self) {
        let corefile = self.active.config.corefile.as_ref();
        let is_in_force = self.refusal.is_none() && corefile.is_none_or(|it| it.fault.is_none());
        self.metrics.ok.set(is_in_force.into());
        *self.board.corefile.lock() = corefile.cloned();
        let cause = self.refusal.as_ref().map(|refusal| refusal.cause.clone());
        self.board.settings.lock().refusal = cause;
    }

    /// It applies at the next [`Self::follow_addresses`].
    pub(crate) fn set_server_addresses(&mut self, name: Name, addresses: Vec<IpAddr>) {
        self.servers.insert(name, addresses);
    }

    /// Follows the addresses of the Services and the servers that the settings name.
    pub(crate) async fn follow_addresses(&mut self, zone: Arc<Zone>) {
        (self.servers).retain(|name, _| self.active.server_names.contains(name));
        let discovered = self.active.discover(&zone, &self.servers);
        drop(zone);
        let earlier_fault = self.discovery_fault.take();
        if discovered == self.active.discovered {
            return;
        }
        let active = Arc::clone(&self.active);
        match off_main_thread(move || active.with_addresses(discovered)).await {
            Ok(new) => self.replace(new).await,
            Err(error) => {
                let fault = format!("{error:#}");
                if earlier_fault.as_ref() != Some(&fault) {
                    tracing::error!("{fault}");
                }
                self.discovery_fault = Some(fault);
            }
        }
    }

    /// Returns whether that is a change.
    pub(crate) fn set_snapshot_is_stale(&mut self, is_stale: bool) -> bool {
        let is_change = is_stale != std::mem::replace(&mut self.snapshot_is_stale, is_stale);
        if is_change {
            self.configure_server();
        }
        is_change
    }

    fn configure_server(&self) {
        let has_cluster_dns = !self.active.config.forward.cluster_dns.upstreams.is_empty();
        self.server.set_config(ServerConfig {
            snapshot_is_stale: self.snapshot_is_stale,
            cut_off: self.snapshot_is_stale && has_cluster_dns,
            ..self.active.config.server.clone()
        });
    }

    async fn replace(&mut self, new: ActiveSettings) {
        let old = std::mem::replace(&mut self.active, Arc::new(new));
        self.put_in_force(Some(old)).await;
    }

    async fn put_in_force(&self, old: Option<Arc<ActiveSettings>>) {
        let (active, forwarder) = (Arc::clone(&self.active), Arc::clone(&self.forwarder));
        let prepare = move || {
            log_changes(&active.config, old.as_ref().map(|old| &old.config));
            (
                forwarder.prepare(&active.config.forward),
                RunningSettings::of(&active),
            )
        };
        let (routes, running) = off_main_thread(prepare).await;

        // With no await between these, no miss sees the new routes beside the old rules.
        let old_routes = self.forwarder.install(routes);
        self.configure_server();
        self.metrics.settings.clear();
        self.metrics.settings.with([&running.digest]).set(1);
        *self.board.settings.lock() = running;
        self.show_refusal();

        let forwarder = Arc::clone(&self.forwarder);
        let clean_up = move || {
            forwarder.retire(old_routes);
            forwarder.probe_upstreams();
            memory::trim();
        };
        off_main_thread(clean_up).await;
    }
}

fn log_changes(now: &Config, before: Option<&Config>) {
    let old_warnings: HashSet<_> = before.iter().flat_map(|before| &before.warnings).collect();
    for warning in now
        .warnings
        .iter()
        .filter(|warning| !old_warnings.contains(warning))
    {
        tracing::warn!("{warning}");
    }
    let problem = |config: &Config| config.corefile.as_ref()?.problem();
    if let Some(new) = problem(now).filter(|new| before.and_then(problem).as_ref() != Some(new)) {
        tracing::error!("{new}");
    }
    if let Some(corefile) = &now.server.corefile
        && before.is_none_or(|before| before.forward.corefile != now.forward.corefile)
    {
        for line in corefile.rules.unknown() {
            tracing::warn!("names that the cluster lacks go to the cluster's DNS, since {line}");
        }
    }
    let old_routes = before.iter().flat_map(|before| &before.forward.routes);
    let old_routes: HashMap<_, _> = old_routes.map(|route| (&route.zone, route)).collect();
    for route in &now.forward.routes {
        if old_routes.get(&route.zone) != Some(&route) {
            tracing::info!(zone = %route.zone, to = upstream_list(&route.upstreams), "forwarding");
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_grow_rare_but_never_end() {
        let since = Instant::now();
        for (lasted, pause, is_due) in [
            (0, 1, true),
            (40, 9, false),
            (40, 10, true),
            (86_400, 60, true),
        ] {
            let tried = since + Duration::from_secs(lasted);
            let refusal = Refusal {
                cause: String::new(),
                since,
                tried,
            };
            assert_eq!(refusal.is_due(tried + Duration::from_secs(pause)), is_due);
        }
    }
}
