//! Which upstreams a name goes to.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use nodens_wire::Name;

use crate::upstream::Upstream;
use crate::upstream::name_server::NameServer;
use nodens_cache::Via;
use nodens_config::{ForwardConfig, RouteSpec, Target};

pub(crate) struct Route {
    /// New whenever the spec changes.
    pub id: u64,
    pub spec: RouteSpec,
    pub upstreams: Vec<Arc<Upstream>>,
}

impl Route {
    pub(crate) fn is_down(&self) -> bool {
        let is_down = |upstream: &Arc<Upstream>| upstream.server.health().is_down();
        !self.upstreams.is_empty() && self.upstreams.iter().all(is_down)
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    by_zone: HashMap<Box<[u8]>, Arc<Route>>,
    cluster_dns: Option<Arc<Route>>,
}

/// One [`NameServer`] for each [`Target`], however many routes name it.
#[derive(Default)]
struct NameServers(HashMap<SocketAddr, Vec<Arc<NameServer>>>);

impl NameServers {
    fn get_or_add(
        &mut self,
        target: &Target,
        make: impl FnOnce() -> Arc<NameServer>,
    ) -> Arc<NameServer> {
        let at_address = self.0.entry(target.address).or_default();
        let known = at_address.iter().find(|server| server.target == *target);
        known.cloned().unwrap_or_else(|| {
            let server = make();
            at_address.push(Arc::clone(&server));
            server
        })
    }
}

impl Routes {
    /// The routes of `config`. Those that are unchanged keep their cache, and servers that stay keep
    /// their health and connections.
    pub(crate) fn reconfigured(
        &self,
        config: ForwardConfig,
        make_server: impl Fn(&Target) -> Arc<NameServer>,
    ) -> Self {
        let mut servers = NameServers::default();
        for Upstream { server, .. } in self.upstreams().map(Arc::as_ref) {
            servers.get_or_add(&server.target, || Arc::clone(server));
        }
        let mut keep_or_make = |old: Option<&Arc<Route>>, spec: RouteSpec| match old {
            Some(old) if old.spec == spec => Arc::clone(old),
            _ => {
                let upstreams = spec.upstreams.iter().map(|target| {
                    let server = servers.get_or_add(target, || make_server(target));
                    Arc::new(Upstream::new(server, &spec, &config.own))
                });
                Arc::new(Route {
                    id: rand::random(),
                    upstreams: upstreams.collect(),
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
