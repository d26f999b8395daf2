//! From what was set to what each crate needs, with the checks across settings.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use nodens_cache::CachePolicy;
use nodens_resolve::{FollowedCorefile, ServerConfig, SpecialNames};
use nodens_zone::{Id, PodRecords, Selection, ZoneConfig};

use crate::corefile::CorefileState;
use crate::discovery::{self, Discovered};
use crate::load::Loaded;
use crate::plain::filter::EventFilter;
use crate::plain::forward::{ForwardConfig, Protocol, RouteSpec, Target};
use crate::plain::limits::{Limit, Limits};
use crate::plain::node::cover;
use crate::plain::node::{LOCAL_V4, LOCAL_V6, NodeConfig};
use crate::plain::watch::{Slices, WatchOptions};
use crate::settings::{DEFAULT_LISTEN, Settings, StartupSettings};
use crate::values::{Destination, LogFormat, LogLevel, Network, NodeName, Watch};
use crate::{machine, query_log, routes};

pub struct Config {
    pub startup: StartupConfig,
    pub listen: Vec<SocketAddr>,
    pub node: Option<NodeConfig>,
    pub server: ServerConfig,
    pub forward: ForwardConfig,
    pub max_stale: Duration,
    pub query_log: Option<EventFilter>,
    pub warnings: Vec<String>,
    pub corefile: Option<CorefileState>,
}

/// What holds for the life of the process.
pub struct StartupConfig {
    pub source: ZoneSource,
    pub watch: WatchOptions,
    pub check_domain: bool,
    pub process: ProcessConfig,
    pub cache_size: u64,
    pub limits: Limits,
    /// The node that this agent serves.
    pub node_name: Option<String>,
    pub namespace_metrics: bool,
    pub redirected_service: Option<Id>,
}

/// The part of that which the supervisor needs too.
#[derive(Clone)]
pub struct ProcessConfig {
    pub is_supervised: bool,
    pub metrics_prefix: String,
    pub socket: Option<PathBuf>,
    pub workers: NonZeroUsize,
    pub admin: SocketAddr,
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

impl Loaded {
    pub(crate) fn build(&self, discovered: &Discovered) -> Result<Config> {
        let Settings {
            answers, startup, ..
        } = &self.settings;
        let cluster_dns = self.settings.cluster_dns(discovered);
        let has_cluster_dns = !cluster_dns.is_empty() || startup.cluster_dns_service.is_some();
        let listen = startup.listen(&cluster_dns, &discovered.taken)?;
        let rules = self.settings.zone(&listen, has_cluster_dns)?;
        let fallthrough = answers.fallthrough(&rules)?;
        let needs_cluster_dns = !fallthrough.is_empty()
            || self.routes.iter().any(|route| {
                route
                    .policy
                    .destinations()
                    .contains(&Destination::ClusterDns)
            });
        ensure!(
            has_cluster_dns || !needs_cluster_dns,
            "fallthrough and routes to cluster-dns need its address: set cluster-dns or cluster-dns-service"
        );
        ensure!(
            has_cluster_dns || self.corefile.is_none(),
            "corefile needs the address of that CoreDNS: set cluster-dns or cluster-dns-service"
        );
        ensure!(
            has_cluster_dns || startup.watch == Watch::All,
            "a watch of less than all leaves endpoints to the cluster's DNS: set cluster-dns or cluster-dns-service"
        );
        let node = startup.node(&listen, &cluster_dns, &answers.allow);

        let mut warnings = self.warnings.clone();
        let routes = Arc::new(answers.route_rules(&self.routes, &rules, &mut warnings));
        let namespaces = &rules.selection.namespaces;
        if !namespaces.is_empty() && !namespaces.contains("default") {
            warnings.push(
                "namespaces leaves out default, so kubernetes.default.svc is denied".to_owned(),
            );
        }
        let search_shortcut = answers.search_shortcut.0;
        if search_shortcut && startup.watch_pods.is_none() {
            warnings.push(
                "search-shortcut does nothing without watch-pods (watchPods in the chart)"
                    .to_owned(),
            );
        }
        let forward = ForwardConfig {
            routes: routes::forwarding(&self.routes)
                .map(|route| {
                    route
                        .policy
                        .spec(route.zone.to_name(), &cluster_dns, &discovered.servers)
                })
                .collect(),
            rules: Arc::clone(&routes),
            cluster_dns: cluster_dns_route(&rules, &cluster_dns),
            corefile: (self.corefile.as_ref()).map(|corefile| corefile.rules.digest),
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
        let server = ServerConfig {
            corefile: self.followed_corefile(&rules, &cluster_dns, needs_cluster_dns),
            zone: rules,
            rewrites: Arc::clone(&self.aliases),
            hosts: Arc::clone(&self.hosts.table),
            routes,
            fallthrough,
            snapshot_is_stale: false,
            cut_off: false,
            search_shortcut,
            node_search: self.node_search.clone(),
            allow,
            special: SpecialNames::except(self.routes.iter().map(|route| route.zone.to_name())),
            max_udp_size: answers.max_udp_size.0,
            identity: startup.identity(),
        };
        Ok(Config {
            startup: startup.startup()?,
            listen,
            node,
            server,
            forward,
            max_stale: answers.max_stale.0,
            query_log: query_log::filter(&answers.query_log)?,
            warnings,
            corefile: (self.corefile.as_ref()).map(|corefile| corefile.state.clone()),
        })
    }

    fn followed_corefile(
        &self,
        zone: &ZoneConfig,
        cluster_dns: &[SocketAddr],
        needs_cluster_dns: bool,
    ) -> Option<Arc<FollowedCorefile>> {
        let corefile = self.corefile.as_ref()?;
        let has = |family: fn(&SocketAddr) -> bool| cluster_dns.iter().any(family);
        let is_dual_stack = has(SocketAddr::is_ipv4) && has(SocketAddr::is_ipv6);
        let whole_zone = self.hides_cluster_names.then(|| ZoneConfig {
            selection: Selection::default(),
            deny_empty_services: false,
            pod_records: PodRecords::On,
            ..zone.clone()
        });
        let sends_all = needs_cluster_dns || self.settings.startup.watch != Watch::All;
        let acls = corefile.rules.acls_before_coredns(sends_all);
        Some(Arc::new(FollowedCorefile {
            acls_before_coredns: acls.map(|(line, zone)| (line.clone(), zone)).collect(),
            rules: Arc::clone(&corefile.rules),
            defaults: corefile.defaults.clone(),
            for_each_client: corefile.rules.rule_for_each_client(is_dual_stack).cloned(),
            whole_zone,
        }))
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
        min_negative_ttl: 0,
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
    pub(crate) fn cluster_dns(&self, discovered: &Discovered) -> Vec<SocketAddr> {
        let given = self.answers.cluster_dns.iter().map(|upstream| upstream.0);
        let found = discovered.cluster_dns.iter();
        given
            .chain(found.map(|&address| (address, 53).into()))
            .collect()
    }
}

impl StartupSettings {
    pub(crate) fn source(&self) -> ZoneSource {
        ZoneSource {
            from: self.from.clone(),
            kubeconfig: self.kubeconfig.clone(),
            api_server: self.api_server.clone(),
        }
    }

    pub(crate) fn process(&self) -> ProcessConfig {
        ProcessConfig {
            is_supervised: self.supervise.0 || self.node_setup.0,
            metrics_prefix: self.metrics_prefix.0.clone(),
            socket: self.socket.clone(),
            workers: self.workers,
            admin: self.admin.0,
            log: (self.log_format, self.log_level),
        }
    }

    pub(crate) fn node(
        &self,
        listen: &[SocketAddr],
        cluster_dns: &[SocketAddr],
        allow: &[Network],
    ) -> Option<NodeConfig> {
        self.node_setup.0.then(|| NodeConfig {
            listen: listen.to_vec(),
            cluster_dns: cluster_dns.iter().map(SocketAddr::ip).collect(),
            track_udp: self.conntrack.0,
            allow: cover(allow.iter().map(|network| network.0).collect()),
            cluster_domain: self.cluster_domain.0.to_string(),
            take_service: self.take_service.as_ref().map(|name| name.0.to_string()),
            remove_nodelocaldns: self.remove_nodelocaldns.0,
        })
    }

    pub(crate) fn listen(
        &self,
        cluster_dns: &[SocketAddr],
        taken: &[IpAddr],
    ) -> Result<Vec<SocketAddr>> {
        let node_setup = self.node_setup.0;
        ensure!(
            node_setup || self.take_service.is_none(),
            "take-service needs node-setup"
        );
        ensure!(
            node_setup || !self.remove_nodelocaldns.0,
            "remove-nodelocaldns needs node-setup"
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
            wanted.push(DEFAULT_LISTEN);
        }
        let mut listen = Vec::new();
        for address in wanted
            .into_iter()
            .chain(taken.iter().map(|&address| (address, 53).into()))
        {
            let is_own = !(address.ip().is_unspecified()
                || address.ip().is_loopback()
                || address.ip().is_multicast()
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

    /// The host's name is the node's only on the host's network, so the chart sets `NODE_NAME`.
    fn node_name(&self) -> Option<String> {
        let from_env = || std::env::var("NODE_NAME").ok()?.parse().ok();
        let host = || machine::host_name()?.parse().ok();
        let NodeName(name) = self.watch_pods.clone().or_else(from_env).or_else(host)?;
        Some(name)
    }

    fn identity(&self) -> String {
        let program = concat!("nodens ", env!("CARGO_PKG_VERSION"));
        match self.node_name() {
            Some(node) => format!("{program} on {node}"),
            None => program.to_owned(),
        }
    }

    fn watch(&self) -> Result<WatchOptions> {
        let slices = match self.watch {
            Watch::All => Slices::All,
            Watch::Headless => Slices::Headless,
            // Failing open needs to know whether that Service has a pod.
            Watch::Services => self
                .cluster_dns_service
                .clone()
                .map_or(Slices::None, |name| Slices::Of(name.0)),
        };
        ensure!(
            self.from.is_empty() || slices == Slices::All,
            "a watch of less than all needs the API, not files"
        );
        ensure!(
            self.from.is_empty() || self.watch_pods.is_none(),
            "watch-pods needs the API, not files"
        );
        let timeout = self.watch_timeout.0;
        ensure!(
            timeout >= Duration::from_secs(1),
            "watch-timeout must be at least 1s"
        );
        Ok(WatchOptions {
            slices,
            pods_on: self.watch_pods.clone().map(|node| node.0),
            timeout,
            list_spread: self.list_spread.0,
        })
    }

    fn startup(&self) -> Result<StartupConfig> {
        ensure!(
            self.from.is_empty() || self.kubeconfig.is_none(),
            "from and kubeconfig are two sources; keep one"
        );
        Ok(StartupConfig {
            source: self.source(),
            watch: self.watch()?,
            check_domain: (self.check_cluster_domain).map_or(
                self.node_setup.0 || self.cluster_dns_service.is_some(),
                |check| check.0,
            ),
            process: self.process(),
            node_name: self.node_name(),
            namespace_metrics: self.namespace_metrics.0,
            redirected_service: self.redirected_service.clone().map(|name| name.0),
            cache_size: self.cache_size.0,
            limits: Limits {
                in_flight: Limit {
                    total: self.max_in_flight.get(),
                    per_client: self.max_in_flight_per_client.get(),
                },
                tcp_connections: Limit {
                    total: self.max_tcp_connections.get(),
                    per_client: self.max_tcp_connections_per_client.get(),
                },
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use nodens_wire::Name;

    use super::*;
    use crate::ClusterFlags;

    /// Those crates have defaults for their own tests, and for the route to the cluster's DNS.
    #[test]
    fn the_zones_and_the_forwarders_own_defaults_are_those_of_the_settings() {
        let config = ClusterFlags::default().build().unwrap();
        let zone = ZoneConfig {
            name_servers: vec![DEFAULT_LISTEN.ip()],
            ..ZoneConfig::default()
        };
        assert_eq!(config.server.zone, zone);
        assert_eq!(
            config.server.max_udp_size,
            ServerConfig::default().max_udp_size
        );
        assert_eq!(
            config.forward.routes,
            [RouteSpec::new(Name::ROOT, Vec::new())]
        );
    }
}
