//! Installed with Helm, under kube-proxy's nftables mode.

use super::lab::Cluster;
use super::{CLUSTER_IP, EVERYWHERE, NO_WAITS};
use crate::support::{assert_has, eventually};

const REPLACE: &str = "-f values/replace-nodelocaldns.yaml";
const PODS: &str = "kubectl -n kube-system get pods -l app.kubernetes.io/name=nodens";

fn helm(cluster: &Cluster, values: &str) {
    cluster.sh(&format!(
        "cd manifests; helm upgrade --install nodens chart -n kube-system {NO_WAITS} {values}"
    ));
}

fn install(cluster: &Cluster, values: &str) {
    helm(cluster, values);
    cluster.await_rollout();
}

fn uninstall(cluster: &Cluster) {
    install(cluster, &format!("{REPLACE} -f values/teardown.yaml"));
    cluster.sh("helm uninstall nodens -n kube-system --wait");
}

fn with_the_release(test: impl FnOnce(&Cluster)) {
    Cluster::with("nftables", |cluster| {
        install(cluster, REPLACE);
        test(cluster);
    });
}

fn with_no_release(test: impl FnOnce(&Cluster)) {
    Cluster::with("nftables", |cluster| {
        if !cluster.sh("helm list -n kube-system --short").is_empty() {
            uninstall(cluster);
        }
        eventually("the last pod is gone", || {
            cluster.sh(&format!("{PODS} -o name")).is_empty()
        });
        test(cluster);
    });
}

/// If this fails, the lab itself loses queries, and the other counts say nothing of the agent.
#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn a_pause_of_coredns_loses_nothing() {
    with_no_release(|cluster| {
        let lost = cluster.losses("a pause of CoreDNS, with no agent", CLUSTER_IP, || {
            cluster.sh("pid=$(pgrep -x coredns); kill -STOP $pid; sleep 0.5; kill -CONT $pid");
        });
        assert_eq!(lost, [0; 2]);
    });
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn an_install_loses_nothing() {
    with_no_release(|cluster| {
        let lost = cluster.losses("the install", CLUSTER_IP, || install(cluster, REPLACE));
        assert_eq!(lost, [0; 2]);
        assert!(cluster.agent_answers_everywhere());
        assert_ne!(cluster.traces(), cluster.first_traces);
        assert_has(
            &cluster.sh("curl -fsS --noproxy '*' 10.0.0.2:9253/metrics"),
            &["coredns_dns_requests_total{"],
        );
    });
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn kills_lose_little() {
    with_the_release(|cluster| cluster.survives_kills(3));
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn new_settings_arrive_with_no_restart_and_no_loss() {
    with_the_release(|cluster| {
        let old = cluster.agent_pid();
        let dig = "dig +short +time=1 +tries=1 @169.254.20.10 printer. || true";
        let lost = cluster.losses("new settings", EVERYWHERE, || {
            helm(
                cluster,
                "--reuse-values --set settings.hosts.printer=192.0.2.9",
            );
            eventually("the host is known", || {
                cluster.touch_the_pod();
                cluster.sh(dig) == "192.0.2.9\n"
            });
        });
        assert_eq!((lost, cluster.agent_pid()), ([0; 4], old));
    });
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn rolling_out_a_wrong_domain_and_back_loses_nothing() {
    with_the_release(|cluster| {
        let old = cluster.agent_pid();
        let events = "kubectl -n kube-system get events --field-selector reason=Unhealthy -o jsonpath='{..message}'";
        let what = "a rollout to the wrong domain, and back";
        let lost = cluster.losses(what, EVERYWHERE, || {
            helm(cluster, "--reuse-values --set clusterDomain=wrong.example");
            eventually("the probe gives the reason", || {
                cluster
                    .sh(events)
                    .contains("set cluster-domain to cluster.local.")
            });
            install(cluster, "--reuse-values --set clusterDomain=cluster.local");
        });
        assert_eq!((lost, cluster.agent_pid()), ([0; 4], old));
    });
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn rollouts_lose_nothing() {
    with_the_release(|cluster| {
        let lost = cluster.losses("three rollouts", EVERYWHERE, || {
            (0..3).for_each(|_| cluster.roll_out());
        });
        assert_eq!(lost, [0; 4]);
    });
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn starting_while_the_api_is_away_loses_nothing() {
    with_the_release(|cluster| {
        let old = cluster.agent_pid();
        let api = cluster.api_pid();
        let readiness = "curl -sS --noproxy '*' 10.0.0.2:9253/readyz 2>&1 || true";
        let lost = cluster.losses("a start while the API is away", EVERYWHERE, || {
            cluster.sh(&format!("kill -STOP {api}; kill -TERM {old}"));
            eventually("a new agent listens, unsynced", || {
                cluster
                    .sh(readiness)
                    .contains("not checked against the cluster yet")
            });
            cluster.sh(&format!("kill -CONT {api}"));
            eventually("it is synced", || cluster.sh(readiness).trim() == "ok");
            eventually("it serves", || cluster.agent_answers_everywhere());
        });
        assert_eq!(lost, [0; 4]);
    });
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn the_uninstall_loses_nothing_and_leaves_no_trace() {
    with_the_release(|cluster| {
        let lost = cluster.losses("the uninstall", CLUSTER_IP, || uninstall(cluster));
        assert_eq!(lost, [0; 2]);
        assert_eq!(cluster.traces(), cluster.first_traces);
    });
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn the_values_for_cilium_leave_the_node_alone() {
    with_no_release(|cluster| {
        install(cluster, "-f values/cilium.yaml");
        let pod = cluster.sh(&format!("{PODS} -o jsonpath='{{..status.podIP}}'"));
        assert!(cluster.agent_answers(&format!("{pod}:53")));
        assert_eq!(cluster.traces(), cluster.first_traces);
    });
}
