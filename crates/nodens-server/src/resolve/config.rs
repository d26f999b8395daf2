//! The settings that replies depend on.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use nodens_wire::Name;
use nodens_zone::ZoneConfig;

use crate::{Hosts, Rewrites};

#[derive(Clone, Debug, Default)]
pub struct ServerConfig {
    pub rules: ZoneConfig,
    pub aliases: Arc<Rewrites>,
    pub hosts: Arc<Hosts>,
    /// Asks the cluster's DNS about names that the zone denies.
    pub fallthrough: bool,
    /// The snapshot may be far out of date, so the cluster's DNS is asked first.
    pub cut_off: bool,
    /// Walks a known pod's search list at its first question.
    pub search_shortcut: bool,
    /// What the kubelet adds to every pod's search list.
    pub node_search: Vec<Name>,
    /// Empty for everyone.
    pub allow: Vec<IpNet>,
}

impl ServerConfig {
    #[inline]
    pub(crate) fn allows(&self, client: IpAddr) -> bool {
        self.allow.is_empty() || self.allow.iter().any(|network| network.contains(&client))
    }
}
