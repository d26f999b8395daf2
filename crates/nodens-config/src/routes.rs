//! The routes that the flags, the file, the ConfigMap and resolv.conf add up to.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::FromArgMatches as _;
use nodens_forward::{CachePolicy, RouteSpec, Target, Tls};
use nodens_wire::Name;

use crate::file::FileRoute;
use crate::inputs::Inputs;
use crate::settings::RouteSettings;
use crate::values::{Destination, ProtocolName, Seconds};

/// How long NodeLocal DNSCache keeps a stub domain's answers.
const STUB_TTL: u32 = 30;

/// A route whose upstreams may include the cluster's DNS, wherever that turns out to be.
#[derive(Clone)]
pub(crate) struct PendingRoute {
    pub spec: RouteSpec,
    pub destinations: Vec<Destination>,
    protocol: nodens_forward::Protocol,
}

impl PendingRoute {
    pub(crate) fn settle(&self, cluster_dns: &[SocketAddr]) -> RouteSpec {
        let over_tls = matches!(self.protocol, nodens_forward::Protocol::Tls(_));
        let addresses = self
            .destinations
            .iter()
            .flat_map(|destination| match destination {
                Destination::ClusterDns => cluster_dns,
                Destination::Address { tls, .. } if over_tls => std::slice::from_ref(tls),
                Destination::Address { plain, .. } => std::slice::from_ref(plain),
            });
        let upstreams = addresses
            .map(|&address| Target {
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
    stub_domains: Vec<(Name, Vec<Destination>)>,
    entries: &[FileRoute],
    file: &str,
    inputs: &mut Inputs,
) -> Result<Vec<PendingRoute>> {
    enum Origin<'a> {
        Stub(Vec<Destination>),
        File(&'a FileRoute),
    }
    let stubs = stub_domains
        .into_iter()
        .map(|(zone, upstream)| (zone, Origin::Stub(upstream)));
    let mut origins: Vec<_> = stubs
        .chain(
            entries
                .iter()
                .map(|entry| (entry.zone.clone(), Origin::File(entry))),
        )
        .collect();
    origins.sort_by_key(|(zone, _)| zone.labels().count());

    let mut routes = vec![root.pending(Name::ROOT, inputs)?];
    let mut settled = HashMap::from([(Name::ROOT, root)]);
    for (zone, origin) in origins.into_iter().filter(|(zone, _)| *zone != Name::ROOT) {
        let mut route = zone
            .suffixes()
            .find_map(|above| settled.get(above))
            .cloned()
            .unwrap_or_default();
        // How to speak to upstreams goes with the upstreams.
        if !matches!(origin, Origin::File(entry) if !entry.settings.contains_key("upstream")) {
            route.protocol = None;
            route.tls_server_name = None;
            route.tls_ca = None;
        }
        let location = match origin {
            Origin::Stub(upstream) => {
                route.max_ttl = Some(Seconds(
                    route.max_ttl.map_or(STUB_TTL, |cap| cap.0.min(STUB_TTL)),
                ));
                route.upstream = upstream;
                route.min_ttl = route.min_ttl.map(|floor| Seconds(floor.0.min(STUB_TTL)));
                "stubDomains".to_owned()
            }
            Origin::File(entry) => {
                entry
                    .settings
                    .values()
                    .try_for_each(|setting| route.update_from_arg_matches(setting))?;
                format!("{file}, line {}", entry.line)
            }
        };
        let pending = route
            .pending(zone.clone(), inputs)
            .with_context(|| format!("{location}: the route for {zone}"))?;
        if settled.insert(zone.clone(), route).is_some() {
            routes.retain(|earlier| earlier.spec.zone != zone);
        }
        routes.push(pending);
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
    fn pending(&self, zone: Name, inputs: &mut Inputs) -> Result<PendingRoute> {
        let default = RouteSpec::new(zone, Vec::new());
        let seconds = |set: Option<Seconds>, default| set.map_or(default, |seconds| seconds.0);
        let max_ttl = seconds(self.max_ttl, default.cache.max_ttl);
        let cache = CachePolicy {
            min_ttl: seconds(self.min_ttl, default.cache.min_ttl),
            max_ttl,
            max_negative_ttl: seconds(
                self.max_negative_ttl,
                default.cache.max_negative_ttl.min(max_ttl),
            ),
            failure_ttl: seconds(self.failure_ttl, default.cache.failure_ttl),
            serve_stale: seconds(self.serve_stale, default.cache.serve_stale),
            prefetch: self
                .prefetch
                .map_or(default.cache.prefetch, |switch| switch.0),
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
        let timeout = self.timeout.map_or(default.timeout, |span| span.0);
        ensure!(
            (Duration::from_millis(10)..=Duration::from_secs(10)).contains(&timeout),
            "timeout must be between 10ms and 10s"
        );
        let spec = RouteSpec {
            order: self.order.map_or(default.order, Into::into),
            max_connection_age: self
                .max_connection_age
                .map_or(default.max_connection_age, |span| span.0),
            cache,
            timeout,
            ..default
        };
        Ok(PendingRoute {
            spec,
            destinations: self.upstream.clone(),
            protocol: self.transport(inputs)?,
        })
    }

    fn transport(&self, inputs: &mut Inputs) -> Result<nodens_forward::Protocol> {
        if self.protocol != Some(ProtocolName::Tls) {
            ensure!(
                self.tls_server_name.is_none() && self.tls_ca.is_none(),
                "tls-server-name and tls-ca need protocol tls"
            );
            return Ok(if self.protocol == Some(ProtocolName::Tcp) {
                nodens_forward::Protocol::Tcp
            } else {
                nodens_forward::Protocol::Udp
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
        Ok(nodens_forward::Protocol::Tls(Tls::new(
            name,
            ca.as_deref(),
        )?))
    }
}
