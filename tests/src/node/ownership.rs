//! What only resembles the work of nodens or of NodeLocal DNSCache is the operator's, and stays.

use std::net::UdpSocket;

use super::{FROM_AGENT, Node, launch};
use crate::support::{assert_has, nodens, run, sh};

/// `initIptables` of kubernetes/dns, for `$ip`. Without `$skip` and `$allow` it is an early release.
const NODELOCALDNS_RULES: &str = r#"
    for protocol in tcp udp; do
      $tables -t raw -I PREROUTING -p $protocol -d $ip --dport 53 -j NOTRACK "${skip[@]}"
      $tables -t raw -I OUTPUT -p $protocol -s $ip --sport 53 -j NOTRACK "${skip[@]}"
      $tables -t raw -I OUTPUT -p $protocol -d $ip --dport 53 -j NOTRACK "${skip[@]}"
      $tables -I INPUT -p $protocol -d $ip --dport 53 -j ACCEPT "${allow[@]}"
      $tables -I OUTPUT -p $protocol -s $ip --sport 53 -j ACCEPT "${allow[@]}"
    done
    $tables -t raw -I OUTPUT -p tcp -d $ip --dport 8080 -j NOTRACK "${skip[@]}"
    $tables -t raw -I OUTPUT -p tcp -s $ip --sport 8080 -j NOTRACK "${skip[@]}""#;
const COMMENTS: &str = "
    skip=(-m comment --comment 'NodeLocal DNS Cache: skip conntrack')
    allow=(-m comment --comment 'NodeLocal DNS Cache: allow DNS traffic')";

/// Each differs from a rule of nodens or of NodeLocal DNSCache in one way.
const LOOKALIKES: &str = r#"
    ours='-m comment --comment nodens:169.254.20.10:53' query='-d 169.254.20.10 -p udp --dport 53'
    for tables in iptables-nft iptables-legacy; do
      $tables -A INPUT -p tcp --dport 9253 -m comment --comment 'nodens: allow Prometheus' -j ACCEPT
      $tables -A INPUT $query -m comment --comment kube-system/nodens:169.254.20.10:53 -j ACCEPT
      $tables -A INPUT $query -j ACCEPT
      $tables -A INPUT $query $ours -j REJECT
      $tables -A INPUT $query $ours
      $tables -A INPUT $query -s 192.0.2.0/24 $ours -j ACCEPT
      $tables -A INPUT $query -i eth0 $ours -j ACCEPT
      $tables -A INPUT $query -m limit --limit 5/s $ours -j ACCEPT
      $tables -A INPUT ! $query $ours -j ACCEPT
      $tables -A INPUT $query:54 $ours -j ACCEPT
      $tables -A INPUT -d 169.254.20.10/31 -p udp --dport 53 $ours -j ACCEPT
      $tables -A INPUT -d 169.254.20.10 -p tcp --dport 53 --syn $ours -j ACCEPT
      $tables -A INPUT -i lo+ -s 169.254.20.10 -p udp --sport 53 $ours -j ACCEPT
      $tables -A OUTPUT $query $ours -j ACCEPT
      $tables -A INPUT -d 169.254.20.10 -p tcp --dport 9254 -j REJECT
      $tables -A INPUT -d 169.254.20.10 -p tcp --dport 9254 "${allow[@]}" -j ACCEPT
      $tables -A INPUT $query -m comment --comment 'NodeLocal DNS Cache: mine' -j ACCEPT
      $tables -t raw -A PREROUTING $query -j CT --zone 1
      $tables -t raw -A PREROUTING $query -s 192.0.2.7 -j NOTRACK
      $tables -t raw -A PREROUTING $query -m comment --comment mine -j NOTRACK
      $tables -t raw -A PREROUTING -d 192.0.2.7 -p udp --dport 53 -j NOTRACK
      $tables -t raw -A OUTPUT -d 169.254.20.10 -p tcp --dport 9253 -j NOTRACK
    done
    nft 'table inet host { chain in { type filter hook input priority 0
      tcp dport 9255 accept comment "kube-system/nodens:metrics"
      ip daddr 169.254.20.10 udp dport 53 counter accept comment "nodens:169.254.20.10:53"
      ip daddr 169.254.20.10 udp dport { 53, 54 } accept comment "nodens:169.254.20.10:53"
      ip daddr 169.254.20.10 udp dport 53 accept comment "nodens:169.254.25.10:53"
    }; }'
    ip link add nodelocaldns type bridge
    ip address add 169.254.99.1/24 dev lo metric 28260
    ip address add 169.254.99.2/32 dev nodelocaldns metric 28260"#;

fn state() -> String {
    sh(
        "ip -4 -oneline address; nft --stateless --handle list ruleset 2>/dev/null; iptables-legacy-save | grep '^-' || true",
    )
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn no_set_up_takeover_or_teardown_touches_a_lookalike() {
    let _node = Node::enter();
    sh(&format!("{COMMENTS}{LOOKALIKES}"));
    let before = state();
    for flags in ["--remove-nodelocaldns", "--listen 169.254.25.10", ""] {
        drop(launch().flags(flags).start());
    }
    run(nodens().arg("teardown"), "");
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn teardown_leaves_the_same_address_with_another_prefix() {
    let _node = Node::enter();
    drop(launch().start());
    sh(
        "ip address del 169.254.20.10/32 dev lo; ip address add 169.254.20.10/16 dev lo scope host
        ip address add 169.254.20.10/32 dev lo scope host metric 28260",
    );
    run(nodens().arg("teardown"), "");
    assert_eq!(
        sh("ip -oneline address show lo | grep -o '169[^ ]*'"),
        "169.254.20.10/16\n"
    );
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn another_table_of_our_name_is_reported_and_kept() {
    let _node = Node::enter();
    sh(
        "nft 'table inet nodens { chain output { type filter hook output priority 0; tcp sport 9253 accept; }; }'",
    );
    let before = state();
    let agent = launch().spawn();
    agent.await_log("a table inet nodens that nodens did not make");
    drop(agent);
    run(nodens().arg("teardown"), "");
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn outside_a_pod_a_refused_start_changes_nothing() {
    let _node = Node::enter();
    let before = state();
    for launch in [
        launch().flags("--dry-run"),
        launch().flags("--hosts-file absent"),
        launch().config("rotes: {}"),
    ] {
        let refusal = launch.refusal();
        assert_eq!(state(), before, "{refusal}");
    }
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn what_nodelocal_dnscache_left_is_removed_once_it_is_gone() {
    let node = Node::enter();
    sh(&format!(
        "skip=() allow=() tables=iptables-nft ip=169.254.20.10 {NODELOCALDNS_RULES}
         {COMMENTS}
         ip=169.254.25.10 {NODELOCALDNS_RULES}
         tables=ip6tables-nft ip=fd00::25 {NODELOCALDNS_RULES}
         ip address add 169.254.25.10 dev veth"
    ));
    let left = || sh("(iptables-nft-save; ip6tables-nft-save) | grep '^-A' | grep -v nodens:");
    drop(launch().start());
    assert_eq!(left().lines().count(), 36);

    let cache = UdpSocket::bind("169.254.25.10:53").unwrap();
    let agent = launch().flags("--remove-nodelocaldns").start();
    assert_eq!(left().lines().count(), 36);
    drop(cache);
    agent.await_log("removed what NodeLocal DNSCache left behind");
    // The accept rules without a comment could be the operator's.
    let left = left();
    assert_eq!(
        (left.lines().count(), left.matches("-j ACCEPT").count()),
        (4, 4)
    );
    assert_has(&left, &["169.254.20.10"]);
    node.expect(FROM_AGENT);
}
