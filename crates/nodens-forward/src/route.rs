//! Which upstreams a name goes to.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use nodens_resolve::RouteRules;
use nodens_wire::Name;

use crate::upstream::Upstream;
use crate::upstream::name_server::{NameServer, Shared};
use nodens_cache::{CachePolicy, Via};
use nodens_config::{ForwardConfig, RouteSpec, Target};

/// For CoreDNS's answers. It may take up an edit later than the agent does, and nothing shows when.
fn briefly(policy: CachePolicy) -> CachePolicy {
    const SECONDS: u32 = 30;
    CachePolicy {
        max_ttl: policy.max_ttl.min(SECONDS),
        max_negative_ttl: policy.max_negative_ttl.min(SECONDS),
        ..policy
    }
}

pub(crate) struct Route {
    /// New whenever the spec changes.
    pub id: u64,
    pub spec: RouteSpec,
    pub upstreams: Vec<Arc<Upstream>>,
}

impl Route {
    pub(crate) fn is_down(&self) -> bool {
        let is_down = |upstream: &Arc<Upstream>| upstream.server.is_down();
        !self.upstreams.is_empty() && self.upstreams.iter().all(is_down)
    }

    pub(crate) fn has_queue(&self) -> bool {
        (self.upstreams.iter()).any(|upstream| upstream.server.has_queue())
    }
}

/// Every route, with its upstreams.
#[derive(Default)]
pub struct Routes {
    by_zone: HashMap<Box<[u8]>, Arc<Route>>,
    rules: Arc<RouteRules>,
    cluster_dns: Option<Arc<Route>>,
    corefile: Option<Arc<Route>>,
    corefile_digest: Option<u64>,
    /// There is one for each target, however many routes name it. The root's come first.
    pub(crate) servers: Vec<Arc<NameServer>>,
}

impl Routes {
    /// The routes of `config`. Those that are unchanged keep their cache, and servers that stay keep
    /// their health and connections.
    #[expect(
        clippy::mutable_key_type,
        reason = "the TLS session cache is no part of the hash"
    )]
    pub(crate) fn reconfigured(&self, config: &ForwardConfig, shared: &Arc<Shared>) -> Self {
        let make_server = |target: &Target| NameServer::new(target.clone(), Arc::clone(shared));
        let mut servers: HashMap<_, _> = (self.servers.iter())
            .map(|server| (server.target.clone(), Arc::clone(server)))
            .collect();
        let mut keep_or_make = |mut old: Option<&Arc<Route>>, spec: &RouteSpec| {
            let mut spec = Cow::Borrowed(spec);
            if spec
                .upstreams
                .iter()
                .any(|target| config.is_cluster_dns(target))
            {
                // What the cluster's DNS has said holds only for the Corefile that it had then.
                old = old.filter(|_| self.corefile_digest == config.corefile);
                if config.corefile.is_some() {
                    spec.to_mut().cache = briefly(spec.cache);
                }
            }
            let spec = &*spec;
            match old {
                Some(old) if old.spec == *spec => Arc::clone(old),
                _ => {
                    let upstreams = spec.upstreams.iter().map(|target| {
                        let server = servers
                            .entry(target.clone())
                            .or_insert_with_key(&make_server);
                        Arc::new(Upstream::new(Arc::clone(server), spec, config))
                    });
                    Arc::new(Route {
                        id: rand::random(),
                        upstreams: upstreams.collect(),
                        spec: spec.clone(),
                    })
                }
            }
        };
        let by_zone = config.routes.iter().map(|spec| {
            let zone = spec.zone.as_bytes();
            (zone.into(), keep_or_make(self.by_zone.get(zone), spec))
        });
        let by_zone = by_zone.collect();
        let corefile = config.corefile.map(|_| {
            let spec = RouteSpec::new(Name::ROOT, config.cluster_dns.upstreams.clone());
            keep_or_make(self.corefile.as_ref(), &spec)
        });
        let mut routes = Self {
            by_zone,
            corefile,
            corefile_digest: config.corefile,
            rules: Arc::clone(&config.rules),
            cluster_dns: Some(keep_or_make(self.cluster_dns.as_ref(), &config.cluster_dns)),
            servers: Vec::new(),
        };
        let mut in_use: Vec<_> = routes.by_zone.values().chain(&routes.cluster_dns).collect();
        in_use.sort_by_key(|route| route.spec.zone != Name::ROOT);
        let mut max_rates = HashMap::new();
        for route in in_use {
            for server in route.upstreams.iter().map(|upstream| &upstream.server) {
                let lowest: &mut Option<u32> =
                    max_rates.entry(&server.target).or_insert_with(|| {
                        routes.servers.push(Arc::clone(server));
                        None
                    });
                *lowest = lowest.iter().copied().chain(route.spec.max_rate).min();
            }
        }
        for server in &routes.servers {
            server.set_max_rate(max_rates[&server.target]);
        }
        routes
    }

    pub(crate) fn find(&self, name: &Name, via: Via) -> Option<&Arc<Route>> {
        match via {
            Via::Routes if !self.rules.forwards(name) => None,
            Via::Routes => name.suffixes().find_map(|zone| self.by_zone.get(zone)),
            Via::ClusterDns => self.cluster_dns.as_ref(),
            Via::Corefile => self.corefile.as_ref(),
        }
    }

    /// How to keep CoreDNS's answer for a name that its Corefile has a rule for: as the name's own route
    /// would, but briefly.
    pub(crate) fn corefile_policy(&self, name: &Name) -> CachePolicy {
        let own = self.find(name, Via::Routes).map(|route| route.spec.cache);
        briefly(own.unwrap_or_default())
    }

    pub(crate) fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.by_zone
            .values()
            .chain(&self.cluster_dns)
            .chain(&self.corefile)
            .flat_map(|route| &route.upstreams)
    }
}
