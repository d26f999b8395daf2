//! Failing open with each set of features that a kernel may have, behind kube-proxy's rules.
//!
//! ```text
//! pod --veth-- node --veth-- DNS pod 10.244.1.2, behind the Services 10.96.0.10 and 10.96.0.12
//! ```

use std::net::SocketAddr;
use std::time::Duration;

use hickory_proto::op::Message;
use nix::sys::signal::Signal;
use socket2::{Domain, Socket, Type};

use super::{CART, FROM_AGENT, FROM_BACKUP, LOCAL, Node, await_ipv6, bare};
use crate::support::{
    Agent, Client, Launch, Load, Namespace, Tcp, assert_has, cluster_ip, eventually, nodens, query,
    run, sh, summary,
};

pub(super) const TAKEN: [&str; 2] = ["10.96.0.10:53", "[fd00:96::a]:53"];
const ALL: [&str; 4] = [LOCAL[0], LOCAL[1], TAKEN[0], TAKEN[1]];
const NO_SOCKET_MATCH: &str = "socket wildcard";
const NO_TAG: &str = "meta priority";

pub(super) struct Cluster {
    pub node: Node,
    _dns: Agent,
}

impl Cluster {
    pub(super) fn enter() -> Self {
        let node = Node::enter();
        let dns_pod = Namespace::new();
        sh(&format!(
            "sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
             ip link add dns up type veth peer eth0 netns {}
             ip address add 10.244.1.1/24 dev dns; ip address add fd00:244:1::1/64 dev dns",
            dns_pod.path()
        ));
        let dns = dns_pod.run(|| {
            sh(
                "sysctl -qw net.ipv6.conf.eth0.accept_dad=0; ip link set eth0 up
                ip address add 10.244.1.2/24 dev eth0; ip address add fd00:244:1::2/64 dev eth0
                ip route add default via 10.244.1.1; ip route add default via fd00:244:1::1",
            );
            await_ipv6();
            // Any real server will do. A mock could not keep up with the loads.
            let api_server = cluster_ip("kubernetes", "10.96.0.1").replace("shop", "default");
            Launch::on_node()
                .objects(&cluster_ip("cart", "10.96.0.53"))
                .file("api.yaml", api_server)
                .flags("--from api.yaml --listen 10.244.1.2,fd00:244:1::2")
                .start()
        });
        await_ipv6();
        sh("ip route add default via 10.244.1.2; ip route add default via fd00:244:1::2
            nft 'table inet proxy {
              chain services {
                ip daddr { 10.96.0.10, 10.96.0.12 } meta l4proto { tcp, udp } dnat ip to 10.244.1.2:53
                ip6 daddr { fd00:96::a, fd00:96::c } meta l4proto { tcp, udp } dnat ip6 to [fd00:244:1::2]:53
              }
              chain pods { type nat hook prerouting priority -100; jump services; }
              chain host { type nat hook output priority -100; jump services; }
            }'");
        Self { node, _dns: dns }
    }

    /// Asserts what a pod and the node itself hear at every address.
    #[track_caller]
    pub(super) fn expect(&self, want: &str) {
        assert_eq!(self.node.pod.run(|| ALL.map(heard)), [[want; 2]; 4]);
        assert_eq!(LOCAL.map(heard), [[want; 2]; 2]);
        // The node's own connections to a cluster IP are always kube-proxy's.
        assert_eq!(TAKEN.map(heard), [[want, FROM_BACKUP]; 2]);
    }

    /// From a pod and from the node, to every address.
    fn loads(&self) -> [[Load; 4]; 2] {
        let load = |to| Load::accepting(Client::routed(to), CART, &[FROM_AGENT, FROM_BACKUP]);
        [self.node.pod.run(|| ALL.map(load)), ALL.map(load)]
    }
}

/// Over UDP and over TCP.
pub(super) fn heard(address: &str) -> [String; 2] {
    let client = Client::routed(address);
    [client.ask(CART), summary(&client.tcp(&query(CART)))]
}

pub(super) fn ask_on(connection: &mut Tcp) -> String {
    connection.send(&query(CART).to_vec().unwrap()).unwrap();
    summary(&Message::from_vec(&connection.receive().unwrap()).unwrap())
}

fn lost(loads: [[Load; 4]; 2]) -> Vec<usize> {
    loads.into_iter().flatten().map(Load::lost).collect()
}

pub(super) fn launch() -> Launch {
    bare()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .flags("--cluster-dns 10.96.0.12 --cluster-dns fd00:96::c")
        .flag("--listen", ALL.join(","))
}

/// With an nft that quotes the first rule with one of these features, as when the kernel refuses it.
fn lacking(features: &[&str]) -> Launch {
    launch().wrapping("nft", &refusing(features))
}

fn refusing(features: &[&str]) -> String {
    format!(
        r#"rules=$(cat); if grep -m1 -oE '{}' <<<"$rules" >&2; then exit 1; fi; exec nft "$@" <<<"$rules""#,
        features.join("|")
    )
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn without_the_socket_match_every_client_fails_open_once_the_last_agent_is_gone() {
    let cluster = Cluster::enter();
    let first = lacking(&[NO_SOCKET_MATCH]).start();
    cluster.expect(FROM_AGENT);
    let second = lacking(&[NO_SOCKET_MATCH]).start();
    for (mut agent, then) in [(first, FROM_AGENT), (second, FROM_BACKUP)] {
        agent.signal(Signal::SIGKILL);
        agent.wait();
        cluster.expect(then);
    }
    assert_eq!(
        sh("nft list tables"),
        "table inet proxy\ntable inet nodens\n"
    );
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn with_the_socket_match_alone_pods_fail_open() {
    let cluster = Cluster::enter();
    let agent = lacking(&[NO_TAG]).start();
    cluster.expect(FROM_AGENT);
    drop(agent);
    let pods = cluster.node.pod.run(|| ALL.map(heard));
    assert_eq!(pods, [[FROM_BACKUP; 2]; 4]);
    // The node's own clients lose one query, which is how the kernel learns.
    let _ = Client::routed(LOCAL[0]).raw(&query(CART).to_vec().unwrap());
    assert_eq!(heard(LOCAL[0]), [FROM_BACKUP; 2]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn where_nothing_can_fail_open_the_cluster_ip_stays_with_kube_proxy() {
    let cluster = Cluster::enter();
    let agent = lacking(&[NO_TAG, NO_SOCKET_MATCH]).start();
    assert_has(
        &agent.log(),
        &["no fail-open for ipv4: nftables has no socket match"],
    );
    assert_eq!(agent.metric("nodens_node_fail_open"), 0);
    cluster.node.expect(FROM_AGENT);
    assert!(!sh("ip address show lo").contains("10.96.0.10"));
    assert_eq!(TAKEN.map(heard), [[FROM_BACKUP; 2]; 2]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_cluster_ip_is_not_taken_without_its_rules() {
    let _cluster = Cluster::enter();
    let agent = launch().wrapping("nft", "exit 1").spawn();
    agent.await_log("serving DNS");
    assert!(!sh("ip address show lo").contains("10.96.0.10"));
    assert_eq!(TAKEN.map(heard), [[FROM_BACKUP; 2]; 2]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_cluster_ip_is_given_back_when_its_rules_are_lost_for_good() {
    let _cluster = Cluster::enter();
    let breaking = r#"[[ ! -e broken ]] && exec nft "$@""#;
    let agent = launch().wrapping("nft", breaking).start();
    std::fs::write(agent.dir.path().join("broken"), "").unwrap();
    sh("nft delete table inet nodens");
    eventually("it is gone", || {
        !sh("ip address show lo").contains("10.96.0.10")
    });
    assert_eq!(TAKEN.map(heard), [[FROM_BACKUP; 2]; 2]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn without_the_socket_match_an_agent_that_waits_leaves_another_server_its_queries() {
    let cluster = Cluster::enter();
    sh("ip address add 169.254.20.10 dev lo");
    let _node_cache = Launch::on_node()
        .objects(&cluster_ip("cart", "10.96.0.77"))
        .flags("--listen 169.254.20.10:53")
        .spawn();
    eventually("it listens", || sh("ss -Huln").contains("169.254.20.10:53"));
    let waiting = bare().without_api().flags("--cluster-dns 10.96.0.12");
    let waiting = waiting
        .wrapping("nft", &refusing(&[NO_SOCKET_MATCH]))
        .spawn();
    waiting.await_log("another server keeps the queries");
    assert_eq!(
        cluster.node.pod.run(|| heard(LOCAL[0])),
        ["A 10.96.0.77"; 2]
    );
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn tcp_fails_open_when_the_list_of_diverted_connections_is_full() {
    let cluster = Cluster::enter();
    drop(launch().start());
    let clients = |ip| {
        (1..=u16::MAX)
            .map(|port| format!("{ip} . {port}"))
            .collect::<Vec<_>>()
            .join(",")
    };
    let fill = format!(
        "add element inet nodens diverted4 {{ {} }}\nadd element inet nodens diverted6 {{ {} }}\n",
        clients("10.244.0.9"),
        clients("fd00:244::9")
    );
    run(
        std::process::Command::new("nft").args(["-f", "/dev/stdin"]),
        &fill,
    );
    cluster.expect(FROM_BACKUP);
    let _agent = launch().start();
    cluster.expect(FROM_AGENT);
    // So this agent's connections would stay with it while it stops.
    assert!(!sh("nft list set inet nodens overflowed4").contains("elements"));
}

/// With the rule that kube-proxy's nftables mode has for a Service with no ready pod.
#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_taken_cluster_ip_answers_without_dns_pods_and_connections_stay_where_they_began() {
    let cluster = Cluster::enter();
    let pod = &cluster.node.pod;
    let connect = || pod.run(|| TAKEN.map(|address| Client::routed(address).connect().unwrap()));
    drop(launch().start());
    let mut earlier = connect();
    let agent = launch().start();
    assert_eq!(earlier.each_mut().map(ask_on), [FROM_BACKUP; 2]);

    sh(
        "nft 'table inet proxy { chain input { type filter hook input priority -110
          ct state new ip daddr 10.96.0.10 th dport 53 reject
          ct state new ip6 daddr fd00:96::a th dport 53 reject; }; }'",
    );
    assert_eq!(pod.run(|| TAKEN.map(heard)), [[FROM_AGENT; 2]; 2]);

    // The port of a connection to the agent is used again once the agent has gone.
    let from_one_port = || {
        pod.run(|| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket.set_linger(Some(Duration::ZERO)).unwrap();
            socket
                .bind(&SocketAddr::from(([0; 4], 1053)).into())
                .unwrap();
            socket
                .connect(&Client::routed(TAKEN[0]).address.into())
                .unwrap();
            ask_on(&mut Tcp(socket.into()))
        })
    };
    assert_eq!(from_one_port(), FROM_AGENT);
    drop(agent);
    assert_eq!(from_one_port(), FROM_BACKUP);
}

/// The steering outlives an agent: a listener that takes the stopped one's place must get nothing.
#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_rollback_steers_handshakes_for_a_cluster_ip_to_the_agent_that_stays() {
    let cluster = Cluster::enter();
    let _old = launch().start();
    let mut new = launch().start();
    new.signal(Signal::SIGTERM);
    new.wait();
    let third = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    third.set_reuse_address(true).unwrap();
    third.set_reuse_port(true).unwrap();
    let address: SocketAddr = TAKEN[0].parse().unwrap();
    third.bind(&address.into()).unwrap();
    third.listen(1).unwrap();
    for _ in 0..10 {
        assert_eq!(cluster.node.pod.run(|| heard(TAKEN[0])), [FROM_AGENT; 2]);
    }
}

#[test]
#[ignore = "needs root and a quiet machine; scripts/node-losses runs it"]
fn measured_ten_kills_lose_at_most_50_at_each_address() {
    let cluster = Cluster::enter();
    drop(launch().start());
    let load = |to| Load::accepting(Client::routed(to), CART, &[FROM_AGENT, FROM_BACKUP]);
    let lost_in_ten_kills = |loads: [Load; 4]| {
        for _ in 0..10 {
            let mut agent = launch().start();
            loads[0].run_for(200);
            agent.signal(Signal::SIGKILL);
            agent.wait();
            loads[0].run_for(200);
        }
        loads.map(Load::lost)
    };
    let lost = [
        lost_in_ten_kills(cluster.node.pod.run(|| ALL.map(load))),
        lost_in_ten_kills(ALL.map(load)),
    ];
    assert!(lost.iter().flatten().all(|&lost| lost <= 50), "{lost:?}");
}

#[test]
#[ignore = "needs root and a quiet machine; scripts/node-losses runs it"]
fn measured_an_upgrade_and_a_rollback_lose_nothing() {
    let released = std::env::var("NODENS_RELEASED").expect("the path of a released binary");
    let cluster = Cluster::enter();
    let state = || sh("ip -oneline address show lo; nft list ruleset");
    let before = state();
    let mut serving = launch().running(&released).start();
    let loads = cluster.loads();
    for next in [launch(), launch().running(&released), launch()] {
        let connect = |address| Client::routed(address).connect().unwrap();
        let mut open = cluster.node.pod.run(|| ALL.map(connect));
        let next = next.start();
        // Long enough for each to look at the other's rules twice.
        for _ in 0..8 {
            assert_eq!(open.each_mut().map(ask_on), [FROM_AGENT; 4]);
            loads[0][0].run_for(1000);
        }
        drop(open);
        serving.signal(Signal::SIGTERM);
        assert!(serving.wait().success());
        serving = next;
        cluster.expect(FROM_AGENT);
    }
    assert_eq!(lost(loads), [0; 8]);
    drop(serving);
    sh(&format!("'{released}' teardown"));
    assert_eq!(state(), before);
    drop(launch().running(&released).start());
    run(nodens().arg("teardown"), "");
    assert_eq!(state(), before);
}
