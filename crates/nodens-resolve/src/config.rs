//! The settings that replies depend on.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use nodens_wire::Name;
use nodens_zone::ZoneConfig;

use crate::{FollowedCorefile, Hosts, Policy, Rewrites, RouteRules, SpecialNames};

#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub zone: ZoneConfig,
    pub rewrites: Arc<Rewrites>,
    pub hosts: Arc<Hosts>,
    pub special: SpecialNames,
    pub routes: Arc<RouteRules>,
    pub policies: Arc<[Arc<Policy>]>,
    pub corefile: Option<Arc<FollowedCorefile>>,
    /// A name in one of these zones that the agent does not have is forwarded to the cluster's DNS.
    /// The root stands for all zones.
    pub fallthrough: Vec<Name>,
    /// Set after `max-stale` without the API server. The zone may be far out of date, and its answers say so.
    pub snapshot_is_stale: bool,
    /// Set with that if the cluster has a DNS of its own, which is then asked first.
    pub cut_off: bool,
    /// Whether the agent tries the rest of a known pod's search list for it, at its first query.
    pub search_shortcut: bool,
    /// What the kubelet adds to every pod's search list.
    pub node_search: Vec<Name>,
    /// The networks whose clients are served. If it is empty, all are.
    pub allow: Vec<IpNet>,
    pub max_udp_size: u16,
    /// What NSID and `id.server` say.
    pub identity: String,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            zone: ZoneConfig::default(),
            rewrites: Arc::default(),
            hosts: Arc::default(),
            special: SpecialNames::default(),
            routes: Arc::default(),
            policies: Arc::default(),
            corefile: None,
            fallthrough: Vec::new(),
            snapshot_is_stale: false,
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
    /// Whether `name` goes to a route, instead of getting NXDOMAIN, when the zone does not have it.
    #[inline]
    pub(crate) fn routes_missing_name(&self, name: &Name) -> bool {
        self.routes.takes_unknown(name, &self.zone)
    }

    #[inline]
    pub(crate) fn falls_through(&self, name: &Name) -> bool {
        let mut zones = self.fallthrough.iter();
        zones.any(|zone| name.below(zone).is_some())
    }

    /// Whether this client gets the same replies as all others of which that is true.
    #[inline]
    pub fn is_unrestricted(&self, client: IpAddr) -> bool {
        let corefile = self.corefile.as_ref();
        self.allows(client)
            && corefile.is_none_or(|corefile| corefile.rules.is_unrestricted(client))
    }

    pub fn enforces_policies(&self) -> bool {
        self.policies.iter().any(|policy| !policy.is_audit)
    }

    #[inline]
    pub fn allows(&self, client: IpAddr) -> bool {
        self.allow.is_empty() || self.allow.iter().any(|network| network.contains(&client))
    }
}
