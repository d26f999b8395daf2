//! From what was set to what each crate needs: the defaults, and the checks across settings.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use nodens_forward::{CachePolicy, Plan, Protocol, RouteSpec, Target};
use nodens_kube::WatchOptions;
use nodens_server::{Limit, Limits, Policy};
use nodens_wire::Name;
use nodens_zone::{PodRecords, Rules};

use super::resolv::ResolvConf;
use super::values::{Switch, Upstream};
use super::{Settings, text};
use crate::source::Source;

pub(crate) struct Resolved {
    pub fixed: Fixed,
    pub policy: Policy,
    pub plan: Plan,
    pub warnings: Vec<String>,
}

/// What holds for the life of the process.
pub(crate) struct Fixed {
    pub source: Source,
    pub watch: WatchOptions,
    pub listen: Vec<SocketAddr>,
    pub workers: NonZeroUsize,
    pub admin: SocketAddr,
    pub cache_size: u64,
    pub limits: Limits,
}

impl Settings {
    pub(crate) fn resolve(&self) -> Result<Resolved> {
        let fixed = self.fixed()?;
        let rules = self.rules(&fixed.listen);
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
            cluster_dns: RouteSpec { cache, ..RouteSpec::new(rules.domain.clone(), udp(&self.cluster_dns)) },
            own: fixed.listen.clone(),
        };
        Ok(Resolved { fixed, policy: Policy { rules }, plan, warnings })
    }

    fn fixed(&self) -> Result<Fixed> {
        let local = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let mut listen = Vec::new();
        for address in &self.listen {
            if !listen.contains(&address.0) {
                listen.push(address.0);
            }
        }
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
            listen: if listen.is_empty() { vec![local(1053)] } else { listen },
            workers: self.workers.unwrap_or(NonZeroUsize::MIN),
            admin: self.admin.unwrap_or(local(9253)),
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
