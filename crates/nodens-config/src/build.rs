//! From what was set to what each crate needs: the defaults, and the checks across settings.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use nodens_forward::{CachePolicy, Plan, Protocol, RouteSpec, Target};
use nodens_kube::{Slices, WatchOptions};
use nodens_node::{LOCAL_V4, LOCAL_V6, NodeConfig};
use nodens_server::{Limit, Limits, Policy};
use nodens_zone::{PodRecords, ZoneConfig};

use crate::discovery::{self, Discovered};
use crate::load::Loaded;
use crate::settings::{Settings, StartupSettings};
use crate::values::{Destination, Switch, Watch};
use crate::values::{LogFormat, LogLevel};

pub struct Config {
    pub startup: StartupConfig,
    pub listen: Vec<SocketAddr>,
    pub node: Option<NodeConfig>,
    pub server: Policy,
    pub forward: Plan,
    pub max_stale: Duration,
    pub warnings: Vec<String>,
}

/// What holds for the life of the process.
pub struct StartupConfig {
    pub source: ZoneSource,
    pub watch: WatchOptions,
    pub check_domain: bool,
    pub metrics_prefix: String,
    pub socket: Option<PathBuf>,
    pub workers: NonZeroUsize,
    pub admin: SocketAddr,
    pub cache_size: u64,
    pub limits: Limits,
    pub query_log: bool,
    pub namespace_metrics: bool,
    pub log: (LogFormat, LogLevel),
}

/// Where the cluster's objects come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneSource {
    /// The API is used if there are none.
    pub from: Vec<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub api_server: Option<http::Uri>,
}

fn is_on(switch: Option<Switch>) -> bool {
    switch == Some(Switch(true))
}

impl Loaded {
    pub(crate) fn build(&self, discovered: &Discovered) -> Result<Config> {
        let Settings {
            answers, startup, ..
        } = &self.settings;
        let found = discovered
            .cluster_dns
            .iter()
            .map(|&address| (address, 53).into());
        let cluster_dns: Vec<SocketAddr> = answers
            .cluster_dns
            .iter()
            .map(|upstream| upstream.0)
            .chain(found)
            .collect();
        let needs_cluster_dns = is_on(answers.fallthrough)
            || self
                .routes
                .iter()
                .any(|route| route.destinations.contains(&Destination::ClusterDns));
        let has_cluster_dns = !cluster_dns.is_empty() || startup.cluster_dns_service.is_some();
        ensure!(
            has_cluster_dns || !needs_cluster_dns,
            "fallthrough and routes to cluster-dns need its address: set cluster-dns or cluster-dns-service"
        );
        ensure!(
            has_cluster_dns || startup.watch != Some(Watch::Services),
            "watch: services leaves endpoints to the cluster's DNS: set cluster-dns or cluster-dns-service"
        );
        let listen = startup.listen(&cluster_dns, discovered)?;
        let node = is_on(startup.node_setup).then(|| NodeConfig {
            listen: listen.clone(),
            cluster_dns: cluster_dns.iter().map(SocketAddr::ip).collect(),
            track_udp: is_on(startup.conntrack),
        });

        let rules = self.settings.rules(&listen);
        let hidden = self
            .routes
            .iter()
            .map(|route| &route.spec.zone)
            .filter(|zone| zone.below(&rules.domain).is_some());
        let hidden = hidden.map(|zone| format!("the route for {zone} is never used, since nodens answers the cluster domain itself; see fallthrough"));
        let mut warnings: Vec<_> = self.warnings.iter().cloned().chain(hidden).collect();
        let search_shortcut = is_on(answers.search_shortcut);
        if search_shortcut && startup.watch_pods.is_none() {
            warnings.push(
                "search-shortcut does nothing without watch-pods (watchPods in the chart)"
                    .to_owned(),
            );
        }
        let forward = Plan {
            routes: self
                .routes
                .iter()
                .map(|route| route.settle(&cluster_dns))
                .collect(),
            cluster_dns: cluster_dns_route(&rules, &cluster_dns),
            own: listen.clone(),
        };
        let mut allow: Vec<_> = answers.allow.iter().map(|network| network.0).collect();
        if !allow.is_empty() && node.is_some() {
            // The node's own clients send from the address that they ask.
            allow.extend(
                listen
                    .iter()
                    .map(|address| ipnet::IpNet::from(address.ip())),
            );
        }
        let aliases = Arc::clone(&self.aliases);
        let hosts = Arc::clone(&self.hosts);
        let server = Policy {
            rules,
            aliases,
            hosts,
            fallthrough: is_on(answers.fallthrough),
            cut_off: false,
            search_shortcut,
            node_search: self.node_search.clone(),
            allow,
        };
        let max_stale = answers
            .max_stale
            .map_or(Duration::from_mins(5), |span| span.0);
        Ok(Config {
            startup: startup.startup()?,
            listen,
            node,
            server,
            forward,
            max_stale,
            warnings,
        })
    }
}

/// The cluster's DNS, as it stands in for the zone: its answers are kept no longer than those would be.
fn cluster_dns_route(rules: &ZoneConfig, addresses: &[SocketAddr]) -> RouteSpec {
    let upstreams = addresses
        .iter()
        .map(|&address| Target {
            address,
            protocol: Protocol::Udp,
        })
        .collect();
    let ttl = rules.ttl;
    let cache = CachePolicy {
        min_ttl: 0,
        max_ttl: ttl,
        max_negative_ttl: ttl,
        failure_ttl: ttl.min(1),
        serve_stale: 0,
        prefetch: false,
    };
    // Where it fails there may be a snapshot to answer from, before the client gives up.
    RouteSpec {
        cache,
        timeout: Duration::from_secs(2),
        ..RouteSpec::new(rules.domain.clone(), upstreams)
    }
}

impl Settings {
    fn rules(&self, listen: &[SocketAddr]) -> ZoneConfig {
        let default = ZoneConfig::default();
        let mut name_servers: Vec<_> = listen
            .iter()
            .map(SocketAddr::ip)
            .filter(|address| !address.is_unspecified())
            .collect();
        name_servers.sort_unstable();
        name_servers.dedup();
        ZoneConfig {
            domain: self
                .startup
                .cluster_domain
                .clone()
                .map_or(default.domain, |domain| domain.0),
            ttl: self.answers.ttl.map_or(default.ttl, |ttl| ttl.0),
            pod_names: self.answers.pod_names.map_or(default.pod_names, Into::into),
            pod_records: if self.answers.pod_records == Some(Switch(false)) {
                PodRecords::Off
            } else {
                PodRecords::On
            },
            name_servers,
        }
    }
}

impl StartupSettings {
    fn listen(
        &self,
        cluster_dns: &[SocketAddr],
        discovered: &Discovered,
    ) -> Result<Vec<SocketAddr>> {
        let node_setup = is_on(self.node_setup);
        ensure!(
            node_setup || self.take_service.is_none(),
            "take-service needs node-setup"
        );
        let mut wanted: Vec<_> = self.listen.iter().map(|listen| listen.0).collect();
        if wanted.is_empty() && node_setup {
            // The API server's address shows an IPv6 cluster, and the DNS Service's a dual-stack one.
            let mut known = cluster_dns
                .iter()
                .map(SocketAddr::ip)
                .chain(discovery::service_address_from_env("kubernetes"));
            wanted.push((LOCAL_V4, 53).into());
            wanted.extend(
                known
                    .any(|address| address.is_ipv6())
                    .then_some(SocketAddr::from((LOCAL_V6, 53))),
            );
        } else if wanted.is_empty() {
            wanted.push((Ipv4Addr::LOCALHOST, 1053).into());
        }
        let mut listen = Vec::new();
        for address in wanted
            .into_iter()
            .chain(discovered.taken.iter().map(|&address| (address, 53).into()))
        {
            let is_own = !(address.ip().is_unspecified()
                || address.ip().is_loopback()
                || address.port() == 0);
            ensure!(
                is_own || !node_setup,
                "node-setup needs an address and port of its own to listen on, not {address}"
            );
            ensure!(
                !cluster_dns
                    .iter()
                    .any(|upstream| *upstream == address
                        || node_setup && upstream.ip() == address.ip()),
                "{address} is both a listen address and the cluster-dns, so nodens would ask itself; use a second Service for the DNS pods"
            );
            listen.extend((!listen.contains(&address)).then_some(address));
        }
        Ok(listen)
    }

    fn watch(&self) -> Result<WatchOptions> {
        let slices = match self.watch.unwrap_or(Watch::All) {
            Watch::All => Slices::All,
            // Failing open needs to know whether that Service has a pod.
            Watch::Services => self
                .cluster_dns_service
                .clone()
                .map_or(Slices::None, |name| Slices::Of(name.0)),
        };
        ensure!(
            self.from.is_empty() || slices == Slices::All,
            "watch: services needs the API, not files"
        );
        ensure!(
            self.from.is_empty() || self.watch_pods.is_none(),
            "watch-pods needs the API, not files"
        );
        let timeout = self
            .watch_timeout
            .map_or(Duration::from_mins(1), |span| span.0);
        ensure!(
            timeout >= Duration::from_secs(1),
            "watch-timeout must be at least 1s"
        );
        Ok(WatchOptions {
            slices,
            pods_on: self.watch_pods.clone().map(|node| node.0),
            timeout,
            list_spread: self.list_spread.map_or(Duration::ZERO, |span| span.0),
        })
    }

    fn startup(&self) -> Result<StartupConfig> {
        ensure!(
            self.from.is_empty() || self.kubeconfig.is_none(),
            "from and kubeconfig are two sources; keep one"
        );
        let or = |count: Option<NonZeroUsize>, default| count.map_or(default, NonZeroUsize::get);
        Ok(StartupConfig {
            source: ZoneSource {
                from: self.from.clone(),
                kubeconfig: self.kubeconfig.clone(),
                api_server: self.api_server.clone(),
            },
            watch: self.watch()?,
            check_domain: (self.check_cluster_domain).map_or(
                is_on(self.node_setup) || self.cluster_dns_service.is_some(),
                |check| check.0,
            ),
            metrics_prefix: self
                .metrics_prefix
                .clone()
                .map_or_else(|| "nodens".to_owned(), |prefix| prefix.0),
            socket: self.socket.clone(),
            query_log: is_on(self.query_log),
            namespace_metrics: is_on(self.namespace_metrics),
            log: (
                self.log_format.unwrap_or_default(),
                self.log_level.unwrap_or_default(),
            ),
            workers: self.workers.unwrap_or(NonZeroUsize::MIN),
            admin: self
                .admin
                .map_or((Ipv4Addr::LOCALHOST, 9253).into(), |admin| admin.0),
            cache_size: self.cache_size.map_or(8 << 20, |size| size.0),
            limits: Limits {
                in_flight: Limit {
                    total: or(self.max_in_flight, 4096),
                    per_client: or(self.max_in_flight_per_client, 1024),
                },
                tcp_connections: Limit {
                    total: or(self.max_tcp_connections, 2048),
                    per_client: or(self.max_tcp_connections_per_client, 512),
                },
            },
        })
    }
}
