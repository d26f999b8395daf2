//! Installed with Helm, under kube-proxy's nftables mode.

use super::lab::Cluster;
use super::{API, CLUSTER_IP, EVERYWHERE, LINK_LOCAL, NO_WAITS};
use crate::support::{Client, assert_has, eventually, nodens, output, query, summary, text};

pub(super) const REPLACE: &str = "-f values/replace-nodelocaldns.yaml";
const PODS: &str = "kubectl -n kube-system get pods -l app.kubernetes.io/name=nodens";

/// The check of the settings takes some seconds, so only the tests of it ask for it.
pub(super) fn upgrade_command(values: &str) -> String {
    format!(
        "cd manifests; helm upgrade --install nodens chart -n kube-system {NO_WAITS},checkSettings=false,acceptPolicyHarm=true {values}"
    )
}

pub(super) fn helm(cluster: &Cluster, values: &str) {
    cluster.sh(&upgrade_command(values));
}

pub(super) fn install(cluster: &Cluster, values: &str) {
    helm(cluster, values);
    cluster.await_rollout();
}

/// Nothing but Helm itself waits for the teardown.
pub(super) fn uninstall(cluster: &Cluster) {
    helm(cluster, &format!("{REPLACE} -f values/teardown.yaml"));
    assert_eq!(cluster.traces(), cluster.first_traces);
    cluster.sh("helm uninstall nodens -n kube-system --wait");
}

pub(super) fn with_the_release(test: impl FnOnce(&Cluster)) {
    Cluster::with("nftables", |cluster| {
        install(cluster, REPLACE);
        test(cluster);
    });
}

pub(super) fn with_no_release(test: impl FnOnce(&Cluster)) {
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
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_pause_of_coredns_loses_nothing() {
    with_no_release(|cluster| {
        let lost = cluster.losses("a pause of CoreDNS, with no agent", CLUSTER_IP, || {
            cluster.sh("pid=$(pgrep -x coredns); kill -STOP $pid; sleep 0.5; kill -CONT $pid");
        });
        assert_eq!(lost, [0; 2]);
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn an_install_loses_nothing() {
    with_no_release(|cluster| {
        let lost = cluster.losses("the install", CLUSTER_IP, || {
            helm(cluster, &format!("{REPLACE} --wait"));
            // It fails if the agent reports any problem.
            cluster.sh(&format!("{} status", nodens().get_program().display()));
        });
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
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn kills_lose_little() {
    with_the_release(|cluster| cluster.survives_kills(3));
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_taken_cluster_ip_answers_over_tcp_while_its_service_has_no_pod() {
    with_the_release(|cluster| {
        let select = |value| {
            cluster.sh(&format!(
                r#"kubectl -n kube-system patch service kube-dns -p '{{"spec": {{"selector": {{"none": {value}}}}}}}'"#
            ))
        };
        select(r#""such""#);
        eventually("kube-proxy rejects both cluster IPs", || {
            let maps = cluster
                .sh("for ip in ip ip6; do nft list map $ip kube-proxy no-endpoint-services; done");
            maps.contains("10.96.0.10 . tcp . 53") && maps.contains("fd00:10:96::a . tcp . 53")
        });
        let ask = |address| summary(&Client::routed(address).tcp(&query(API.0)));
        assert_eq!(cluster.pod.run(|| CLUSTER_IP.map(ask)), [API.1; 2]);
        select("null");
        eventually("kube-proxy has its rules again", || {
            let maps = cluster
                .sh("for ip in ip ip6; do nft list map $ip kube-proxy no-endpoint-services; done");
            !maps.contains("kube-dns")
        });
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn new_settings_arrive_with_no_restart_and_no_loss() {
    with_the_release(|cluster| {
        let old = cluster.agent_pid();
        let dig = "dig +short +time=1 +tries=1 @169.254.20.10 printer. || true";
        let lost = cluster.losses("new settings", EVERYWHERE, || {
            helm(
                cluster,
                "--reuse-values --set checkSettings=true,settings.hosts.printer=192.0.2.9",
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
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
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
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn rollouts_lose_nothing() {
    with_the_release(|cluster| {
        let lost = cluster.losses("three rollouts", EVERYWHERE, || {
            (0..3).for_each(|_| cluster.roll_out());
        });
        assert_eq!(lost, [0; 4]);
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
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
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn the_uninstall_loses_nothing_and_leaves_no_trace() {
    with_the_release(|cluster| {
        let lost = cluster.losses("the uninstall", CLUSTER_IP, || uninstall(cluster));
        assert_eq!(lost, [0; 2]);
        assert_eq!(cluster.traces(), cluster.first_traces);
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn the_values_for_cilium_leave_the_node_alone() {
    with_no_release(|cluster| {
        install(cluster, "-f values/cilium.yaml");
        let pod = cluster.sh(&format!("{PODS} -o jsonpath='{{..status.podIP}}'"));
        assert!(cluster.agent_answers(&format!("{pod}:53")));
        assert_eq!(cluster.traces(), cluster.first_traces);
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_typo_is_refused_and_one_made_by_hand_leaves_dns_working_after_a_reboot() {
    with_the_release(|cluster| {
        let settings = "kubectl -n kube-system get configmap nodens -o jsonpath='{.data}'";
        let good = cluster.sh(settings);
        for (typo, why) in [("tll=5", "settings.tll"), ("ttl=soon", "soon")] {
            let values =
                format!("--reuse-values --timeout 60s --set checkSettings=true,settings.{typo}");
            let refusal = output(&mut cluster.shell(&upgrade_command(&values)), "");
            assert!(!refusal.status.success());
            assert_has(&text(&refusal.stderr), &[why]);
            assert_eq!(cluster.sh(settings), good);
        }
        let log = cluster.sh("kubectl -n kube-system logs job/nodens-check-settings");
        assert_has(&log, &["ttl", "soon"]);

        cluster.sh(
            r#"kubectl -n kube-system patch configmap nodens -p '{"data": {"nodens.yaml": "tll: 5"}}'"#,
        );
        eventually("the typo has reached the node", || {
            cluster.touch_the_pod();
            cluster
                .sh("cat /var/lib/kubelet/pods/*/volumes/*configmap/settings/nodens.yaml")
                .contains("tll")
        });
        cluster.reboot();
        eventually("the link-local addresses answer", || {
            cluster.touch_the_pod();
            LINK_LOCAL.iter().all(|address| cluster.resolves(address))
        });
        assert_eq!(
            CLUSTER_IP.map(|address| cluster.resolves(address)),
            [true; 2]
        );

        // Helm would refuse to change a field that someone else has set, in this test or the next.
        cluster.sh("kubectl -n kube-system delete configmap nodens");
        helm(cluster, REPLACE);
        cluster.roll_out();
        assert!(cluster.agent_answers_everywhere());
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_bare_uninstall_leaves_dns_working_even_after_a_reboot() {
    with_the_release(|cluster| {
        let lost = cluster.losses("a bare uninstall", EVERYWHERE, || {
            let said = cluster.sh("helm uninstall nodens -n kube-system --wait");
            assert_has(&said, &["kept", "[DaemonSet] nodens"]);
        });
        assert_eq!(lost, [0; 4]);
        cluster.reboot();
        cluster.await_the_agent();

        uninstall(cluster);
        assert_eq!(cluster.traces(), cluster.first_traces);
        let kinds =
            "daemonsets,services,configmaps,serviceaccounts,clusterroles,clusterrolebindings";
        let left =
            format!("kubectl -n kube-system get {kinds} -l app.kubernetes.io/name=nodens -o name");
        assert_eq!(cluster.sh(&left), "");
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_node_that_left_the_canary_is_cleaned_by_name_or_by_the_uninstall() {
    for cleaning in ["--set teardownNodes={node}", "-f values/teardown.yaml"] {
        with_the_release(|cluster| {
            helm(cluster, "--reuse-values --set nodeSelector.canary=here");
            eventually("the agent has left", || {
                cluster.sh(&format!("{PODS} -o name")).is_empty()
            });
            assert_ne!(cluster.traces(), cluster.first_traces);
            helm(cluster, &format!("--reuse-values {cleaning}"));
            eventually("the node is clean", || {
                cluster.traces() == cluster.first_traces
            });
        });
    }
}

/// RKE2 has no Service called kube-dns, and its DNS pods have no ports called dns and dns-tcp.
#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn with_the_names_of_rke2_a_node_fails_open() {
    with_no_release(|cluster| {
        let replace_coredns = |edits: &str| {
            cluster.sh(&format!(
                "kubectl -n kube-system delete --ignore-not-found service kube-dns rke2-coredns-rke2-coredns
                 sed '{edits}' tests/lab/coredns.yaml | kubectl apply -f -"
            ));
            cluster.await_coredns();
        };
        replace_coredns(
            "s/name: dns,/name: udp-53,/; s/name: dns-tcp,/name: tcp-53,/
             s/name: kube-dns,/name: rke2-coredns-rke2-coredns, labels: {k8s-app: kube-dns},/",
        );
        install(cluster, REPLACE);
        cluster.fails_open();

        // Where Helm cannot look, the values file says the same.
        cluster.apply(&crate::chart::render(&format!(
            "{REPLACE} -f values/rke2.yaml --show-only templates/cluster-dns.yaml"
        )));
        let ports = "kubectl -n kube-system get endpointslices -l kubernetes.io/service-name=nodens-cluster-dns -o jsonpath='{..port}'";
        cluster.fails_open();
        assert_eq!(cluster.sh(ports), ["1053"; 8].join(" "));

        cluster.sh("kubectl -n kube-system delete service nodens-cluster-dns");
        uninstall(cluster);
        replace_coredns("");
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn one_value_removes_what_a_killed_nodelocaldns_left() {
    with_the_release(|cluster| {
        cluster.sh("iptables -t raw -A PREROUTING -d 10.96.0.10 -p udp --dport 53 -j NOTRACK");
        install(cluster, "--reuse-values --set removeNodeLocalDNS=true");
        eventually("the rule is gone", || {
            !cluster.sh("iptables -t raw -S").contains("NOTRACK")
        });
        cluster.fails_open();
        cluster.sh("nft delete table ip raw");
    });
}
