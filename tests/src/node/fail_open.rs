//! An agent that is dead, hung or not yet fit to serve.

use hickory_proto::op::{Message, ResponseCode};
use nix::sys::signal::{Signal, kill};

use super::{CART, FROM_AGENT, FROM_BACKUP, LOCAL, Node, bare, launch};
use crate::support::{
    Client, Load, Mock, assert_has, cluster_ip, deny, eventually, query, sh, summary,
};

/// kubernetes/dns#438
#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_killed_agent_fails_open_on_udp_and_tcp_in_both_families() {
    let node = Node::enter();
    let mut agent = launch().start();
    node.expect(FROM_AGENT);
    assert_eq!(agent.metric("nodens_node_fail_open"), 2);

    let load = node
        .pod
        .run(|| Load::accepting(Client::routed(LOCAL[0]), CART, &[FROM_AGENT, FROM_BACKUP]));
    agent.signal(Signal::SIGKILL);
    agent.wait();
    // The queries in its sockets die with it. How many those are is for `scripts/node-losses` to measure.
    let gone = load.position();
    node.expect(FROM_BACKUP);
    let lost = load.lost_queries();
    assert!(lost.iter().all(|&query| query < gone), "{gone}: {lost:?}");

    // The node's own clients fail open too.
    for address in LOCAL {
        assert_eq!(
            [
                Client::routed(address).ask(CART),
                summary(&Client::routed(address).tcp(&query(CART)))
            ],
            [FROM_BACKUP; 2]
        );
    }

    let mut connection = node.pod.run(|| Client::routed(LOCAL[0]).connect().unwrap());
    let _agent = launch().start();
    node.expect(FROM_AGENT);
    assert_eq!(Client::routed(LOCAL[0]).ask(CART), FROM_AGENT);
    connection.send(&query(CART).to_vec().unwrap()).unwrap();
    assert_eq!(
        summary(&Message::from_vec(&connection.receive().unwrap()).unwrap()),
        FROM_BACKUP
    );
}

/// kubernetes/dns#732
#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_handover_keeps_the_addresses_and_rules() {
    let node = Node::enter();
    let mut old = launch().start();
    let rules = sh("nft --handle list table inet nodens");
    let loads = node
        .pod
        .run(|| LOCAL.map(|address| Load::start(Client::routed(address), CART, FROM_AGENT)));
    let new = launch().start();
    old.signal(Signal::SIGTERM);
    assert!(old.wait().success());
    assert_eq!(loads.map(Load::lost), [0, 0]);
    node.expect(FROM_AGENT);
    assert_eq!(
        (
            sh("nft --handle list table inet nodens"),
            new.command("probe ready").0
        ),
        (rules, 0)
    );
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_new_server_takes_over_with_no_gap_and_the_third_death_fails_open() {
    let node = Node::enter();
    let mut agent = launch().start();
    for _ in 0..3 {
        // The cluster's DNS would give another answer.
        node.expect(FROM_AGENT);
        let server = agent.server();
        kill(server, Signal::SIGKILL).unwrap();
        eventually("the server has ended", || kill(server, None).is_err());
    }
    assert_eq!(agent.wait().code(), Some(1));
    node.expect(FROM_BACKUP);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn an_agent_that_starts_without_the_api_serves_its_hosts_and_passes_cluster_names_on() {
    let node = Node::enter();
    let agent = bare()
        .without_api()
        .config("hosts: {printer.lan: 192.0.2.9}")
        .flags("--cluster-dns 10.96.0.11 --cluster-dns fd00:96::b")
        .spawn();
    agent.await_log("serving DNS");
    agent.expect(&[("printer.lan. A", "A 192.0.2.9")]);
    node.expect(FROM_BACKUP);
    assert_eq!(agent.http("/readyz").0, 503);
    drop(agent);

    // So does one that waits for its turn. Knowing only one family yet, it must not take the other's rules away.
    let agent = bare()
        .without_api()
        .flags("--cluster-dns 10.96.0.11 --list-spread 50years")
        .spawn();
    agent.await_log("serving DNS");
    node.expect(FROM_BACKUP);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_wrong_cluster_domain_keeps_the_agent_unready_and_out_of_the_way() {
    let node = Node::enter();
    let _old = launch().start();
    let cluster_dns = Mock::new(|request| Some(deny(request, ResponseCode::NXDomain)));
    let new = bare()
        .objects("")
        .flags("--cluster-domain wrong.example")
        .flag("--cluster-dns", cluster_dns.address.to_string())
        .spawn();
    new.await_log("synced");
    let (status, why) = new.command("probe ready");
    assert_eq!(status, 1);
    assert_has(
        &why,
        &[
            "does not know kubernetes.default.svc.wrong.example.",
            "not listening",
        ],
    );
    (0..10).for_each(|_| node.expect(FROM_AGENT));
    assert_eq!(new.log().matches("loaded the nftables table").count(), 0);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn where_fail_open_cannot_work_the_agent_says_so_and_serves() {
    let node = Node::enter();
    let both = "--listen 169.254.20.10 --listen fd00:169:254:20::10";
    let objects = cluster_ip("cart", "10.96.0.5");
    let agent = bare()
        .objects(&objects)
        .flags(both)
        .flags("--cluster-dns 10.96.0.11")
        .start();
    assert_has(
        &agent.log(),
        &["no fail-open for ipv6: there is no --cluster-dns address in that family"],
    );
    assert_eq!(
        ["ipv4", "ipv6"]
            .map(|family| agent.metric(&format!("nodens_node_fail_open family=\"{family}\""))),
        [1, 0]
    );
    node.expect(FROM_AGENT);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn leftover_notrack_rules_are_reported() {
    let _node = Node::enter();
    sh("iptables-nft -t raw -A PREROUTING -d 10.96.0.10 -p udp --dport 53 -j NOTRACK");
    let agent = launch()
        .flags("--listen 169.254.20.10 --listen 10.96.0.10")
        .start();
    assert_has(
        &agent.log(),
        &[
            "has NOTRACK rules for 10.96.0.10:53",
            "no fail-open for ipv4",
        ],
    );
    assert_eq!(
        (
            agent.metric("nodens_node_leftover_notrack"),
            agent.metric("nodens_node_fail_open")
        ),
        (1, 0)
    );
    sh("iptables-nft -t raw -F");
    eventually("it has noticed", || {
        agent.metric("nodens_node_fail_open") == 1
    });
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_pod_can_try_the_way_to_the_clusters_dns_while_the_agent_runs() {
    let node = Node::enter();
    let _agent = launch().start();
    let test = || {
        let mut test = crate::support::nodens();
        let done = node
            .pod
            .run(|| crate::support::output(test.args(["test", "--fails-open"]).args(LOCAL), ""));
        crate::support::text(&[done.stdout, done.stderr].concat())
    };
    // The mock's address record is no answer to that question, but shows who got it.
    assert_has(
        &test(),
        &[
            "resolves dns-version",
            "would not fail open: over UDP: the cluster's DNS does not resolve",
        ],
    );
    sh(
        "nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; }; add rule inet cut in th dport 5300 drop'",
    );
    assert_has(&test(), &["would not fail open: over UDP: no reply"]);
    node.expect(FROM_AGENT);
}

/// cilium#41778
#[test]
#[ignore = "needs root; scripts/test runs it"]
fn under_a_plugin_in_bpf_the_address_has_site_scope_and_failing_open_is_not_claimed() {
    let node = Node::enter();
    let agent = launch().start();
    let scope = || sh("ip -oneline address show lo to 169.254.20.10");
    assert_has(&scope(), &["scope host"]);
    sh("ip link add cilium_host type veth peer cilium_net");
    eventually("the scope has changed", || scope().contains("scope site"));
    eventually("nothing is claimed", || {
        agent.metric("nodens_node_fail_open") == 0
    });
    node.expect(FROM_AGENT);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn the_accept_rules_go_behind_the_jump_to_calicos_policies() {
    Node::enter();
    sh(
        "iptables-nft -N cali-INPUT; iptables-nft -A INPUT -m comment --comment cali:Cz_u1IQiXIMmKD4c -j cali-INPUT; iptables-nft -A INPUT -p sctp -j DROP",
    );
    let _agent = launch().start();
    let rules = sh("iptables-nft -S INPUT | sed 1d | grep -oE '[^ ]+$' | uniq");
    assert_eq!(rules, "cali-INPUT\nACCEPT\nDROP\n");
}
