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

/// In a pod, Cilium's gateway is the address from which the node itself asks.
pub(crate) fn gateways() -> Vec<IpAddr> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    gateways_in(&read("/proc/net/route"), &read("/proc/net/ipv6_route"))
}

fn gateways_in(v4: &str, v6: &str) -> Vec<IpAddr> {
    let column = |line: &str, n| u128::from_str_radix(line.split_whitespace().nth(n)?, 16).ok();
    let v4 = v4
        .lines()
        .filter_map(|line| u32::try_from(column(line, 2)?).ok());
    let v4 = v4.map(|it| IpAddr::from(it.to_ne_bytes()));
    let v6 = v6.lines().filter_map(|line| column(line, 4));
    let all = v4.chain(v6.map(|it| IpAddr::from(it.to_be_bytes())));
    all.filter(|it| !it.is_unspecified()).collect()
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
        Some(pods) if pods.node_addresses.contains(&client) => named(Some(NODE.to_owned())),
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

#[cfg(test)]
mod tests {
    #[test]
    fn gateways_are_read_from_the_kernels_tables() {
        let v4 = "Iface\tDestination\tGateway \tFlags\neth0\t00000000\t9A00F40A\t0003\neth0\t9A00F40A\t00000000\t0005\n";
        let zero = "0".repeat(32);
        let v6 = format!(
            "{zero} 00 {zero} 00 fd000010024400000000000000000001 00000400 eth0\n{zero} 00 {zero} 00 {zero} ffffffff lo\n"
        );
        let found = format!("{:?}", super::gateways_in(v4, &v6));
        assert_eq!(found, "[10.244.0.154, fd00:10:244::1]");
    }
}
