//! Other machines: what they may ask, and what may reach them.

use std::net::TcpStream;
use std::time::Duration;

use super::kernels::{self, Cluster, TAKEN, heard};
use super::{CART, FROM_AGENT, FROM_BACKUP, LOCAL, Node, await_ipv6, bare};
use crate::support::{
    Client, Mock, Namespace, address_record, answer, cluster_ip, eventually, query, sh,
};

/// A machine at `10.{n}.0.2` and `fd00:{n}::2`, behind the node's link `link{n}`. It sends all to the node.
fn attach(n: u8) -> Namespace {
    let machine = Namespace::new();
    sh(&format!(
        "ip link add link{n} up address 02:00:00:00:00:0{n} type veth peer eth0 netns {}
         ip address add 10.{n}.0.1/24 dev link{n}; ip address add fd00:{n}::1/64 dev link{n}",
        machine.path()
    ));
    machine.run(|| {
        sh(&format!(
            "sysctl -qw net.ipv6.conf.eth0.accept_dad=0; ip link set eth0 up
             ip address add 10.{n}.0.2/24 dev eth0; ip address add fd00:{n}::2/64 dev eth0
             ip route add default via 10.{n}.0.1; ip route add default via fd00:{n}::1"
        ));
        await_ipv6();
    });
    await_ipv6();
    machine
}

/// Whether neither UDP nor TCP gets a reply.
fn is_silent(address: &str) -> bool {
    let client = Client::routed(address);
    let socket = client.socket();
    let _ = socket.send(&query(CART).to_vec().unwrap());
    let connection = TcpStream::connect_timeout(&client.address, Duration::from_millis(200));
    socket.set_nonblocking(true).unwrap();
    connection.is_err() && socket.recv(&mut [0; 512]).is_err()
}

#[track_caller]
fn expect_as_without_nodens(machine: &Namespace) {
    assert_eq!(machine.run(|| TAKEN.map(heard)), [[FROM_BACKUP; 2]; 2]);
    assert_eq!(machine.run(|| LOCAL.map(is_silent)), [true; 2]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn only_the_node_and_its_pods_may_ask_whether_the_agent_lives_or_not() {
    let cluster = Cluster::enter();
    let neighbours = [attach(1), attach(2)];
    // The second uplink has a routing table of its own, as a second card on EC2 has.
    sh("ip -6 route add default via fd00:1::2 metric 2000
        ip route add default via 10.2.0.2 table 2; ip rule add from 10.2.0.1 table 2");
    let bridged_pod = attach(3);
    sh(
        "ip link add cni0 up type bridge; ip address flush link3; ip link set link3 master cni0
        ip address add 10.3.0.1/24 dev cni0; ip address add fd00:3::1/64 dev cni0
        ip route add default via 10.3.0.9 metric 3000",
    );
    await_ipv6();

    let agent = kernels::launch().start();
    cluster.expect(FROM_AGENT);
    assert_eq!(bridged_pod.run(|| LOCAL.map(heard)), [[FROM_AGENT; 2]; 2]);
    neighbours.iter().for_each(expect_as_without_nodens);

    // A cluster IP is on `lo`, so what kube-proxy leaves alone would come to the agent.
    sh("nft insert rule inet proxy services iifname link1 accept");
    assert_eq!(neighbours[0].run(|| TAKEN.map(is_silent)), [true; 2]);

    drop(agent);
    expect_as_without_nodens(&neighbours[1]);
    assert_eq!(attach(4).run(|| LOCAL.map(heard)), [[FROM_BACKUP; 2]; 2]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn allow_admits_other_machines_from_its_reload_on() {
    let _cluster = Cluster::enter();
    let neighbour = attach(1);
    sh("ip route add default via 10.1.0.2 metric 2000");
    let agent = kernels::launch().config("ttl: 5").start();
    expect_as_without_nodens(&neighbour);

    agent.rewrite(
        "nodens.yaml",
        "allow: [10.1.0.0/16, 10.1.0.2, 'fd00:1::/64']",
    );
    eventually("it is admitted", || !neighbour.run(|| is_silent(LOCAL[0])));
    for addresses in [LOCAL, TAKEN] {
        assert_eq!(neighbour.run(|| addresses.map(heard)), [[FROM_AGENT; 2]; 2]);
    }
    drop(agent);
    assert_eq!(neighbour.run(|| LOCAL.map(heard)), [[FROM_BACKUP; 2]; 2]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_new_tunnel_is_shut_out_and_the_new_rules_cut_no_connection() {
    let cluster = Cluster::enter();
    let remote_pod = attach(1);
    drop(kernels::launch().start());
    let mut diverted = cluster
        .node
        .pod
        .run(|| Client::routed(LOCAL[0]).connect().unwrap());
    let _agent = kernels::launch().start();
    let tunnel = |here: u8, there: u8| {
        sh(&format!(
            "ip link add overlay up type vxlan id 1 dstport 4789 remote 10.1.0.{there}
             ip address add 10.9.0.{here}/24 dev overlay"
        ))
    };
    tunnel(1, 2);
    remote_pod.run(|| {
        tunnel(2, 1);
        sh("ip route replace default via 10.9.0.1");
    });
    eventually("the tunnel is shut out", || {
        kernels::ask_on(&mut diverted) == FROM_BACKUP && remote_pod.run(|| is_silent(LOCAL[0]))
    });
    assert_eq!(remote_pod.run(|| heard(TAKEN[0])), [FROM_BACKUP; 2]);
    assert_eq!(kernels::ask_on(&mut diverted), FROM_BACKUP);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn without_kube_proxy_no_diverted_query_leaves_by_the_default_route() {
    let node = Node::enter();
    let router = attach(1);
    sh(
        "sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
        ip route add default via 10.1.0.2; ip route add default via fd00:1::2",
    );
    let beyond = router.run(|| {
        sh("ip address add 10.96.0.12 dev eth0; ip address add fd00:96::c dev eth0");
        await_ipv6();
        ["10.96.0.12:5300", "[fd00:96::c]:5300"].map(|address| {
            Mock::raw_at(address.parse().unwrap(), |request| {
                let reply = answer(request, [address_record(request, 5, [10, 96, 0, 53])]);
                vec![reply.to_vec().unwrap()]
            })
        })
    });
    let launch = || {
        bare()
            .objects(&cluster_ip("cart", "10.96.0.5"))
            .flags("--cluster-dns 10.96.0.12 --cluster-dns fd00:96::c")
    };
    let agent = launch().spawn();
    agent.await_log("synced");
    agent.await_log("no fail-open for ipv6: a diverted query");
    drop(agent);
    assert_eq!(node.pod.run(|| LOCAL.map(is_silent)), [true; 2]);
    assert_eq!(LOCAL.map(is_silent), [true; 2]);
    assert_eq!(beyond.each_ref().map(|mock| mock.requests().len()), [0; 2]);

    // A route for the Services says that the network translates them.
    sh("ip route add 10.96.0.0/12 via 10.1.0.2; ip route add fd00:96::/108 via fd00:1::2");
    drop(launch().start());
    node.expect(FROM_BACKUP);
}
