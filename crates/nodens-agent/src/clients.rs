//! From a client's address to its pod.

use std::net::IpAddr;

use nix::sys::socket::SockaddrStorage;
use nodens_control::query_line::NODE;
use nodens_zone::{Pods, Zone};

/// It needs netlink, which a sandboxed server does not have.
pub(crate) fn node_addresses() -> Vec<IpAddr> {
    let ip = |address: SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    interfaces
        .filter_map(|interface| ip(interface.address?))
        .collect()
}

/// `namespace/name`, or [`NODE`]. `pods` is the watch of this node's Pods, if it runs. Then it
/// alone is believed, since a slice can still hold an address that has changed hands.
pub(crate) fn name(
    client: IpAddr,
    node: &[IpAddr],
    zone: &Zone,
    pods: Option<&Pods>,
) -> Option<String> {
    match pods {
        _ if node.contains(&client) => Some(NODE.to_owned()),
        Some(pods) => pods.at(client).map(|pod| pod.id.to_string()),
        None => zone
            .pod_at(client)
            .map(|(namespace, name)| format!("{namespace}/{name}")),
    }
}
