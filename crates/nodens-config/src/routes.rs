//! The routes that the flags, the file, the ConfigMap and resolv.conf add up to.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::{RouteSpec, Target, Tls};
use anyhow::{Context as _, Result, ensure};
use nodens_cache::CachePolicy;
use nodens_resolve::{RouteAction, RouteRule};
use nodens_wire::Name;

use crate::file::FileRoute;
use crate::inputs::Inputs;
use crate::settings::{DEFAULT_MAX_NEGATIVE_TTL, RouteSettings, defaults};
use crate::values::{Destination, Dns64, ProtocolName, Seconds};

/// How long NodeLocal DNSCache keeps a stub domain's answers.
const STUB_TTL: u32 = 30;

/// A route whose upstreams may include the cluster's DNS, wherever that turns out to be.
#[derive(Clone)]
pub(crate) struct PendingRoute {
    pub spec: RouteSpec,
    pub destinations: Vec<Destination>,
    pub rule: RouteRule,
    /// The zone of the route that names its upstreams: this one, or one above.
    pub upstreams_from: Name,
    protocol: crate::Protocol,
}

impl PendingRoute {
    pub(crate) fn server_names(&self) -> impl Iterator<Item = &Name> {
        self.destinations
            .iter()
            .filter_map(|destination| match destination {
                Destination::Named { name, .. } => Some(&**name),
                _ => None,
            })
    }

    /// A server whose name has no address yet is left out. A route with none fails its queries.
    pub(crate) fn settle(
        &self,
        cluster_dns: &[SocketAddr],
        servers: &HashMap<Name, Vec<IpAddr>>,
    ) -> RouteSpec {
        let over_tls = matches!(self.protocol, crate::Protocol::Tls(_));
        let addresses = self
            .destinations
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
            .map(|address| Target {
                address,
                protocol: self.protocol.clone(),
            })
            .collect();
        RouteSpec {
            upstreams,
            ..self.spec.clone()
        }
    }
}

/// A route starts from the settings of the nearest one above it. `root` has its upstreams.
pub(crate) fn build(
    root: RouteSettings,
    stub_domains: &[(Name, Vec<Destination>)],
    entries: &[FileRoute],
    file: &str,
    inputs: &mut Inputs,
) -> Result<Vec<PendingRoute>> {
    let in_file: HashMap<_, _> = entries.iter().map(|entry| (&entry.zone, entry)).collect();
    let mut zones: Vec<_> = stub_domains
        .iter()
        .map(|(zone, _)| zone)
        .filter(|zone| !in_file.contains_key(zone))
        .chain(entries.iter().map(|entry| &entry.zone))
        .collect();
    zones.sort_by_key(|zone| zone.labels().count());
    let stubs: HashMap<_, _> = stub_domains.iter().cloned().collect();
    let unset: RouteSettings = defaults()?;

    let mut routes = vec![root.pending(Name::ROOT, Name::ROOT, inputs)?];
    let mut settled = HashMap::from([(Name::ROOT, (root, Name::ROOT))]);
    for zone in zones {
        // The root, or a stub domain in a second spelling.
        if settled.contains_key(zone) {
            continue;
        }
        let above = zone.suffixes().find_map(|above| settled.get(above));
        let (mut route, mut upstreams_from) = above.unwrap_or(&settled[&Name::ROOT]).clone();
        let mut location = "stubDomains".to_owned();
        if let Some(servers) = stubs.get(zone) {
            route.reset_transport(&unset);
            route.upstream.clone_from(servers);
            upstreams_from = zone.clone();
            route.min_ttl = Seconds(route.min_ttl.0.min(STUB_TTL));
            route.max_ttl = Seconds(route.max_ttl.0.min(STUB_TTL));
        }
        if let Some(entry) = in_file.get(zone) {
            if entry.settings.contains_key("upstream") {
                route.reset_transport(&unset);
                upstreams_from = zone.clone();
            }
            for layer in entry.settings.values() {
                layer.lay_over(&mut route)?;
            }
            // Who turns AAAA records off for a zone wants no made ones from a route above either.
            if entry.settings.contains_key("aaaa")
                && !route.aaaa.0
                && !entry.settings.contains_key("dns64")
            {
                route.dns64 = Dns64(None);
            }
            location = format!("{file}, line {}", entry.line);
        }
        let pending = route
            .pending(zone.clone(), upstreams_from.clone(), inputs)
            .with_context(|| format!("{location}: the route for {zone}"))?;
        routes.push(pending);
        settled.insert(zone.clone(), (route, upstreams_from));
    }
    Ok(routes)
}

/// A route's upstreams, for a person to read.
pub fn upstream_list(targets: &[Target]) -> String {
    targets
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

impl RouteSettings {
    /// How to speak to upstreams goes with the upstreams, so new ones do not inherit it.
    fn reset_transport(&mut self, unset: &Self) {
        self.protocol = unset.protocol;
        self.tls_server_name = None;
        self.tls_ca = None;
    }

    fn rule(&self) -> Result<RouteRule> {
        let is_word =
            |one: &Destination| matches!(one, Destination::Nxdomain | Destination::Refuse);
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
            takes_denials: false,
        })
    }

    fn pending(
        &self,
        zone: Name,
        upstreams_from: Name,
        inputs: &mut Inputs,
    ) -> Result<PendingRoute> {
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
        let spec = RouteSpec {
            zone,
            upstreams: Vec::new(),
            order: self.order.into(),
            max_connection_age: self.max_connection_age.0,
            cache,
            timeout,
            rotate: self.rotate.0,
            edns: self.edns.0,
        };
        Ok(PendingRoute {
            spec,
            destinations: self.upstream.clone(),
            rule: self.rule()?,
            upstreams_from,
            protocol: self.transport(inputs)?,
        })
    }

    fn transport(&self, inputs: &mut Inputs) -> Result<crate::Protocol> {
        if self.protocol != ProtocolName::Tls {
            ensure!(
                self.tls_server_name.is_none() && self.tls_ca.is_none(),
                "tls-server-name and tls-ca need protocol tls"
            );
            return Ok(if self.protocol == ProtocolName::Tcp {
                crate::Protocol::Tcp
            } else {
                crate::Protocol::Udp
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
        let ca = self
            .tls_ca
            .as_deref()
            .map(|path| inputs.read(path))
            .transpose()?;
        Ok(crate::Protocol::Tls(Tls::new(name, ca.as_deref())?))
    }
}
