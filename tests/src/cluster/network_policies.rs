//! An install beside NetworkPolicies, which `tests/lab/enforce.py` enforces where Calico would.

use std::time::Duration;

use super::nftables::{uninstall, upgrade_command, with_no_release};
use super::operator::{commands, typed};
use super::{API, CLUSTER_IP, LINK_LOCAL};
use crate::support::{Client, Load, Namespace, assert_has, eventually, output, sh, text};

const POLICIES: &str = "
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: default-deny, namespace: locked}
spec: {podSelector: {}, policyTypes: [Ingress, Egress]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dns, namespace: locked}
spec:
  podSelector: {matchLabels: {run: web}}
  policyTypes: [Egress]
  egress:
  - to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}]
    ports: [{port: 1053, protocol: UDP}, {port: 1053, protocol: TCP}]
";

pub(super) fn has_dns(pod: &Namespace, address: &str) -> bool {
    let dig = format!(
        "dig +short +time=1 +tries=1 @{} kubernetes.default.svc.cluster.local || true",
        &address[..address.len() - 3]
    );
    pod.run(|| sh(&dig)) == "10.96.0.1\n"
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_default_deny_namespace_keeps_its_dns_and_an_isolated_pod_gains_none() {
    with_no_release(|cluster| {
        let (web, isolated) = (
            cluster.add_pod("locked", "web", 1),
            cluster.add_pod("locked", "isolated", 2),
        );
        cluster.apply(POLICIES);
        // By these, preflight knows the lab's plugin and its kube-proxy. No node runs them.
        for name in ["calico-node", "kube-proxy"] {
            cluster.apply(&format!(
                "---\n{{apiVersion: apps/v1, kind: DaemonSet, metadata: {{name: {name}, namespace: locked}}, spec: {{selector: {{matchLabels: {{a: {name}}}}}, \
                 template: {{metadata: {{labels: {{a: {name}}}}}, spec: {{nodeSelector: {{a: b}}, containers: [{{name: a, image: b}}]}}}}}}}}"
            ));
        }
        cluster.sh("tests/lab/enforce.py");
        assert!(has_dns(&web, CLUSTER_IP[0]) && !has_dns(&isolated, CLUSTER_IP[0]));
        let start_load = || {
            web.run(|| {
                Load::paced(
                    Client::routed(CLUSTER_IP[0]),
                    API.0,
                    &[API.1],
                    Duration::from_millis(10),
                )
            })
        };
        let load = start_load();

        let unchecked =
            upgrade_command("--set takeClusterIP=true,acceptPolicyHarm=false --timeout 90s");
        let refusal = text(&output(&mut cluster.shell(&unchecked), "").stderr);
        assert_has(
            &refusal,
            &[
                "locked/web",
                "would lose DNS over UDP and TCP",
                "acceptPolicyHarm",
            ],
        );
        cluster.sh("helm uninstall nodens -n kube-system");
        assert_has(
            &typed(cluster, "! nodens preflight"),
            &["takeClusterIP: false", "HARM"],
        );

        let said = typed(
            cluster,
            &commands("docs/network-policies.md", "Adding the missing policies"),
        );
        assert_has(
            &said,
            &[
                "networkpolicy.networking.k8s.io/nodens-dns created",
                "No harm found.",
            ],
        );
        cluster.sh("tests/lab/enforce.py");
        typed(
            cluster,
            "helm install nodens manifests/chart -n kube-system -f values.yaml --set rollout.minReadySeconds=0,checkSettings=false --wait",
        );
        // Felix puts its jumps back on top from time to time.
        for _ in 0..2 {
            assert_eq!(
                web.run(|| Client::routed(CLUSTER_IP[0]).ask("dns-version A")),
                "NODATA"
            );
            assert!(!has_dns(&isolated, CLUSTER_IP[0]) && !has_dns(&isolated, LINK_LOCAL[0]));
            cluster.sh("tests/lab/enforce.py");
        }
        assert_eq!(load.lost(), 0);

        cluster.without_the_agent(|| {
            for address in [CLUSTER_IP[0], LINK_LOCAL[0]] {
                assert!(has_dns(&web, address) && !has_dns(&isolated, address));
            }
        });
        eventually("the agent is back", || {
            cluster.touch_the_pod();
            cluster.agent_answers_everywhere()
        });
        let load = start_load();
        uninstall(cluster);
        assert_eq!(load.lost(), 0);
        cluster.sh("tests/lab/enforce.py off; kubectl delete namespace locked --wait=false; kubectl -n locked delete --all daemonsets,networkpolicies");
    });
}
