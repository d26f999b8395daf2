//! DNS policies from audit to enforce, as docs/policies.md has it. `tests/lab/enforce.py` stands in for the network plugin.

use std::fs;
use std::time::Duration;

use super::lab::Cluster;
use super::network_policies::has_dns;
use super::nftables::{REPLACE, install};
use super::operator::{commands, typed};
use super::{API, CLUSTER_IP, LINK_LOCAL};
use crate::support::{Client, Load, assert_has, eventually, repo};

const PAGE: &str = "docs/policies.md";
const HIDDEN: &str = "web.blue.svc A";
const LOOKUPS: &str =
    "resolve-glibc secret.example || echo denied; resolve-musl api.vendor.example";

fn policies_of_the_page() -> String {
    let page = fs::read_to_string(repo(PAGE)).unwrap();
    let (_, block) = page.split_once("```yaml\n").unwrap();
    block.split_once("```").unwrap().0.to_owned()
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn they_hold_for_short_jobs_and_through_a_crash_and_a_rollout() {
    Cluster::with("nftables", |cluster| {
        cluster.sh("for name in red blue box; do kubectl create namespace $name; done
                    kubectl label namespace red tenant=red; kubectl label namespace blue tenant=blue; kubectl label namespace box sandbox=yes
                    kubectl -n blue create service clusterip web --tcp 80 --clusterip 10.96.1.10");
        let red = cluster.add_pod("red", "app", 3);
        let ask = |question| red.run(|| Client::routed(LINK_LOCAL[0]).ask(question));
        install(cluster, REPLACE);
        let upgrade = |policies: &str| {
            let hosts = "  hosts: {api.vendor.example: 192.0.2.1, secret.example: 192.0.2.2}\n";
            typed(
                cluster,
                "helm get values nodens -n kube-system -o json | jq 'del(.settings.policies)' >values.yaml",
            );
            fs::write(
                cluster.dir().join("operator/policies.yaml"),
                format!("{policies}{hosts}"),
            )
            .unwrap();
            typed(cluster, &commands(PAGE, "From audit to enforce"));
            cluster.await_rollout();
        };

        let audit = policies_of_the_page();
        upgrade(&audit);
        assert_eq!(ask(HIDDEN), "A 10.96.1.10");
        assert_eq!(
            cluster.run_jobs("box", 1, "resolve-glibc api.vendor.example"),
            "192.0.2.1\n"
        );
        let mut said = String::new();
        eventually("the audit is on record", || {
            said = typed(cluster, &commands(PAGE, "Drafting the lists"));
            said.contains("(policy_would_deny by") && said.contains("outside:")
        });
        println!("{said}");
        assert_has(
            &said,
            &["red/pod/app web.blue.svc.cluster.local. (policy_would_hide by tenants)"],
        );
        assert!(
            said.ends_with("outside:\n    - \"api.vendor.example\"  # box/cronjob/report\n"),
            "{said}"
        );

        upgrade(
            &audit
                .replace("      mode: audit\n", "")
                .replace("[\"*.", "[api.vendor.example, \"*."),
        );
        eventually("it is enforced", || {
            cluster.touch_the_pod();
            ask(HIDDEN) == "NXDOMAIN"
        });
        assert_eq!(
            cluster.run_jobs("box", 3, LOOKUPS),
            "denied\n192.0.2.1\n".repeat(3)
        );
        let said = typed(
            cluster,
            "! nodens explain web.blue --pod red/app; nodens status",
        );
        println!("{said}");
        assert_has(
            &said,
            &[
                "the rule `cluster` of the DNS policy tenants",
                "DNS policies: no plugin was found",
            ],
        );

        let coredns = cluster.sh(
            "kubectl -n kube-system get service nodens-cluster-dns -o jsonpath={.spec.clusterIP}",
        ) + ":53";
        assert!(has_dns(&red, &coredns));
        cluster.sh("tests/lab/enforce.py");
        assert!(!has_dns(&red, &coredns) && has_dns(&cluster.pod, &coredns));
        let loads = [(HIDDEN, "NXDOMAIN"), API].map(|(question, answer)| {
            red.run(|| {
                Load::paced(
                    Client::routed(CLUSTER_IP[0]),
                    question,
                    &[answer],
                    Duration::from_millis(10),
                )
            })
        });
        cluster.roll_out();
        assert_eq!(loads.map(Load::lost), [0; 2]);
        cluster.without_the_agent(|| {
            for address in [CLUSTER_IP[0], LINK_LOCAL[0]] {
                assert!(has_dns(&cluster.pod, address) && !has_dns(&red, address));
            }
        });
        cluster.await_the_agent();
        assert_eq!(
            (ask(HIDDEN), ask(API.0)),
            ("NXDOMAIN".to_owned(), API.1.to_owned())
        );
        cluster.sh("tests/lab/enforce.py off; kubectl -n blue delete service web; kubectl -n red delete pod app; kubectl delete namespace red blue box --wait=false");
    });
}
