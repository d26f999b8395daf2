//! The settings that replies depend on.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use nodens_wire::Name;
use nodens_zone::ZoneConfig;

use crate::{Hosts, Rewrites, RouteRules, SpecialNames};

#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub rules: ZoneConfig,
    pub aliases: Arc<Rewrites>,
    pub hosts: Arc<Hosts>,
    pub special: SpecialNames,
    pub routes: Arc<RouteRules>,
    /// The zones in which a name that the cluster data lacks is put to the cluster's DNS. The root
    /// stands for all.
    pub fallthrough: Vec<Name>,
    /// The snapshot may be far out of date, so the cluster's DNS is asked first.
    pub cut_off: bool,
    /// Walks a known pod's search list at its first question.
    pub search_shortcut: bool,
    /// What the kubelet adds to every pod's search list.
    pub node_search: Vec<Name>,
    /// Empty for everyone.
    pub allow: Vec<IpNet>,
    pub max_udp_size: u16,
    /// What NSID and `id.server` say.
    pub identity: String,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            rules: ZoneConfig::default(),
            aliases: Arc::default(),
            hosts: Arc::default(),
            special: SpecialNames::default(),
            routes: Arc::default(),
            fallthrough: Vec::new(),
            cut_off: false,
            search_shortcut: false,
            node_search: Vec::new(),
            allow: Vec::new(),
            max_udp_size: 8192,
            identity: "nodens".to_owned(),
        }
    }
}

impl ServerConfig {
    /// Whether a route is there for `name`, if the zone lacks it.
    #[inline]
    pub(crate) fn route_takes_denial(&self, name: &Name) -> bool {
        self.routes.takes_denial(name, &self.rules)
    }

    #[inline]
    pub(crate) fn falls_through(&self, name: &Name) -> bool {
        let mut zones = self.fallthrough.iter();
        zones.any(|zone| name.below(zone).is_some())
    }

    #[inline]
    pub fn allows(&self, client: IpAddr) -> bool {
        self.allow.is_empty() || self.allow.iter().any(|network| network.contains(&client))
    }
}
