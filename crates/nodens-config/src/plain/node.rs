//! What `--node-setup` makes of the node.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub const LOCAL_V4: Ipv4Addr = Ipv4Addr::new(169, 254, 20, 10);
pub const LOCAL_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0x169, 0x254, 0x20, 0, 0, 0, 0x10);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeConfig {
    pub listen: Vec<SocketAddr>,
    /// The first of each family is where queries fail open to.
    pub cluster_dns: Vec<IpAddr>,
    /// Leaves UDP to conntrack, for network plugins that need it.
    pub track_udp: bool,
    pub cluster_domain: String,
    /// The Service whose cluster IPs should be among the listen addresses.
    pub take_service: Option<String>,
    pub remove_nodelocaldns: bool,
}

impl NodeConfig {
    /// The one address of its family whose queries are diverted: a reply does not show which of
    /// several it should seem to come from.
    pub fn local(&self, ipv4: bool) -> Option<SocketAddr> {
        let family = self
            .listen
            .iter()
            .copied()
            .filter(|address| address.is_ipv4() == ipv4);
        family
            .clone()
            .find(|address| is_node_local(address.ip()))
            .or_else(|| family.clone().next())
    }

    /// The others. They are cluster IPs, where kube-proxy's own rules are the fallback.
    pub fn shared(&self) -> impl Iterator<Item = SocketAddr> {
        self.listen
            .iter()
            .copied()
            .filter(|&address| Some(address) != self.local(address.is_ipv4()))
    }

    pub fn backup(&self, ipv4: bool) -> Option<IpAddr> {
        self.cluster_dns
            .iter()
            .copied()
            .find(|address| address.is_ipv4() == ipv4)
    }
}

pub fn is_node_local(address: IpAddr) -> bool {
    address == LOCAL_V6 || matches!(address, IpAddr::V4(address) if address.is_link_local())
}
