//! The real image and manifests, on a one-node cluster with a real kubelet, containerd and
//! kube-proxy. These need root and cgroup v1, and the machine to themselves.
//!
//! A cluster takes a while to start, so each test is a story with several parts.

mod lab;
mod prometheus;
mod who;

use std::fs;

use self::lab::Cluster;
use crate::chart::render;
use crate::support::{Client, Load, assert_has, eventually, query, repo, summary};

const API: (&str, &str) = ("kubernetes.default.svc A", "A 10.96.0.1");
const LINK_LOCAL: [&str; 2] = ["169.254.20.10:53", "[fd00:169:254:20::10]:53"];
const CLUSTER_IP: [&str; 2] = ["10.96.0.10:53", "[fd00:10:96::a]:53"];
const EVERYWHERE: [&str; 4] = [LINK_LOCAL[0], LINK_LOCAL[1], CLUSTER_IP[0], CLUSTER_IP[1]];

impl Cluster {
    /// What is lost at each address, of 1,000 queries a second from a pod, while `story` runs.
    fn losses<const N: usize>(
        &self,
        what: &str,
        addresses: [&str; N],
        story: impl FnOnce(),
    ) -> [usize; N] {
        let loads = self
            .pod
            .run(|| addresses.map(|address| Load::start(Client::routed(address), API.0, API.1)));
        story();
        let lost = loads.map(Load::lost);
        println!("{what}: {addresses:?} lost {lost:?}");
        lost
    }

    /// Only nodens has this name, and only CoreDNS denies it.
    fn agent_answers(&self, address: &str) -> bool {
        self.pod
            .run(|| Client::routed(address).ask("dns-version A"))
            == "NODATA"
    }

    fn roll_out(&self) {
        self.sh("kubectl -n kube-system rollout restart daemonset/nodens");
        self.await_rollout();
    }

    fn survives_kills(&self, kills: usize) {
        let lost = self.losses(&format!("{kills} kills"), EVERYWHERE, || {
            let mut asked_while_down = 0;
            for _ in 0..kills {
                let pid = self.agent_pid();
                self.sh(&format!(
                    "kill -KILL {pid}; while [[ -e /proc/{pid} ]]; do sleep 0.01; done"
                ));
                for address in EVERYWHERE {
                    let (right, who) = self
                        .pod
                        .run(|| {
                            [API.0, "dns-version A"].map(|question| {
                                summary(&Client::routed(address).tcp(&query(question)))
                            })
                        })
                        .into();
                    assert_eq!(right, API.1);
                    asked_while_down += usize::from(who == "NXDOMAIN");
                }
                eventually("the agent is back", || {
                    EVERYWHERE.iter().all(|address| self.agent_answers(address))
                });
            }
            assert!(asked_while_down >= EVERYWHERE.len());
        });
        assert!(lost.iter().all(|&lost| lost <= 10 * kills));
    }

    fn resolves_the_workloads(&self) {
        self.apply(&fs::read_to_string(repo("tests/lab/workloads.yaml")).unwrap());
        let web = self.sh("kubectl get deployment web -o yaml");
        self.apply(
            &web.replace("web-headless", "pool\n      hostname: member")
                .replace(": web\n", ": pool\n")
                .replace("  uid:", "  #")
                .replace("  resourceVersion:", "  #"),
        );
        self.sh("kubectl create service clusterip pool --clusterip=None
                 for what in statefulset/db deployment/web deployment/pool; do kubectl rollout status $what --timeout 90s; done");
        let addresses = |selector: &str| {
            self.sh(&format!(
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
                self.sh(&lookup).lines().eq(want.iter().copied())
            });
        };
        resolves("db-0.db", addresses("db-0"));
        resolves("db-0.db-peers", addresses("db-0"));
        resolves("member.pool", addresses("-l app=pool"));
        let own = self.sh("kubectl exec deployment/web -- grep -m1 web-headless /etc/hosts");
        let address = own.split_whitespace().next().unwrap();
        let name = own.split_whitespace().nth(1).unwrap();
        resolves(name, address.to_owned());
        self.sh(
            "kubectl delete --wait=false statefulset/db deployment/web deployment/pool pod/unready",
        );
    }
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn with_kubectl_under_iptables() {
    let cluster = Cluster::up("iptables");
    cluster.apply(&fs::read_to_string(repo("manifests/nodens.yaml")).unwrap());
    cluster.await_rollout();
    assert!(
        LINK_LOCAL
            .iter()
            .all(|address| cluster.agent_answers(address))
    );
    assert!(!cluster.agent_answers(CLUSTER_IP[0]));
    cluster.resolves_the_workloads();
    prometheus::finds_and_scrapes_the_agent(&cluster);

    let lost = cluster.losses(
        "three rollouts, the first onto the cluster IP",
        EVERYWHERE,
        || {
            cluster.apply(&render("-f values/cluster-ip.yaml"));
            cluster.await_rollout();
            assert!(
                EVERYWHERE
                    .iter()
                    .all(|address| cluster.agent_answers(address))
            );
            cluster.roll_out();
            cluster.roll_out();
        },
    );
    assert_eq!(lost, [0; 4]);
    cluster.survives_kills(10);

    who::names_the_pod_and_shortens_its_search(&cluster);

    cluster.apply(&render(
        "-f values/cluster-ip.yaml --set listSpread=0,watch=services",
    ));
    cluster.await_rollout();
    cluster.survives_kills(3);

    // The image's own iptables, with the pod's capabilities, must be able to open the firewall.
    cluster.sh("iptables -F INPUT; iptables -A INPUT -d 169.254.20.10 -j DROP");
    eventually("the firewall is opened", || {
        cluster
            .sh("iptables -S INPUT")
            .contains("nodens:169.254.20.10")
    });
    assert!(cluster.agent_answers(LINK_LOCAL[0]));
}

#[test]
#[ignore = "needs root and cgroup v1; scripts/test runs it"]
fn with_helm_under_nftables() {
    let cluster = Cluster::up("nftables");
    let traces = || {
        cluster.sh("ip -oneline address show lo; nft list tables; nft list ruleset | grep -c nodens: || true")
    };
    let before = traces();
    let helm = |arguments: &str| {
        cluster.sh(&format!(
            "cd manifests; helm upgrade --install nodens chart -n kube-system {arguments}"
        ))
    };
    let lost = cluster.losses("a pause of CoreDNS, with no agent", CLUSTER_IP, || {
        cluster.sh("pid=$(pgrep -x coredns); kill -STOP $pid; sleep 0.5; kill -CONT $pid");
    });
    assert_eq!(lost, [0; 2], "the lab itself loses queries");
    let lost = cluster.losses("the install", CLUSTER_IP, || {
        helm("-f values/replace-nodelocaldns.yaml");
        cluster.await_rollout();
    });
    assert_eq!(lost, [0; 2]);
    assert_has(
        &cluster.sh("curl -fsS --noproxy '*' 10.0.0.2:9253/metrics"),
        &["coredns_dns_requests_total{"],
    );

    assert_eq!(
        cluster.losses("three rollouts", EVERYWHERE, || (0..3)
            .for_each(|_| cluster.roll_out())),
        [0; 4]
    );
    cluster.survives_kills(3);

    let lost = cluster.losses("new settings", EVERYWHERE, || {
        let old = cluster.agent_pid();
        helm("--reuse-values --set settings.hosts.printer=192.0.2.9");
        // Touching the pod makes the kubelet update its volumes now, not within the minute.
        eventually("the host is known", || {
            cluster.sh("kubectl -n kube-system annotate --overwrite pods -l app.kubernetes.io/name=nodens touched=$RANDOM");
            cluster.sh("dig +short +time=1 +tries=1 @169.254.20.10 printer. || true") == "192.0.2.9\n"
        });
        assert_eq!(cluster.agent_pid(), old);
    });
    assert_eq!(lost, [0; 4]);

    let lost = cluster.losses("a rollout to the wrong domain, and back", EVERYWHERE, || {
        let old = cluster.agent_pid();
        helm("--reuse-values --set clusterDomain=wrong.example");
        let events =
            "kubectl -n kube-system get events --field-selector reason=Unhealthy -o jsonpath='{..message}'";
        eventually("the probe gives the reason", || {
            cluster.sh(events).contains("set cluster-domain to cluster.local.")
        });
        helm("--reuse-values --set clusterDomain=cluster.local");
        cluster.await_rollout();
        assert_eq!(cluster.agent_pid(), old);
    });
    assert_eq!(lost, [0; 4]);

    let lost = cluster.losses("a start while the API is away", EVERYWHERE, || {
        let old = cluster.agent_pid();
        let api = cluster.api_pid();
        cluster.sh(&format!("kill -STOP {api}; kill -TERM {old}"));
        let waiting = "curl -sS --noproxy '*' 10.0.0.2:9253/readyz 2>&1 || true";
        eventually("a new agent waits", || {
            cluster.sh(waiting).contains("not listening")
        });
        assert!(
            !EVERYWHERE
                .iter()
                .any(|address| cluster.agent_answers(address))
        );
        cluster.sh(&format!("kill -CONT {api}"));
        eventually("it serves", || {
            EVERYWHERE
                .iter()
                .all(|address| cluster.agent_answers(address))
        });
    });
    assert_eq!(lost, [0; 4]);

    let lost = cluster.losses("the uninstall", CLUSTER_IP, || {
        helm("--reuse-values -f values/teardown.yaml");
        cluster.await_rollout();
        cluster.sh("helm uninstall nodens -n kube-system --wait");
    });
    assert_eq!((lost, traces()), ([0; 2], before.clone()));

    eventually("the last pod is gone", || {
        cluster
            .sh("kubectl -n kube-system get pods -l app.kubernetes.io/name=nodens -o name")
            .is_empty()
    });
    helm("-f values/cilium.yaml");
    cluster.await_rollout();
    let pod = cluster.sh(
        "kubectl -n kube-system get pods -l app.kubernetes.io/name=nodens -o jsonpath='{..status.podIP}'",
    );
    assert!(cluster.agent_answers(&format!("{pod}:53")));
    assert_eq!(traces(), before);
}
