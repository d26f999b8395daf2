//! The addresses and rules: making, repairing and removing them.

use super::{CART, FROM_AGENT, LOCAL, Node, bare, launch};
use crate::support::{Client, Launch, Mock, assert_has, cluster_ip, eventually, nodens, run, sh};

fn state() -> String {
    sh(
        "ip -oneline address show lo; ip route show table all dev lo; ip -6 route show table all dev lo; nft --stateless list ruleset 2>/dev/null",
    )
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_firewall_that_drops_is_opened_and_teardown_leaves_all_as_it_was() {
    let node = Node::enter();
    sh("for tables in iptables-nft ip6tables-nft; do $tables -P INPUT DROP; $tables -P OUTPUT DROP; done
        for chain in INPUT OUTPUT; do
          iptables-nft -A $chain -s 127.0.0.0/8 -j ACCEPT; iptables-nft -A $chain -s 10.96.0.11 -j ACCEPT
          ip6tables-nft -A $chain -p icmpv6 -j ACCEPT
          for tables in iptables-nft ip6tables-nft; do $tables -A $chain -p udp -m multiport --ports 5300 -j ACCEPT; done
        done
        nft 'table inet host { chain in { type filter hook input priority 0; policy drop;
          ip saddr { 127.0.0.0/8, 10.96.0.11 } accept; meta l4proto icmpv6 accept; udp dport 5300 accept; udp sport 5300 accept; }; }'
        ip address add 169.254.99.1 dev lo");
    let before = state();
    let agent = launch().start();
    node.expect(FROM_AGENT);
    assert_eq!(
        LOCAL.map(|address| Client::routed(address).ask(CART)),
        [FROM_AGENT; 2]
    );
    assert_has(
        &sh("iptables-nft -S INPUT"),
        &["-d 169.254.20.10/32 -p udp -m udp --dport 53"],
    );
    assert_has(
        &sh("ip address show lo"),
        &["169.254.20.10/32", "scope host", "deprecated"],
    );
    drop(agent);

    assert_has(
        &run(nodens().arg("teardown"), ""),
        &[
            "169.254.20.10",
            "fd00:169:254:20::10",
            "table inet nodens",
            "24 rules",
        ],
    );
    assert_eq!(state(), before);
    assert_eq!(run(nodens().arg("teardown"), ""), "nothing to remove\n");
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_firewall_that_cannot_be_opened_gets_its_rule_named() {
    let _node = Node::enter();
    sh("iptables-nft -A INPUT -d 169.254.20.10 -p udp --dport 53 -j DROP");
    let agent = launch().wrapping("iptables-nft-restore", "exit 1").start();
    assert_has(
        &agent.log(),
        &["add: iptables -I INPUT -d 169.254.20.10 -p udp --dport 53"],
    );
}

/// kubernetes/dns#292, kubernetes/dns#643
#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_failing_load_is_retried_and_repairs_leave_one_copy_of_each_rule() {
    let node = Node::enter();
    sh("iptables-nft -A INPUT -p icmp -j ACCEPT");
    let locked = r#"[[ ! -e locked ]] || { echo "the lock is busy" >&2; exit 4; }; exec nft "$@""#;
    let agent = launch().file("locked", "").wrapping("nft", locked).spawn();
    eventually("it has tried twice", || {
        agent.http("/livez").0 == 200
            && agent.find_metric("nodens_nodecache_setup_errors_total") >= Some(2)
    });
    node.expect(FROM_AGENT);
    assert_eq!(
        (
            agent.http("/readyz").0,
            agent.metric("nodens_node_setup_ok")
        ),
        (503, 0)
    );
    assert_has(&agent.http("/readyz").1, &["the lock is busy"]);
    assert_eq!(agent.log().matches("the lock is busy").count(), 1);

    std::fs::remove_file(agent.dir.path().join("locked")).unwrap();
    eventually("it is ready", || agent.http("/readyz").0 == 200);
    let whole = state();
    for damage in [
        "nft flush table inet nodens",
        "nft flush chain inet nodens output",
        "nft delete table inet nodens; ip address del 169.254.20.10/32 dev lo; iptables-nft -D INPUT 1",
    ] {
        sh(damage);
        let sorted = |text: &str| {
            let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
            lines.sort();
            lines
        };
        eventually("it is repaired", || sorted(&state()) == sorted(&whole));
    }
    assert_eq!(agent.metric("nodens_node_ruleset_loads_total"), 4);

    // A start adds no second copy either.
    drop(agent);
    let whole = state();
    (0..3).for_each(|_| drop(launch().start()));
    assert_eq!(state(), whole);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn udp_makes_no_conntrack_entry_unless_asked_to() {
    for (flags, tracked) in [("", false), ("--conntrack", true)] {
        let node = Node::enter();
        let _agent = launch().flags(flags).start();
        node.expect(FROM_AGENT);
        assert_eq!(Client::routed(LOCAL[0]).ask(CART), FROM_AGENT);
        let entries = sh(
            "conntrack -L -p udp --dport 53 2>/dev/null; conntrack -L -f ipv6 -p udp --dport 53 2>/dev/null",
        );
        assert_eq!(
            [
                entries.contains("169.254.20.10"),
                entries.contains("fd00:169")
            ],
            [tracked; 2],
            "{entries}"
        );
    }
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn an_address_that_is_no_longer_wanted_is_removed_and_bad_set_ups_are_refused() {
    let _node = Node::enter();
    drop(
        launch()
            .flags("--listen 169.254.20.10 --listen 10.96.0.10")
            .start(),
    );
    assert_has(&state(), &["10.96.0.10/32"]);
    drop(launch().start());
    assert!(!state().contains("10.96.0.10"));

    assert_has(
        &launch().flags("--listen 10.96.0.11").refusal(),
        &["nodens would ask itself"],
    );
    assert_has(
        &bare().objects("").flags("--listen 127.0.0.1").refusal(),
        &["needs an address and port of its own"],
    );
    sh("ip link add kube-ipvs0 type bridge");
    assert_has(
        &launch()
            .flags("--listen 169.254.20.10 --listen 10.96.0.10")
            .refusal(),
        &["kube-proxy runs in IPVS mode"],
    );
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn on_a_wildcard_the_reply_comes_from_the_address_that_was_asked() {
    let node = Node::enter();
    let upstream = Mock::constant(1);
    let launch = Launch::on_node().objects(&cluster_ip("cart", "10.96.0.5"));
    let _agent = launch
        .upstream(upstream.address)
        .flags("--listen 0.0.0.0:1053,[::]:1053")
        .start();
    for (n, address) in [
        "10.244.0.1:1053",
        "10.96.0.11:1053",
        "[fd00:244::1]:1053",
        "[fd00:96::b]:1053",
    ]
    .into_iter()
    .enumerate()
    {
        node.pod.run(|| {
            Client::routed(address).expect(&[
                (CART, FROM_AGENT),
                (&format!("{n}.example. A"), "A 192.0.2.1"),
            ]);
        });
    }
}
