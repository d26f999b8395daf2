//! From what was set to what each crate needs: the defaults, and the checks across settings.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use nodens_forward::{CachePolicy, Plan, Protocol, RouteSpec, Target};
use nodens_kube::WatchOptions;
use nodens_node::{LOCAL_V4, LOCAL_V6, Spec};
use nodens_server::{Limit, Limits, Policy};
use nodens_wire::Name;
use nodens_zone::{PodRecords, Rules};

use super::resolv::ResolvConf;
use super::values::{Switch, Upstream};
use super::{Settings, text};
use crate::discovery::{self, Discovered};
use crate::source::Source;

pub(crate) struct Resolved {
    pub fixed: Fixed,
    pub listen: Vec<SocketAddr>,
    pub node: Option<Spec>,
    pub policy: Policy,
    pub plan: Plan,
    pub warnings: Vec<String>,
}

/// What holds for the life of the process.
pub(crate) struct Fixed {
    pub source: Source,
    pub watch: WatchOptions,
    pub check_domain: bool,
    pub metrics_prefix: String,
    pub socket: Option<PathBuf>,
    pub workers: NonZeroUsize,
    pub admin: SocketAddr,
    pub cache_size: u64,
    pub limits: Limits,
}

impl Settings {
    pub(crate) fn resolve(&self, discovered: &Discovered) -> Result<Resolved> {
        let fixed = self.fixed()?;
        let found = discovered.cluster_dns.iter().map(|&address| Upstream((address, 53).into()));
        let cluster_dns: Vec<_> = self.cluster_dns.iter().copied().chain(found).collect();
        let listen = self.listen(&cluster_dns, discovered)?;
        let node = is_on(self.node_setup).then(|| Spec {
            listen: listen.clone(),
            cluster_dns: cluster_dns.iter().map(|upstream| upstream.0.ip()).collect(),
            track_udp: is_on(self.conntrack),
        });
        let rules = self.rules(&listen);
        let mut warnings = Vec::new();
        let udp = |upstreams: &[Upstream]| {
            upstreams.iter().map(|&Upstream(address)| Target { address, protocol: Protocol::Udp }).collect()
        };
        let upstreams =
            if self.upstream.is_empty() { &self.name_servers(&mut warnings)? } else { &self.upstream };
        // Its answers stand in for the zone's, so they are kept no longer than those would be.
        let cache = CachePolicy {
            max_ttl: rules.ttl,
            max_negative_ttl: rules.ttl,
            failure_ttl: rules.ttl.min(1),
            serve_stale: 0,
            prefetch: false,
            min_ttl: 0,
        };
        let plan = Plan {
            routes: vec![RouteSpec::new(Name::ROOT, udp(upstreams))],
            cluster_dns: RouteSpec { cache, ..RouteSpec::new(rules.domain.clone(), udp(&cluster_dns)) },
            own: listen.clone(),
        };
        Ok(Resolved { fixed, listen, node, policy: Policy { rules }, plan, warnings })
    }

    fn listen(&self, cluster_dns: &[Upstream], discovered: &Discovered) -> Result<Vec<SocketAddr>> {
        let node_setup = is_on(self.node_setup);
        ensure!(node_setup || self.take_service.is_none(), "take-service needs node-setup");
        let mut wanted: Vec<_> = self.listen.iter().map(|listen| listen.0).collect();
        if wanted.is_empty() && node_setup {
            // The API server's address shows an IPv6 cluster, and the DNS Service's a dual-stack one.
            let mut known = cluster_dns
                .iter()
                .map(|upstream| upstream.0.ip())
                .chain(discovery::from_environment("kubernetes"));
            wanted.push((LOCAL_V4, 53).into());
            wanted.extend(known.any(|address| address.is_ipv6()).then_some(SocketAddr::from((LOCAL_V6, 53))));
        } else if wanted.is_empty() {
            wanted.push((Ipv4Addr::LOCALHOST, 1053).into());
        }
        let mut listen = Vec::new();
        for address in wanted.into_iter().chain(discovered.taken.iter().map(|&address| (address, 53).into()))
        {
            let is_own =
                !(address.ip().is_unspecified() || address.ip().is_loopback() || address.port() == 0);
            ensure!(
                is_own || !node_setup,
                "node-setup needs an address and port of its own to listen on, not {address}"
            );
            ensure!(
                !cluster_dns
                    .iter()
                    .any(|upstream| upstream.0 == address || node_setup && upstream.0.ip() == address.ip()),
                "{address} is both a listen address and the cluster-dns, so nodens would ask itself; use a second Service for the DNS pods"
            );
            listen.extend((!listen.contains(&address)).then_some(address));
        }
        Ok(listen)
    }

    fn fixed(&self) -> Result<Fixed> {
        let timeout = self.watch_timeout.map_or(Duration::from_mins(1), |span| span.0);
        ensure!(timeout >= Duration::from_secs(1), "watch-timeout must be at least 1s");
        let or = |count: Option<NonZeroUsize>, default| count.map_or(default, NonZeroUsize::get);
        Ok(Fixed {
            source: Source {
                from: self.from.clone(),
                kubeconfig: self.kubeconfig.clone(),
                api_server: self.api_server.clone(),
            },
            watch: WatchOptions { timeout },
            check_domain: (self.check_cluster_domain)
                .map_or(is_on(self.node_setup) || self.cluster_dns_service.is_some(), |check| check.0),
            metrics_prefix: self
                .metrics_prefix
                .clone()
                .map_or_else(|| "nodens".to_owned(), |prefix| prefix.0),
            socket: self.socket.clone(),
            workers: self.workers.unwrap_or(NonZeroUsize::MIN),
            admin: self.admin.map_or((Ipv4Addr::LOCALHOST, 9253).into(), |admin| admin.0),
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

    fn rules(&self, listen: &[SocketAddr]) -> Rules {
        let default = Rules::default();
        let mut name_servers: Vec<_> =
            listen.iter().map(SocketAddr::ip).filter(|address| !address.is_unspecified()).collect();
        name_servers.sort_unstable();
        name_servers.dedup();
        Rules {
            domain: self.cluster_domain.clone().map_or(default.domain, |domain| domain.0),
            ttl: self.ttl.map_or(default.ttl, |ttl| ttl.0),
            pod_names: self.pod_names.map_or(default.pod_names, Into::into),
            pod_records: if self.pod_records == Some(Switch(false)) {
                PodRecords::Off
            } else {
                PodRecords::On
            },
            name_servers,
        }
    }

    fn name_servers(&self, warnings: &mut Vec<String>) -> Result<Vec<Upstream>> {
        let path = self.resolv_conf.as_deref().unwrap_or(Path::new("/etc/resolv.conf"));
        let file = path.display();
        let conf = ResolvConf::parse(
            &text::read(path)
                .with_context(|| format!("there is no --upstream, and {file} cannot be read"))?,
        );
        let problems: Vec<_> = conf.problems.iter().map(|problem| format!("{file}, {problem}")).collect();
        ensure!(
            !conf.name_servers.is_empty(),
            "{}; give --upstream",
            problems.first().unwrap_or(&format!("{file} has no nameserver line"))
        );
        warnings.extend(problems);
        Ok(conf.name_servers)
    }
}

fn is_on(switch: Option<Switch>) -> bool {
    switch == Some(Switch(true))
}
