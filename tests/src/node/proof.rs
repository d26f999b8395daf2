//! What the agent says of the node is what real queries show.

use hickory_proto::op::ResponseCode;

use super::kernels::{self, Cluster};
use super::{CART, FROM_AGENT, Node, bare, launch};
use crate::support::{Client, Mock, assert_has, cluster_ip, deny, eventually, sh, within};

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn fail_open_is_claimed_only_while_diverted_queries_are_answered() {
    let _cluster = Cluster::enter();
    let unserved = "nft insert rule inet proxy services ip daddr 10.96.0.12 udp dport 5300 drop";
    let agent = kernels::launch().start();
    let claims = || {
        ["ipv4", "ipv6"].map(|to| agent.metric(&format!("nodens_node_fail_open family=\"{to}\"")))
    };
    assert_eq!(claims(), [1, 1]);
    let served = sh("nft list table inet proxy");
    sh(unserved);
    within(std::time::Duration::from_secs(30), || claims() == [0, 1]);
    assert_eq!(claims(), [0, 1]);
    agent.await_log("no fail-open for ipv4: a diverted query to port 5300 of 10.96.0.12");
    sh(&format!("nft 'flush table inet proxy; {served}'"));
    eventually("it has said so again", || {
        agent.log().matches("fail-open works for ipv4").count() == 2
    });
    assert_eq!(claims(), [1, 1]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_service_that_is_not_taken_shows_in_the_log_and_a_metric() {
    let node = Node::enter();
    let agent = launch().flags("--take-service shop/dns").start();
    agent.await_log("take-service shop/dns: there is no such Service");
    assert_eq!(agent.metric("nodens_node_service_taken"), 0);
    node.expect(FROM_AGENT);
    drop(agent);

    // As a BPF program does, this translates the cluster IP before any of the agent's rules.
    sh(
        "nft 'table ip plugin { chain early { type route hook output priority -500
          ip daddr 10.96.0.10 ip daddr set 10.96.0.11; }; }'",
    );
    let agent = bare()
        .objects(&cluster_ip("dns", "10.96.0.10"))
        .flags("--cluster-dns 10.96.0.11 --take-service shop/dns")
        .start();
    agent.await_log("no query for 10.96.0.10:53 reaches the agent");
    assert_eq!(agent.metric("nodens_node_service_taken"), 0);
    sh("nft delete table ip plugin");
    // The node's own queries prove nothing for pods.
    Client::routed("10.96.0.10:53").ask(CART);
    let is_claimed = || agent.metric("nodens_node_service_taken") == 1;
    assert!(!within(std::time::Duration::from_secs(4), is_claimed));
    node.pod.run(|| Client::routed("10.96.0.10:53").ask(CART));
    agent.await_log("take-service shop/dns works");
    assert_has(&agent.http("/metrics").1, &["nodens_node_service_taken 1"]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_backup_that_only_fails_is_no_proof() {
    let _node = Node::enter();
    sh("ip address add 10.96.0.12 dev veth");
    let _backup = Mock::raw_at("10.96.0.12:5300".parse().unwrap(), |request| {
        vec![deny(request, ResponseCode::ServFail).to_vec().unwrap()]
    });
    let agent = bare().objects("").flags("--cluster-dns 10.96.0.12").start();
    // It has turned ready all the same, after its wait.
    assert_eq!(agent.metric("nodens_node_fail_open"), 0);
}

/// As at an install, where kube-proxy gets its rules for the chart's Service after the agent starts.
#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_new_agent_turns_ready_only_once_fail_open_is_proven() {
    let _cluster = Cluster::enter();
    sh(
        "nft 'table inet late { chain output { type filter hook output priority -200
          ip6 daddr fd00:96::c udp dport 5300 drop; }; }'",
    );
    let agent = kernels::launch().spawn();
    agent.await_log("synced");
    let (code, why) = agent.http("/readyz");
    assert_eq!(
        (code, why.trim()),
        (503, "the cluster's DNS has not answered yet")
    );
    assert_eq!(agent.ask(CART), FROM_AGENT);
    sh("nft delete table inet late");
    eventually("it is ready", || agent.http("/readyz").0 == 200);
    assert_eq!(agent.metric("nodens_node_fail_open"), 2);
}
