//! Which upstreams a name goes to.

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nodens_wire::Name;
use rand::seq::SliceRandom as _;

use crate::metrics::Metrics;
use crate::upstream::Upstream;
use crate::{CachePolicy, Tls};

/// Whom a question is put to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// The route with the longest zone that holds the name.
    Routes,
    /// The cluster's own DNS, for a name that must not reach an outside resolver.
    ClusterDns,
}

/// Everything about forwarding that can change while the agent runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForwardConfig {
    /// Of two with one zone, the later counts.
    pub routes: Vec<RouteSpec>,
    pub cluster_dns: RouteSpec,
    /// Where the agent listens. An upstream there is never asked.
    pub own: Vec<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteSpec {
    pub zone: Name,
    pub upstreams: Vec<Target>,
    pub order: Order,
    pub cache: CachePolicy,
    /// Whether clients get the addresses of a set in varying order, or in the upstream's.
    pub rotate: bool,
    /// For one question, over all upstreams.
    pub timeout: Duration,
    /// After this, a TCP or TLS connection takes no new queries.
    pub max_connection_age: Duration,
}

impl RouteSpec {
    pub fn new(zone: Name, upstreams: Vec<Target>) -> Self {
        Self {
            zone,
            upstreams,
            order: Order::default(),
            cache: CachePolicy::default(),
            rotate: true,
            // Resolvers in pods give up after 5 s, and should hear from us first.
            timeout: Duration::from_secs(4),
            max_connection_age: Duration::from_secs(30),
        }
    }
}

/// Which healthy upstream is asked first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Sequential,
    Fastest,
    Random,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub address: SocketAddr,
    pub protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// With TCP after a truncated reply.
    Udp,
    Tcp,
    Tls(Tls),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.protocol {
            Protocol::Udp => "",
            Protocol::Tcp => "tcp://",
            Protocol::Tls(_) => "tls://",
        };
        write!(f, "{scheme}{}", self.address)
    }
}

pub(crate) struct Route {
    /// New whenever the spec changes.
    pub id: u64,
    pub spec: RouteSpec,
    pub upstreams: Vec<Arc<Upstream>>,
}

impl Route {
    /// The upstreams to ask, in turn. Those that are down come last, and those that loop not at all.
    pub(crate) fn candidates(&self) -> Vec<&Arc<Upstream>> {
        let mut candidates: Vec<_> = self
            .upstreams
            .iter()
            .filter(|upstream| !upstream.loops.is_looping())
            .collect();
        match self.spec.order {
            Order::Sequential => {}
            Order::Fastest => {
                candidates.sort_by_cached_key(|upstream| upstream.health().round_trip());
            }
            Order::Random => candidates.shuffle(&mut rand::rng()),
        }
        candidates.sort_by_cached_key(|upstream| upstream.health().is_down());
        candidates
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    by_zone: HashMap<Box<[u8]>, Arc<Route>>,
    cluster_dns: Option<Arc<Route>>,
}

impl Routes {
    /// The routes of `config`. Those that are unchanged keep their health, connections and cache.
    pub(crate) fn reconfigured(&self, config: ForwardConfig, metrics: &Metrics) -> Self {
        let keep_or_make = |old: Option<&Arc<Route>>, spec: RouteSpec| match old {
            Some(old) if old.spec == spec => Arc::clone(old),
            _ => {
                let upstream =
                    |target| Arc::new(Upstream::new(target, &spec, &config.own, metrics));
                Arc::new(Route {
                    id: rand::random(),
                    upstreams: spec.upstreams.iter().map(upstream).collect(),
                    spec,
                })
            }
        };
        let specs: HashMap<Box<[u8]>, _> = config
            .routes
            .into_iter()
            .map(|spec| (spec.zone.as_bytes().into(), spec))
            .collect();
        let by_zone = specs.into_iter().map(|(zone, spec)| {
            let route = keep_or_make(self.by_zone.get(&zone), spec);
            (zone, route)
        });
        Self {
            by_zone: by_zone.collect(),
            cluster_dns: Some(keep_or_make(self.cluster_dns.as_ref(), config.cluster_dns)),
        }
    }

    pub(crate) fn find(&self, name: &Name, via: Via) -> Option<&Arc<Route>> {
        match via {
            Via::Routes => name.suffixes().find_map(|zone| self.by_zone.get(zone)),
            Via::ClusterDns => self.cluster_dns.as_ref(),
        }
    }

    pub(crate) fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.by_zone
            .values()
            .chain(&self.cluster_dns)
            .flat_map(|route| &route.upstreams)
    }
}
