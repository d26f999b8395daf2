//! `--node-setup`, in network namespaces made for each test. These need root.
//!
//! ```text
//! pod 10.244.0.2 --veth-- node: the agent on 169.254.20.10, the cluster's DNS on 10.96.0.11
//! ```

mod fail_open;
mod host_tools;
mod kernels;
mod outside;
mod ownership;
mod proof;
mod setup;
mod slow_link;
mod starting;

use crate::support::{
    Client, Launch, Mock, Namespace, address_record, answer, cluster_ip, eventually, query, sh,
    summary,
};

const CART: &str = "cart.shop.svc A";
const FROM_AGENT: &str = "A 10.96.0.5";
const FROM_BACKUP: &str = "A 10.96.0.53";
const LOCAL: [&str; 2] = ["169.254.20.10:53", "[fd00:169:254:20::10]:53"];

struct Node {
    pod: Namespace,
}

impl Node {
    /// The calling thread is on the node from here on.
    fn enter() -> Self {
        let pod = Namespace::new();
        Namespace::new().enter();
        sh(&format!(
            "sysctl -qw net.ipv6.conf.default.accept_dad=0
             ip link add veth up type veth peer eth0 netns {}
             for address in 10.244.0.1/24 fd00:244::1/64 10.96.0.11 fd00:96::b; do ip address add $address dev veth; done",
            pod.path()
        ));
        pod.run(|| {
            sh(
                "sysctl -qw net.ipv6.conf.eth0.accept_dad=0; ip link set eth0 up
                ip address add 10.244.0.2/24 dev eth0; ip address add fd00:244::2/64 dev eth0
                ip route add default via 10.244.0.1; ip route add default via fd00:244::1",
            );
            await_ipv6();
        });
        await_ipv6();
        for address in [
            "10.96.0.11:53",
            "10.96.0.11:5300",
            "[fd00:96::b]:53",
            "[fd00:96::b]:5300",
        ] {
            Mock::raw_at(address.parse().unwrap(), |request| {
                vec![
                    answer(request, [address_record(request, 5, [10, 96, 0, 53])])
                        .to_vec()
                        .unwrap(),
                ]
            });
        }
        Self { pod }
    }

    /// Asserts what a pod hears, over UDP and TCP in both families.
    #[track_caller]
    fn expect(&self, want: &str) {
        let heard = self.pod.run(|| {
            LOCAL.map(|address| {
                [
                    Client::routed(address).ask(CART),
                    summary(&Client::routed(address).tcp(&query(CART))),
                ]
            })
        });
        assert_eq!(heard, [[want; 2]; 2]);
    }
}

/// Even without duplicate address detection, a new IPv6 address is tentative until a worker of the
/// kernel has run. Until then it cannot be bound, and has no local route.
fn await_ipv6() {
    eventually("each IPv6 address is usable", || {
        let count = |command| sh(command).lines().count();
        !sh("ip -oneline link show up").contains("NO-CARRIER")
            && count("ip -6 -oneline address") == count("ip -6 route show table local type local")
    });
}

/// As the kubelet starts it.
fn in_a_pod(launch: Launch) -> Launch {
    launch.env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
}

/// With the default listen addresses.
fn bare() -> Launch {
    Launch::on_node().flags("--node-setup")
}

fn launch() -> Launch {
    bare()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .flags("--cluster-dns 10.96.0.11 --cluster-dns fd00:96::b")
}
