//! The settings in force, and following their changes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nodens_metrics::{self as metrics, Counter, Family, Gauge, Registry};
use nodens_wire::Name;
use nodens_zone::Zone;

use crate::build::Config;
use crate::discovery::Discovered;
use crate::flags::{CommandLine as _, Flags};
use crate::inputs::Inputs;
use crate::layer::Layer;
use crate::load::{Loaded, Machine};
use crate::routes::PendingRoute;
use crate::values::{PrivateReverse, ServiceName, Watch};

/// A file must be still for this long, or it may be half written.
const STILL: Duration = Duration::from_millis(100);

const MAX_RETRY_PAUSE: Duration = Duration::from_mins(1);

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

pub struct ConfigWatcher {
    pub config: Config,
    flags: Flags,
    loaded: Loaded,
    /// Of the last attempt, good or bad.
    inputs: Inputs,
    /// What `config` was built with.
    discovered: Discovered,
    /// Why newer addresses could not be used, so that it is logged once.
    discovery_fault: Option<String>,
    /// The last addresses that each server with a name was found to have.
    servers: HashMap<Name, Vec<IpAddr>>,
    refusal: Option<Refusal>,
    awaiting_restart: Vec<String>,
}

pub struct ReloadMetrics {
    succeeded: Counter,
    failed: Counter,
    ok: Gauge,
    restart_needed: Gauge,
    settings: Family<Gauge, 1>,
}

impl ReloadMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let ok = metrics::RELOAD_OK.register(registry);
        ok.set(1);
        Self {
            succeeded: metrics::RELOAD_SUCCEEDED.register(registry),
            failed: metrics::RELOAD_FAILED.register(registry),
            ok,
            restart_needed: metrics::RELOAD_RESTART_NEEDED.register(registry),
            settings: metrics::SETTINGS_INFO.register_family(registry),
        }
    }

    pub fn show_digest(&self, settings: &ConfigWatcher) {
        self.settings.clear();
        self.settings.with([&settings.digest()]).set(1);
    }
}

impl ConfigWatcher {
    pub fn load(flags: Flags) -> Result<Self> {
        let mut inputs = Inputs::default();
        let loaded = Loaded::read(&flags, Machine::Node, &mut inputs, None)?;
        let discovered = Discovered::at_start(&loaded.settings.startup);
        Ok(Self {
            config: loaded.build(&discovered)?,
            flags,
            loaded,
            inputs,
            discovered,
            discovery_fault: None,
            servers: HashMap::new(),
            refusal: None,
            awaiting_restart: Vec::new(),
        })
    }

    /// It stands for the settings in force, and is the same on nodes that have the same.
    pub fn digest(&self) -> String {
        let mut digest = self.loaded.digest;
        digest.add_settings(self.loaded.startup.values());
        format!("{:016x}", digest.value())
    }

    /// Each setting that a flag or the file sets, with its values as they were typed.
    pub fn typed_settings(&self) -> BTreeMap<String, Vec<String>> {
        let file = self
            .loaded
            .live
            .values()
            .chain(self.loaded.startup.values());
        let texts = file.chain([self.flags.given()]).flat_map(Layer::texts);
        texts
            .map(|(field, values)| (field.replace('_', "-"), values))
            .collect()
    }

    pub(crate) fn denies_private_reverse(&self) -> bool {
        self.loaded.settings.answers.private_reverse == PrivateReverse::Nxdomain
    }

    /// Why the files, as they are now, are not in force.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_ref().map(|refusal| &*refusal.cause)
    }

    /// The settings that have changed in the file, and keep their old values until a restart.
    pub(crate) fn awaiting_restart(&self) -> &[String] {
        &self.awaiting_restart
    }

    /// Follows the addresses of Services. Returns what was in force before, if that has changed.
    pub fn rediscover(&mut self, zone: &Zone) -> Option<Config> {
        let mut discovered = self.discovered.clone();
        discovered.follow(&self.loaded.settings.startup, zone);
        discovered.servers.clone_from(&self.servers);
        let earlier_fault = self.discovery_fault.take();
        if discovered == self.discovered {
            return None;
        }
        match self.loaded.build(&discovered) {
            Ok(config) => {
                self.discovered = discovered;
                Some(std::mem::replace(&mut self.config, config))
            }
            Err(error) => {
                let fault = format!("{error:#}");
                if earlier_fault.as_ref() != Some(&fault) {
                    tracing::error!("{fault}");
                }
                self.discovery_fault = Some(fault);
                None
            }
        }
    }

    /// The servers that are given by name.
    pub fn server_names(&self) -> HashSet<Name> {
        self.loaded
            .routes
            .iter()
            .flat_map(PendingRoute::server_names)
            .cloned()
            .collect()
    }

    /// The same, of one route.
    pub(crate) fn named_servers_of(&self, zone: &Name) -> impl Iterator<Item = &Name> {
        let route = self
            .loaded
            .routes
            .iter()
            .find(|route| route.spec.zone == *zone);
        route.into_iter().flat_map(PendingRoute::server_names)
    }

    /// It applies at the next [`Self::rediscover`].
    pub fn set_server_addresses(&mut self, name: Name, addresses: Vec<IpAddr>) {
        let wanted = self.server_names();
        self.servers.insert(name, addresses);
        self.servers.retain(|name, _| wanted.contains(name));
    }

    pub async fn files_have_changed(&self) -> bool {
        let Some(seen) = self.inputs.changes() else {
            return false;
        };
        tokio::time::sleep(STILL).await;
        self.inputs.changes() == Some(seen)
    }

    /// Reads the files again. Returns what was in force before, unless the new settings are bad.
    pub async fn reload(&mut self, metrics: &ReloadMetrics) -> Option<Config> {
        self.refusal = None;
        self.attempt(metrics).await
    }

    /// Repeats a reload that failed, since the cause may have passed, as a want of descriptors does.
    /// The same failure is neither logged nor counted again.
    pub async fn retry(&mut self, metrics: &ReloadMetrics) -> Option<Config> {
        // A file that has changed may be half written.
        if !self.refusal.as_ref()?.is_due(Instant::now()) || self.inputs.changes().is_some() {
            return None;
        }
        self.attempt(metrics).await
    }

    async fn attempt(&mut self, metrics: &ReloadMetrics) -> Option<Config> {
        let outcome = self.read_again(metrics).await;
        let earlier = self.refusal.take();
        metrics.ok.set(outcome.is_ok().into());
        match &outcome {
            Ok(_) => {
                metrics.succeeded.inc();
                tracing::info!("the settings are reloaded");
            }
            Err(error) => {
                let cause = format!("{error:#}");
                if earlier
                    .as_ref()
                    .is_none_or(|earlier| earlier.cause != cause)
                {
                    metrics.failed.inc();
                    tracing::error!(
                        "the new settings are refused, and the last good ones stay: {cause}"
                    );
                }
                let tried = Instant::now();
                let since = earlier.map_or(tried, |earlier| earlier.since);
                self.refusal = Some(Refusal {
                    cause,
                    since,
                    tried,
                });
            }
        }
        outcome.ok()
    }

    async fn read_again(&mut self, metrics: &ReloadMetrics) -> Result<Config> {
        let flags = self.flags.clone();
        let hosts = Some(self.loaded.hosts.clone());
        // A large hosts file would hold up every miss.
        let (loaded, inputs) = tokio::task::spawn_blocking(move || {
            let mut inputs = Inputs::default();
            (
                Loaded::read(&flags, Machine::Node, &mut inputs, hosts),
                inputs,
            )
        })
        .await?;
        self.inputs = inputs;
        let mut new = loaded?;
        let old = &self.loaded;
        // `generate > file` empties the file first, for as long as the writer takes.
        for (path, _) in new.is_blank.iter().filter(|(_, is_blank)| **is_blank) {
            ensure!(
                old.is_blank.get(path) != Some(&false),
                "{} has been emptied; to set nothing, write {{}} in a settings file, or a comment in a hosts file",
                path.display()
            );
        }
        new.build(&self.discovered)?;

        let keys: BTreeSet<_> = new
            .startup
            .keys()
            .chain(old.startup.keys())
            .cloned()
            .collect();
        let waiting: Vec<_> = keys
            .into_iter()
            .filter(|key| new.startup.get(key) != old.startup.get(key))
            .collect();
        new.settings.startup = old.settings.startup.clone();
        new.startup = old.startup.clone();
        let config = new.build(&self.discovered)?;
        metrics.restart_needed.set((!waiting.is_empty()).into());
        if !waiting.is_empty() {
            tracing::warn!(
                "a change to {} needs a restart; until then the old value holds",
                waiting.join(", ")
            );
        }
        self.loaded = new;
        self.awaiting_restart = waiting;
        Ok(std::mem::replace(&mut self.config, config))
    }

    /// The addresses of the cluster's DNS that kube-proxy has nothing for: the index shows no pod
    /// behind them, or their Service is gone.
    pub fn unserved_cluster_dns(&self, zone: &Zone) -> Vec<IpAddr> {
        let startup = &self.loaded.settings.startup;
        let mut unserved = Vec::new();
        if !zone.is_synced() {
            return unserved;
        }
        // With the slices of headless Services alone, only the node's real query can tell.
        if let Some(ServiceName(service)) = &startup.cluster_dns_service
            && startup.watch != Watch::Headless
        {
            let addresses = self.discovered.cluster_dns.iter();
            unserved.extend(addresses.filter(|&&address| !zone.has_backend(service, address)));
        }
        if let Some(ServiceName(service)) = &startup.take_service {
            let addresses = self.discovered.taken.iter();
            unserved
                .extend(addresses.filter(|address| !zone.cluster_ips(service).contains(address)));
        }
        unserved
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
