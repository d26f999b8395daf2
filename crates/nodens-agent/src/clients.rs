//! From a client's address to its pod.

use std::net::IpAddr;
use std::time::Instant;

use nix::sys::socket::SockaddrStorage;
use nodens_control::query_line::NODE;
use nodens_server::Clients;
use nodens_zone::Zone;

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

#[derive(Default)]
pub(crate) struct Sender {
    /// `namespace/name`, or [`NODE`].
    pub pod: Option<String>,
    /// Such as `shop/deployment/web`. Only the watch of Pods gives it.
    pub workload: Option<String>,
}

/// Who had this address at that time. While this node's Pods are watched, they alone are believed,
/// since a slice can still hold an address that has changed hands.
pub(crate) fn sender(client: IpAddr, at: Instant, clients: &Clients, zone: &Zone) -> Sender {
    let named = |pod| Sender {
        pod,
        workload: None,
    };
    match &*clients.pods.load() {
        _ if clients.node_addresses.load().contains(&client) => named(Some(NODE.to_owned())),
        Some(pods) if !pods.is_stale => {
            pods.owner(client, at)
                .map_or_else(Sender::default, |pod| Sender {
                    pod: Some(pod.id.to_string()),
                    workload: Some(format!("{}/{}", pod.id.namespace(), pod.workload)),
                })
        }
        _ => named((zone.pod_at(client)).map(|(namespace, name)| format!("{namespace}/{name}"))),
    }
}
