//! What the settings say about forwarding.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nodens_cache::CachePolicy;
use nodens_resolve::RouteRules;
use nodens_wire::Name;

use super::tls::Tls;

/// Everything about forwarding that can change while the agent runs.
#[derive(Clone, Debug)]
pub struct ForwardConfig {
    /// Those that ask upstreams. Of two with one zone, the later counts.
    pub routes: Vec<RouteSpec>,
    /// A name whose route answers by itself never goes to the upstreams of a route above.
    pub rules: Arc<RouteRules>,
    pub cluster_dns: RouteSpec,
    /// The digest of the Corefile that the agent follows. When it changes, CoreDNS's answers are dropped.
    pub corefile: Option<u64>,
    /// Where the agent listens. An upstream there is never asked.
    pub own: Vec<SocketAddr>,
}

impl ForwardConfig {
    pub fn is_cluster_dns(&self, target: &Target) -> bool {
        let mut own = self.cluster_dns.upstreams.iter();
        own.any(|own| own.address == target.address)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteSpec {
    pub zone: Name,
    pub upstreams: Vec<Target>,
    pub order: Order,
    pub cache: CachePolicy,
    /// Whether clients get the addresses of a set in varying order, or in the upstream's.
    pub rotate: bool,
    /// Off for upstreams that drop a query which has an OPT record.
    pub edns: bool,
    /// For one question, over all upstreams.
    pub timeout: Duration,
    /// Packets a second, to each upstream. A server gets the lowest of all the routes that name it.
    pub max_rate: Option<u32>,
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
            edns: true,
            // Resolvers in pods give up after 5 s, and should hear from us first.
            timeout: Duration::from_secs(4),
            max_rate: None,
            max_connection_age: Duration::from_secs(30),
        }
    }
}

/// Which upstream is asked first, of those that are not down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// They may disagree, and the word of the first counts while it lives.
    #[default]
    Sequential,
    Fastest,
    Random,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub address: SocketAddr,
    pub protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
