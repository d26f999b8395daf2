//! Installed with kubectl, under kube-proxy's iptables mode.

use std::fs;

use super::lab::Cluster;
use super::{CLUSTER_IP, EVERYWHERE, LINK_LOCAL, NO_WAITS, prometheus, who};
use crate::chart::render;
use crate::support::{eventually, repo};

const TAKE_CLUSTER_IP: &str = "-f values/cluster-ip.yaml";

pub(super) fn install(cluster: &Cluster, values: &str) {
    cluster.apply(&render(&format!("{NO_WAITS} {values}")));
    cluster.await_rollout();
}

fn with_values(values: &str, test: impl FnOnce(&Cluster)) {
    Cluster::with("iptables", |cluster| {
        install(cluster, values);
        test(cluster);
    });
}

fn with_the_plain_manifest(test: impl FnOnce(&Cluster)) {
    Cluster::with("iptables", |cluster| {
        cluster.apply(&fs::read_to_string(repo("manifests/nodens.yaml")).unwrap());
        cluster.await_rollout();
        test(cluster);
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_plain_install_takes_the_link_local_addresses_alone() {
    with_the_plain_manifest(|cluster| {
        let answers = |address| cluster.agent_answers(address);
        assert_eq!(LINK_LOCAL.map(answers), [true; 2]);
        assert_eq!(CLUSTER_IP.map(answers), [false; 2]);
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_pod_resolves_the_workloads() {
    with_the_plain_manifest(resolves_the_workloads);
}

fn resolves_the_workloads(cluster: &Cluster) {
    cluster.apply(&fs::read_to_string(repo("tests/lab/workloads.yaml")).unwrap());
    let web = cluster.sh("kubectl get deployment web -o yaml");
    cluster.apply(
        &web.replace("web-headless", "pool\n      hostname: member")
            .replace(": web\n", ": pool\n")
            .replace("  uid:", "  #")
            .replace("  resourceVersion:", "  #"),
    );
    cluster.sh("kubectl create service clusterip pool --clusterip=None
                 for what in statefulset/db deployment/web deployment/pool; do kubectl rollout status $what --timeout 90s; done");
    let addresses = |selector: &str| {
        cluster.sh(&format!(
            "kubectl get pods {selector} -o jsonpath='{{..status.podIP}}'"
        ))
    };
    let resolves = |name: &str, addresses: String| {
        let mut want: Vec<_> = addresses.split_whitespace().collect();
        want.sort_unstable();
        assert!(!want.is_empty());
        // Through the pod's own resolv.conf and search path.
        let lookup = format!(
            "kubectl exec client -- getent ahostsv4 {name} | cut -d' ' -f1 | sort -u || true"
        );
        eventually(&format!("{name} is {want:?}"), || {
            cluster.sh(&lookup).lines().eq(want.iter().copied())
        });
    };
    resolves("db-0.db", addresses("db-0"));
    resolves("db-0.db-peers", addresses("db-0"));
    resolves("member.pool", addresses("-l app=pool"));
    let own = cluster.sh("kubectl exec deployment/web -- grep -m1 web-headless /etc/hosts");
    let address = own.split_whitespace().next().unwrap();
    let name = own.split_whitespace().nth(1).unwrap();
    resolves(name, address.to_owned());
    cluster.sh(
        "kubectl delete --wait=false statefulset/db deployment/web deployment/pool pod/unready",
    );
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_prometheus_finds_and_scrapes_the_agent() {
    with_the_plain_manifest(prometheus::finds_and_scrapes_the_agent);
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn rollouts_lose_nothing() {
    with_the_plain_manifest(|cluster| {
        let what = "three rollouts, the first onto the cluster IP";
        let lost = cluster.losses(what, EVERYWHERE, || {
            // The old agent must serve while the new one waits for its turn to list.
            install(cluster, &format!("{TAKE_CLUSTER_IP} --set listSpread=3s"));
            assert!(cluster.agent_answers_everywhere());
            install(cluster, TAKE_CLUSTER_IP);
            cluster.roll_out();
        });
        assert_eq!(lost, [0; 4]);
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn ten_kills_lose_little() {
    with_values(TAKE_CLUSTER_IP, |cluster| cluster.survives_kills(10));
}

/// The image's own iptables must be able to, with the pod's capabilities.
#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn the_agent_opens_a_closed_firewall() {
    with_values(TAKE_CLUSTER_IP, |cluster| {
        let closing = "INPUT -d 169.254.20.10 -j DROP";
        cluster.sh(&format!("iptables -F INPUT; iptables -A {closing}"));
        eventually("the firewall is opened", || {
            cluster
                .sh("iptables -S INPUT")
                .contains("nodens:169.254.20.10")
        });
        assert!(cluster.agent_answers(LINK_LOCAL[0]));
        cluster.sh(&format!("iptables -D {closing}"));
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn watching_services_alone_kills_lose_little() {
    let values = format!("{TAKE_CLUSTER_IP} --set watch=services");
    with_values(&values, |cluster| cluster.survives_kills(3));
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn who_asked_is_named_and_the_shortcut_shortens_its_search() {
    Cluster::with("iptables", who::names_the_pod_and_shortens_its_search);
}
