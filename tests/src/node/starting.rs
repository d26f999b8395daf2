//! Starts with wrong settings, and addresses that change afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hickory_proto::op::ResponseCode;

use super::{FROM_AGENT, FROM_BACKUP, Node, await_ipv6, bare, in_a_pod, launch};
use crate::support::{
    Client, ControlPlane, Launch, Mock, address_record, answer, assert_has, cluster_ip, deny,
    eventually, nodens, run, sh,
};

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_start_that_bad_files_stop_leaves_a_fresh_node_failing_open() {
    let node = Node::enter();
    let all_in_the_file = "rotes: {}\nnode-setup: on\ncluster-dns: [10.96.0.11, 'fd00:96::b']";
    for (launch, cause) in [
        (launch().config("rotes: {}"), "the nearest is"),
        (launch().config("ttl: ["), "nodens.yaml, line"),
        (launch().flags("--hosts-file absent"), "cannot read absent"),
        (
            launch()
                .file("map/stubDomains", "{")
                .flags("--kube-dns-config map"),
            "map/stubDomains",
        ),
        (Launch::on_node().config(all_in_the_file), "the nearest is"),
        (launch().flags("--cache-size lots"), "--cache-size"),
        (launch().flags("--no-such-flag"), "--no-such-flag"),
    ] {
        assert_has(&in_a_pod(launch).refusal(), &[cause]);
        node.expect(FROM_BACKUP);
        run(nodens().arg("teardown"), "");
    }
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_new_agent_with_bad_settings_leaves_the_old_ones_node_alone() {
    let node = Node::enter();
    let _old = launch().start();
    let state = || sh("ip -oneline address show lo; nft --stateless --handle list ruleset");
    let before = state();
    let new = launch().config("listen: [169.254.20.10, 10.96.0.10]\nrotes: {}");
    assert_has(&in_a_pod(new).refusal(), &["the nearest is"]);
    assert_eq!(state(), before);
    node.expect(FROM_AGENT);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn an_unsynced_agent_gives_way_once_its_domain_is_denied() {
    let _node = Node::enter();
    sh("ip address add 10.96.0.12 dev veth");
    let denies = Arc::new(AtomicBool::new(false));
    let _cluster_dns = ["10.96.0.12:53", "10.96.0.12:5300"].map(|address| {
        let denies = Arc::clone(&denies);
        Mock::raw_at(address.parse().unwrap(), move |request| {
            let code = if denies.load(Relaxed) {
                ResponseCode::NXDomain
            } else {
                ResponseCode::ServFail
            };
            vec![deny(request, code).to_vec().unwrap()]
        })
    });
    let agent = bare()
        .without_api()
        .flags("--cluster-domain wrong.example --cluster-dns 10.96.0.12")
        .spawn();
    agent.await_log("serving DNS");
    denies.store(true, Relaxed);
    agent.await_log("the cluster domain is wrong");
    eventually("its sockets are closed", || {
        sh("ss -Htuan state all src 169.254.20.10:53 | grep -v TIME-WAIT || true").is_empty()
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn listeners_follow_a_cluster_ip_that_changes() {
    let _node = Node::enter();
    let plane = ControlPlane::start();
    let move_to = |address| {
        plane.kubectl("-n shop delete service dns --ignore-not-found", "");
        plane.apply(&cluster_ip("dns", address));
    };
    let listens_only_on = |address| {
        let sockets = "ss -Htuln src 10.96.0.20/30 | awk '{print $1, $5}' | sort";
        eventually("it listens there alone", || {
            sh(sockets) == format!("tcp {address}:53\nudp {address}:53\n")
        });
    };
    move_to("10.96.0.20");
    let agent = bare()
        .flag("--kubeconfig", plane.kubeconfig())
        .flags("--take-service shop/dns --check-cluster-domain off")
        .config("cluster-dns: [10.96.0.11, 10.96.0.22]")
        .start();
    listens_only_on("10.96.0.20");
    move_to("10.96.0.21");
    listens_only_on("10.96.0.21");
    Client::routed("10.96.0.21:53").expect(&[("dns.shop.svc A", "A 10.96.0.21")]);

    // An address that the settings rule out holds up no reload, and is taken once they allow it.
    move_to("10.96.0.22");
    agent.await_log("nodens would ask itself");
    agent.rewrite(
        "nodens.yaml",
        "ttl: 9\ncluster-dns: [10.96.0.11, 10.96.0.22]",
    );
    assert_eq!(agent.metric("nodens_reload_ok"), 1);
    agent.rewrite("nodens.yaml", "cluster-dns: 10.96.0.11");
    listens_only_on("10.96.0.22");
    assert_eq!(agent.log().matches("would ask itself").count(), 1);

    // kube-proxy then has no rules for the address, which running pods still ask.
    plane.kubectl("-n shop delete service dns", "");
    agent.await_log("no fail-open for ipv4: the Service of 10.96.0.22:53 is gone");
    agent.await_log("take-service shop/dns: there is no such Service");
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn an_agent_that_cannot_start_still_learns_both_addresses_of_the_clusters_dns() {
    let node = Node::enter();
    let plane = ControlPlane::start();
    sh("ip address add fd00:10:96::b dev veth");
    await_ipv6();
    let _backup = Mock::raw_at("[fd00:10:96::b]:5300".parse().unwrap(), |request| {
        let reply = answer(request, [address_record(request, 5, [10, 96, 0, 53])]);
        vec![reply.to_vec().unwrap()]
    });
    plane.apply(
        "---\n{apiVersion: v1, kind: Service, metadata: {name: dns, namespace: shop}, spec: {ports: [{port: 53}], \
         ipFamilyPolicy: RequireDualStack, clusterIP: 10.96.0.11, clusterIPs: [10.96.0.11, 'fd00:10:96::b']}}",
    );
    // The kubelet's flag of that name would take this value.
    let launch = in_a_pod(bare()).config("cluster-dns: 169.254.20.10");
    let launch = launch.env("DNS_SERVICE_HOST", "10.96.0.11");
    let launch = launch.flag("--kubeconfig", plane.kubeconfig());
    let refusal = launch.flags("--cluster-dns-service shop/dns").refusal();
    assert_has(&refusal, &["would ask itself"]);
    node.expect(FROM_BACKUP);
}
