//! The routes that the flags, the file, the ConfigMap and resolv.conf add up to.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use nodens_cache::CachePolicy;
use nodens_resolve::{RouteAction, RouteRule};
use nodens_wire::Name;

use crate::declare::Layer;
use crate::file::FileRoute;
use crate::plain::forward::{Protocol, RouteSpec, Target};
use crate::plain::tls::Tls;
use crate::settings::{DEFAULT_MAX_NEGATIVE_TTL, RouteSettings};
use crate::text::Files;
use crate::values::{Destination, Dns64, MaxRate, ProtocolName, Seconds, SmallName, Zones};

/// How long NodeLocal DNSCache keeps a stub domain's answers.
const STUB_TTL: u32 = 30;

const MAX_ROUTES: usize = 1_000_000;
const MAX_UPSTREAMS_OF_ROUTE: usize = 64;
/// Each upstream of each route has its own check for loops, and its own metrics.
const MAX_UPSTREAMS_IN_ALL: usize = 250_000;

pub(crate) struct Route {
    pub zone: SmallName,
    /// How many labels the zone has of the route that names its upstreams: this one, or one above.
    pub upstreams_named_at: usize,
    pub policy: Arc<RoutePolicy>,
}

/// All of a route but its zone, so that the routes of a block list can share one.
pub(crate) struct RoutePolicy {
    /// For the routes beneath to inherit.
    settings: RouteSettings,
    pub rule: RouteRule,
    cache: CachePolicy,
    protocol: Protocol,
}

impl RoutePolicy {
    pub(crate) fn destinations(&self) -> &[Destination] {
        &self.settings.upstream
    }

    pub(crate) fn server_names(&self) -> impl Iterator<Item = &Name> {
        self.destinations()
            .iter()
            .filter_map(|destination| match destination {
                Destination::Named { name, .. } => Some(&**name),
                _ => None,
            })
    }

    /// A server whose name has no address yet is left out. A route with none fails its queries.
    pub(crate) fn spec(
        &self,
        zone: Name,
        cluster_dns: &[SocketAddr],
        servers: &HashMap<Name, Vec<IpAddr>>,
    ) -> RouteSpec {
        let over_tls = matches!(self.protocol, Protocol::Tls(_));
        let addresses = self
            .destinations()
            .iter()
            .flat_map(|destination| match destination {
                Destination::ClusterDns => cluster_dns.to_vec(),
                Destination::Nxdomain | Destination::Refuse => Vec::new(),
                Destination::Address { tls, .. } if over_tls => vec![*tls],
                Destination::Address { plain, .. } => vec![*plain],
                Destination::Named { name, port } => {
                    let port = port.unwrap_or(if over_tls { 853 } else { 53 });
                    let found = servers.get(&**name).into_iter().flatten();
                    found.map(|&address| (address, port).into()).collect()
                }
            });
        let upstreams = addresses
            .take(MAX_UPSTREAMS_OF_ROUTE)
            .map(|address| Target {
                address,
                protocol: self.protocol.clone(),
            })
            .collect();
        RouteSpec {
            zone,
            upstreams,
            order: self.settings.order,
            max_rate: self.settings.max_rate.0,
            max_connection_age: self.settings.max_connection_age.0,
            cache: self.cache,
            timeout: self.settings.timeout.0,
            rotate: self.settings.rotate.0,
            edns: self.settings.edns.0,
        }
    }
}

/// What a stub domain or a route of the file changes in the settings that it inherits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Change<'a> {
    StubDomain(&'a [Destination]),
    File(&'a Rc<Layer>),
}

impl Change<'_> {
    fn names_upstreams(self) -> bool {
        match self {
            Self::StubDomain(_) => true,
            Self::File(layer) => layer.contains_key("upstream"),
        }
    }

    fn apply(self, mut route: RouteSettings) -> Result<RouteSettings> {
        // How to speak to upstreams goes with the upstreams, so new ones do not inherit it.
        if self.names_upstreams() {
            route.protocol = ProtocolName::Udp;
            route.tls_server_name = None;
            route.tls_ca = None;
            route.max_rate = MaxRate(None);
        }
        match self {
            Self::StubDomain(servers) => {
                route.upstream = servers.to_vec();
                route.min_ttl = Seconds(route.min_ttl.0.min(STUB_TTL));
                route.max_ttl = Seconds(route.max_ttl.0.min(STUB_TTL));
            }
            Self::File(layer) => {
                route.apply(layer)?;
                // Who turns AAAA records off for a zone wants no made ones from a route above either.
                if layer.contains_key("aaaa") && !route.aaaa.0 && !layer.contains_key("dns64") {
                    route.dns64 = Dns64(None);
                }
            }
        }
        Ok(route)
    }
}

/// One zone of a stub domain or of a route in the file.
struct Entry<'a> {
    zone: SmallName,
    labels: usize,
    key: &'a Zones,
    change: Change<'a>,
    /// In the file. A stub domain has none.
    line: Option<u64>,
}

/// From the top of the tree down. Among those of one zone, the one that should prevail is the last:
/// the file's after the ConfigMap's, a narrow network after a wide one, and a name after a network.
fn entries<'a>(
    stub_domains: &'a [(Zones, Vec<Destination>)],
    in_file: impl Iterator<Item = &'a FileRoute>,
) -> Result<Vec<Entry<'a>>> {
    let stubs = (stub_domains.iter())
        .filter(|(key, _)| !key.is_root())
        .map(|(key, servers)| (key, Change::StubDomain(servers), None));
    let in_file = in_file.map(|route| {
        (
            &route.zones,
            Change::File(&route.settings),
            Some(route.line),
        )
    });
    let mut entries = Vec::new();
    for (key, change, line) in stubs.chain(in_file) {
        entries.extend(key.names().iter().map(|zone| Entry {
            zone: SmallName::new(zone),
            labels: zone.labels().count(),
            key,
            change,
            line,
        }));
        ensure!(
            entries.len() <= MAX_ROUTES,
            "there are over 1,000,000 routes, counting each reverse zone of a network"
        );
    }
    entries.sort_by_key(|entry| {
        let narrowness = match entry.key {
            Zones::Network(network) => network.prefix_len(),
            Zones::Name(_) => u8::MAX,
        };
        (entry.labels, entry.line.is_some(), narrowness)
    });
    Ok(entries)
}

/// A route starts from the settings of the nearest one at or above its zone, and replaces one at it.
/// `root` has its upstreams, and comes first in the result.
pub(crate) fn build<'a>(
    root: RouteSettings,
    stub_domains: &'a [(Zones, Vec<Destination>)],
    in_file: impl Iterator<Item = &'a FileRoute>,
    path: &Path,
    files: &mut Files<'_>,
) -> Result<Vec<Route>> {
    let mut tls = TlsByCa::default();
    let mut routes = vec![Route {
        zone: SmallName::new(&Name::ROOT),
        upstreams_named_at: 0,
        policy: root.into_policy(&mut tls, files)?,
    }];
    let mut places = HashMap::from([(routes[0].zone.clone(), 0)]);
    // Each holds the policy above too, so that no other can get that one's address.
    let mut policies = HashMap::<_, (Arc<RoutePolicy>, Arc<RoutePolicy>)>::new();
    let mut upstreams = 0;
    for entry in entries(stub_domains, in_file)? {
        let zone = entry.zone.to_name();
        let above = &routes[*zone
            .suffixes()
            .find_map(|above| places.get(above))
            .unwrap_or(&0)];
        let inputs = (Arc::as_ptr(&above.policy), entry.change);
        let policy = if let Some((_, policy)) = policies.get(&inputs) {
            Arc::clone(policy)
        } else {
            let policy = (entry.change.apply(above.policy.settings.clone()))
                .and_then(|settings| settings.into_policy(&mut tls, files))
                .with_context(|| match entry.line {
                    Some(line) => format!(
                        "{}, line {line}: the route for {}",
                        path.display(),
                        entry.key
                    ),
                    None => format!("stubDomains: the route for {}", entry.key),
                })?;
            policies.insert(inputs, (Arc::clone(&above.policy), Arc::clone(&policy)));
            policy
        };
        if policy.rule.action == RouteAction::Forward {
            upstreams += policy.destinations().len();
        }
        ensure!(
            upstreams <= MAX_UPSTREAMS_IN_ALL,
            "the routes have over 250,000 upstreams in all, counting a server once for each route"
        );
        let route = Route {
            zone: entry.zone.clone(),
            upstreams_named_at: if entry.change.names_upstreams() {
                entry.labels
            } else {
                above.upstreams_named_at
            },
            policy,
        };
        match *places.entry(entry.zone).or_insert(routes.len()) {
            place if place < routes.len() => routes[place] = route,
            _ => routes.push(route),
        }
    }
    Ok(routes)
}

/// The routes that ask upstreams.
pub(crate) fn forwarding(routes: &[Route]) -> impl Iterator<Item = &Route> {
    (routes.iter()).filter(|route| route.policy.rule.action == RouteAction::Forward)
}

/// The servers that are given by name.
pub(crate) fn server_names(routes: &[Route]) -> HashSet<Name> {
    let names = routes.iter().flat_map(|route| route.policy.server_names());
    names.cloned().collect()
}

/// So that a CA file is read once, however many routes name it. `None` is the system's.
type TlsByCa = HashMap<Option<PathBuf>, Tls>;

/// A route's upstreams, for a person to read.
pub fn upstream_list(targets: &[Target]) -> String {
    targets
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

impl RouteSettings {
    fn rule(&self) -> Result<RouteRule> {
        let is_word = |upstream: &Destination| {
            matches!(upstream, Destination::Nxdomain | Destination::Refuse)
        };
        let action = match self.upstream[..] {
            [Destination::Nxdomain] => RouteAction::Nxdomain,
            [Destination::Refuse] => RouteAction::Refuse,
            _ => {
                ensure!(
                    !self.upstream.iter().any(is_word),
                    "nxdomain and refuse ask nobody, so they cannot stand beside an upstream"
                );
                RouteAction::Forward
            }
        };
        Ok(RouteRule {
            action,
            aaaa: self.aaaa.0,
            dns64: self.dns64.0,
            takes_unknown_names: false,
        })
    }

    fn into_policy(self, tls: &mut TlsByCa, files: &mut Files<'_>) -> Result<Arc<RoutePolicy>> {
        ensure!(
            self.upstream.len() <= MAX_UPSTREAMS_OF_ROUTE,
            "a route may have {MAX_UPSTREAMS_OF_ROUTE} upstreams at most"
        );
        let max_ttl = self.max_ttl.0;
        let cache = CachePolicy {
            min_ttl: self.min_ttl.0,
            max_ttl,
            min_negative_ttl: self.min_negative_ttl.0,
            max_negative_ttl: self
                .max_negative_ttl
                .map_or(DEFAULT_MAX_NEGATIVE_TTL.min(max_ttl), |ttl| ttl.0),
            failure_ttl: self.failure_ttl.0,
            serve_stale: self.serve_stale.0,
            prefetch: self.prefetch.0,
        };
        ensure!(
            cache.min_ttl <= max_ttl,
            "min-ttl ({}s) is above max-ttl ({max_ttl}s)",
            cache.min_ttl
        );
        ensure!(
            cache.failure_ttl <= 300,
            "failure-ttl may be 5m at most (RFC 9520)"
        );
        let timeout = self.timeout.0;
        ensure!(
            (Duration::from_millis(10)..=Duration::from_secs(10)).contains(&timeout),
            "timeout must be between 10ms and 10s"
        );
        Ok(Arc::new(RoutePolicy {
            rule: self.rule()?,
            cache,
            protocol: self.transport(tls, files)?,
            settings: self,
        }))
    }

    fn transport(&self, by_ca: &mut TlsByCa, files: &mut Files<'_>) -> Result<Protocol> {
        if self.protocol != ProtocolName::Tls {
            ensure!(
                self.tls_server_name.is_none() && self.tls_ca.is_none(),
                "tls-server-name and tls-ca need protocol tls"
            );
            return Ok(if self.protocol == ProtocolName::Tcp {
                Protocol::Tcp
            } else {
                Protocol::Udp
            });
        }
        ensure!(
            !self.upstream.contains(&Destination::ClusterDns),
            "the cluster's DNS does not speak TLS"
        );
        let name = self
            .tls_server_name
            .as_deref()
            .context("protocol tls needs tls-server-name")?;
        if let Some(tls) = by_ca.get(&self.tls_ca) {
            return Ok(Protocol::Tls(tls.for_server(name)?));
        }
        let ca = self
            .tls_ca
            .as_deref()
            .map(|path| files.read(path))
            .transpose()?;
        let tls = Tls::new(name, ca.as_deref())?;
        by_ca.insert(self.tls_ca.clone(), tls.clone());
        Ok(Protocol::Tls(tls))
    }
}
