//! What `--node-setup` makes of the node.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

/// A node treats a pod's query that was sent with this TTL as if no agent listened, so that a test can
/// take that way. No system sends with it by itself.
pub const FAIL_OPEN_TTL: u32 = 205;
pub const LOCAL_V4: Ipv4Addr = Ipv4Addr::new(169, 254, 20, 10);
pub const LOCAL_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0x169, 0x254, 0x20, 0, 0, 0, 0x10);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeConfig {
    pub listen: Vec<SocketAddr>,
    /// The first of each family is where queries fail open to.
    pub cluster_dns: Vec<IpAddr>,
    /// Leaves UDP to conntrack, for network plugins that need it.
    pub track_udp: bool,
    /// The networks from which other machines may ask. They cover the setting `allow`.
    pub allow: Vec<IpNet>,
    pub cluster_domain: String,
    /// The Service whose cluster IPs should be among the listen addresses.
    pub take_service: Option<String>,
    pub remove_nodelocaldns: bool,
}

impl NodeConfig {
    /// So many fit in one request to the supervisor.
    pub const MAX_NETWORKS: usize = 256;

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

/// At most [`NodeConfig::MAX_NETWORKS`] that include all of `networks`. If there are more, the
/// smallest are widened.
pub(crate) fn cover(mut networks: Vec<IpNet>) -> Vec<IpNet> {
    let host_bits = |network: &IpNet| network.max_prefix_len() - network.prefix_len();
    loop {
        networks = IpNet::aggregate(&networks);
        if networks.len() <= NodeConfig::MAX_NETWORKS {
            return networks;
        }
        let widenable = networks.iter().filter(|network| network.prefix_len() > 0);
        let smallest = widenable.map(host_bits).min();
        for network in &mut networks {
            if Some(host_bits(network)) == smallest {
                *network = network.supernet().unwrap_or(*network);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_covered_by_a_short_one() {
        let hosts = (0..10_000).map(|n| IpAddr::from(Ipv4Addr::from_bits(0x0a00_0000 + 4 * n)));
        let hosts: Vec<_> = hosts.map(IpNet::from).collect();
        assert_eq!(cover(hosts[..256].to_vec()), hosts[..256]);
        let short = cover(hosts.clone());
        assert!(short.len() <= NodeConfig::MAX_NETWORKS);
        assert!(
            hosts
                .iter()
                .all(|host| short.iter().any(|wide| wide.contains(host)))
        );
        assert!(short.iter().all(|wide| wide.prefix_len() > 16));
    }
}
