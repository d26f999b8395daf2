//! `nodens preflight`, on a real API server dressed as each distribution.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    ControlPlane, Launch, Mock, Shared, assert_has, cluster_ip, nodens, output, repo, run, text,
};

const CILIUM: &str = "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: cilium, namespace: kube-system}, spec: {selector: {matchLabels: {a: b}}, \
                      template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: b}]}}}}";

struct Dressed {
    plane: Shared,
    objects: String,
}

struct Outcome {
    status: i32,
    values: Value,
    findings: String,
}

impl Dressed {
    /// Each edit replaces some text of the distribution's objects.
    fn with(distribution: &str, edits: &[(&str, &str)]) -> Self {
        let file = repo(&format!("tests/lab/distributions/{distribution}.yaml"));
        let mut objects = fs::read_to_string(file).unwrap();
        for (old, new) in edits {
            assert!(objects.contains(old), "{old}");
            objects = objects.replacen(old, new, 1);
        }
        let plane = ControlPlane::shared();
        plane.apply(&objects);
        plane.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: kube-system}}");
        let cluster = Self { plane, objects };
        cluster.set_dns_ready("True");
        cluster
    }

    fn set_dns_ready(&self, is_ready: &str) {
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": is_ready}], "podIPs": [{"ip": "10.244.0.53"}]}});
        let patch = "-n kube-system patch pod coredns-1 --subresource=status --type=merge -p";
        self.plane.kubectl(&format!("{patch} {status}"), "");
    }

    fn preflight(&self) -> Outcome {
        preflight(&self.plane.kubeconfig())
    }
}

impl Drop for Dressed {
    fn drop(&mut self) {
        output(
            &mut self.plane.command("delete --wait=false -f -"),
            &self.objects,
        );
    }
}

/// Also checks that Helm takes the values, and the agent what Helm makes of them.
fn preflight(kubeconfig: &Path) -> Outcome {
    let done = output(nodens().arg("preflight").env("KUBECONFIG", kubeconfig), "");
    let values = text(&done.stdout);
    let findings = text(&done.stderr);
    eprintln!("{values}{findings}");
    let mut helm = Command::new("helm");
    helm.args(["template", "nodens", "-f", "-"]);
    let manifests = run(helm.arg(repo("manifests/chart")), &values);
    crate::chart::check_config(&manifests, "--upstream 127.0.0.1");
    Outcome {
        status: done.status.code().unwrap(),
        values: serde_saphyr::from_str(&values).unwrap(),
        findings,
    }
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn each_distribution_gets_values_that_the_chart_and_the_agent_take() {
    let cases = [
        (
            "kubeadm",
            "iptables mode",
            vec![
                ("/takeClusterIP", json!(true)),
                ("/clusterDomain", json!("k8s.example")),
                ("/corefile/configMaps/0/name", json!("coredns")),
                ("/resources/requests/memory", json!("32Mi")),
            ],
        ),
        (
            "kubespray",
            "delete daemonset nodelocaldns",
            vec![
                ("/takeClusterIP", json!(false)),
                ("/listen", json!(["169.254.25.10"])),
                ("/clusterDns/service", json!("coredns")),
                ("/podLabels", json!({"k8s-app": "nodelocaldns"})),
                ("/metrics", json!({"prefix": "coredns", "port": 9253})),
                ("/settings/max-ttl", json!("30s")),
                ("/kubeDnsConfigMap", json!("")),
                (
                    "/settings/routes/in-addr.arpa/upstream",
                    json!(["cluster-dns"]),
                ),
            ],
        ),
        (
            "rke2",
            "nftables mode",
            vec![
                ("/takeClusterIP", json!(true)),
                ("/clusterDomain", json!("cluster.local")),
                ("/clusterDns/service", json!("rke2-coredns-rke2-coredns")),
                (
                    "/corefile/configMaps/0/name",
                    json!("rke2-coredns-rke2-coredns"),
                ),
                (
                    "/clusterDns/targetPorts",
                    json!({"udp": "udp-53", "tcp": "tcp-53"}),
                ),
            ],
        ),
        (
            "k3s",
            "will mount the ConfigMaps coredns, coredns-custom",
            vec![
                ("/takeClusterIP", json!(true)),
                ("/corefile/configMaps/0/items/1/key", json!("NodeHosts")),
                (
                    "/corefile/configMaps/1",
                    json!({"name": "coredns-custom", "folder": "custom"}),
                ),
            ],
        ),
        (
            "eks",
            "one: before Linux 5.12",
            vec![("/takeClusterIP", json!(true))],
        ),
        (
            "cilium",
            "Local Redirect Policy",
            vec![("/network", json!("pod"))],
        ),
    ];
    for (distribution, finding, values) in cases {
        let outcome = Dressed::with(distribution, &[]).preflight();
        assert_eq!(outcome.status, 0, "{distribution}");
        assert_has(&outcome.findings, &[finding]);
        for (path, want) in values {
            assert_eq!(
                outcome.values.pointer(path),
                Some(&want),
                "{distribution} {path}"
            );
        }
    }
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn no_rule_of_coredns_is_copied_and_what_the_agents_cannot_follow_is_said() {
    let through_coredns = json!({"upstream": "cluster-dns"});
    let own_servers = "dnsPolicy: None\n  dnsConfig: {nameservers: [192.0.2.53]}";
    for (edit, status, settings, finding) in [
        (
            ("errors", "rewrite name a.test b.test"),
            0,
            &Value::Null,
            "follow their changes",
        ),
        (
            ("errors", "import /opt/*.conf"),
            0,
            &Value::Null,
            "which the agents cannot read",
        ),
        (
            ("errors", "view inner"),
            1,
            &Value::Null,
            "may depend on the client",
        ),
        (
            ("dnsPolicy: Default", own_servers),
            0,
            &through_coredns,
            "name servers or hosts of their own",
        ),
        (
            ("-conf, /etc/coredns/Corefile", "-conf, /opt/Corefile"),
            0,
            &json!({"upstream": "cluster-dns", "fallthrough": true}),
            "have none from a ConfigMap",
        ),
    ] {
        let outcome = Dressed::with("kubeadm", &[edit]).preflight();
        assert_eq!(
            (outcome.status, &outcome.values["settings"]),
            (status, settings),
            "{finding}"
        );
        assert_has(&outcome.findings, &[finding]);
    }

    let one_file = [(
        "mountPath: /etc/coredns}",
        "mountPath: /etc/coredns/Corefile, subPath: Corefile}",
    )];
    let cluster = Dressed::with("kubeadm", &one_file);
    cluster.set_dns_ready("False");
    let outcome = cluster.preflight();
    assert_eq!(
        outcome.values["corefile"]["configMaps"][0]["items"][0]["key"],
        "Corefile"
    );
    assert_has(&outcome.findings, &["HARM      DNS pods: none is ready"]);
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn the_cluster_ip_is_left_alone_where_taking_it_would_not_work_or_would_do_harm() {
    let policy = "---\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: dns-only, namespace: shop}, \
                  spec: {podSelector: {}, egress: [{to: [{namespaceSelector: {}}], ports: [{protocol: UDP, port: 53}]}]}}\n---";
    let calico = "---\n{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: calico-node, namespace: shop}, spec: {selector: {matchLabels: {a: b}}, \
                  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: b, env: [{name: FELIX_BPFENABLED, value: 'true'}]}]}}}}\n---";
    let allowed = policy.replace(
        "{namespaceSelector: {}}",
        "{namespaceSelector: {}}, {ipBlock: {cidr: 169.254.20.10/32}}",
    );
    let cilium = "name: cilium, namespace";
    for (distribution, edit, status, finding) in [
        (
            "kubeadm",
            ("---", &*allowed),
            0,
            "policies, the agents will not take the cluster IP",
        ),
        (
            "kubespray",
            ("name: calico-node, namespace", cilium),
            0,
            "under Cilium it may not fail open",
        ),
        ("kubeadm", ("mode: \"\"", "mode: ipvs"), 0, "IPVS mode"),
        ("kubeadm", ("---", calico), 0, "in eBPF mode"),
        (
            "kubeadm",
            ("---", policy),
            1,
            "under shop/dns-only, a new pod in shop would lose DNS over UDP at",
        ),
        (
            "kubeadm",
            (
                "name: kube-proxy, namespace",
                "name: ovnkube-node, namespace",
            ),
            1,
            "Do not install it",
        ),
        (
            "eks",
            ("value: standard", "value: strict"),
            1,
            "security groups",
        ),
        (
            "kubespray",
            ("cache 30\n        bind", "whoami\n        bind"),
            1,
            "no equivalent of whoami",
        ),
        (
            "kubespray",
            ("-localip", "-other"),
            1,
            "sends pods to 169.254.25.10",
        ),
        ("kubespray", ("6.8.0", "4.18.0"), 1, "needs Linux 5.10"),
    ] {
        let outcome = Dressed::with(distribution, &[edit]).preflight();
        assert_eq!(outcome.status, status, "{finding}");
        assert_has(&outcome.findings, &[finding]);
        assert_eq!(outcome.values["takeClusterIP"], false, "{finding}");
    }
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn what_may_not_be_read_is_called_unchecked_and_nothing_is_taken() {
    let cluster = Dressed::with("kubeadm", &[]);
    let outcome = preflight(&cluster.plane.kubeconfig_as("stranger"));
    for topic in [
        "nodes",
        "DNS Service",
        "DaemonSets",
        "kube-proxy",
        "NetworkPolicies",
        "Corefile",
        "size",
    ] {
        assert_has(
            &outcome.findings,
            &[&format!("unchecked {topic}: could not check")],
        );
    }
    assert_has(
        &outcome.findings,
        &["forbidden", "not everything could be checked"],
    );
    assert_eq!(outcome.values["takeClusterIP"], false);
    assert_eq!(outcome.values["settings"]["upstream"], "cluster-dns");
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn json_has_the_values_and_the_findings_and_a_context_can_be_chosen() {
    let cluster = Dressed::with("rke2", &[]);
    let in_context = |context| {
        let mut command = nodens();
        command.args([
            "preflight",
            "-o",
            "json",
            "--context",
            context,
            "--kubeconfig",
        ]);
        output(command.arg(cluster.plane.kubeconfig()), "")
    };
    let report: Value = serde_json::from_slice(&in_context("test").stdout).unwrap();
    assert_eq!(report["values"]["takeClusterIP"], true);
    let version = json!({"level": "found", "topic": "Kubernetes", "text": "v1.34.3"});
    assert_eq!(report["findings"][0], version);
    let absent = in_context("absent");
    assert_eq!(absent.status.code(), Some(2));
    assert_has(&text(&absent.stderr), &["absent"]);
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn under_cilium_a_node_caches_address_is_kept_and_policies_are_read() {
    let edits = [
        ("name: calico-node, namespace", "name: cilium, namespace"),
        ("name: kube-proxy, namespace", "name: other, namespace"),
    ];
    let outcome = Dressed::with("kubespray", &edits).preflight();
    assert_eq!(outcome.values["listen"], json!(["169.254.25.10"]));
    assert!(outcome.values["network"].is_null());
    assert_has(&outcome.findings, &["may not fail open"]);

    let policy = "---\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: dns-only, namespace: shop}, spec: {podSelector: {}, \
                  egress: [{to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}]}]}}\n---";
    let outcome = Dressed::with("cilium", &[("---", policy)]).preflight();
    assert_eq!(outcome.status, 1);
    assert_has(
        &outcome.findings,
        &["under shop/dns-only", "will add no Local Redirect Policy"],
    );
    assert_eq!(outcome.values["redirect"], false);
    assert_eq!(
        outcome.values["clusterDns"]["portNames"],
        json!({"udp": "udp", "tcp": "tcp"})
    );

    let outcome = Dressed::with("kubeadm", &[("---", &format!("---\n{CILIUM}\n---"))]).preflight();
    assert_eq!(outcome.values["network"], "pod");
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn every_cluster_domain_that_coredns_serves_still_resolves_on_the_node() {
    let own = "kubernetes k8s.example";
    let both = "kubernetes k8s.example cluster.local";
    let kubelet = "clusterDomain: k8s.example";
    let second_block = "cluster.local:53 {\n        kubernetes {\n            pods insecure\n        }\n    }\n    corp.example:53";
    let cases: [(&[_], _); 6] = [
        (&[(own, both)], "k8s.example"),
        (
            &[(own, "kubernetes cluster.local k8s.example")],
            "k8s.example",
        ),
        (
            &[(own, both), (kubelet, "clusterDomain: K8s.Example.")],
            "k8s.example",
        ),
        (
            &[(own, both), (kubelet, "clusterDomain: cluster.local")],
            "cluster.local",
        ),
        (&[(own, both), (kubelet, "maxPods: 110")], "k8s.example"),
        (&[("corp.example:53", second_block)], "k8s.example"),
    ];
    for (edits, domain) in cases {
        let cluster = Dressed::with("kubeadm", edits);
        let outcome = cluster.preflight();
        assert_eq!(
            (outcome.status, &outcome.values["settings"]),
            (0, &Value::Null)
        );
        let get = "-n kube-system get configmap coredns -o jsonpath={.data.Corefile}";
        let corefile = cluster.plane.kubectl(get, "");
        let (upstream, coredns) = (Mock::constant(1), Mock::constant(2));
        let agent = Launch::new()
            .objects(&cluster_ip("cart", "10.96.0.5"))
            .file("Corefile", corefile)
            .flags("--corefile Corefile")
            .flag("--cluster-dns", coredns.address.to_string())
            .flag(
                "--cluster-domain",
                outcome.values["clusterDomain"].as_str().unwrap(),
            )
            .upstream(upstream.address)
            .start();
        agent.expect(&[
            ("cart.shop.svc.k8s.example. A", "A 10.96.0.5"),
            ("cart.shop.svc.cluster.local. A", "A 10.96.0.5"),
            ("absent.shop.svc.k8s.example. A", "NXDOMAIN"),
            ("absent.shop.svc.cluster.local. A", "NXDOMAIN"),
        ]);
        assert_eq!(upstream.count(), 0, "{edits:?}");
        assert_eq!(outcome.values["clusterDomain"], domain, "{edits:?}");
    }
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn every_kind_of_policy_is_found_and_the_printed_fix_makes_preflight_pass() {
    // Its own server, since a CRD would outlive the test.
    let plane = ControlPlane::start();
    plane.apply(&fs::read_to_string(repo("tests/lab/distributions/kubeadm.yaml")).unwrap());
    plane.apply(&format!("---\n{}", CILIUM.replace("cilium", "calico-node")));
    plane.kubectl("-n kube-system create serviceaccount default", "");
    let ready = r#"{"status":{"conditions":[{"type":"Ready","status":"True"}],"podIPs":[{"ip":"10.244.0.53"}]}}"#;
    plane.kubectl(
        &format!("-n kube-system patch pod coredns-1 --subresource=status --type=merge -p {ready}"),
        "",
    );
    let verdict = || {
        let outcome = preflight(&plane.kubeconfig());
        let says_so = outcome.findings.contains("found     NetworkPolicies");
        (
            outcome.status,
            outcome.values["takeClusterIP"] == true,
            says_so,
        )
    };
    assert_eq!(verdict(), (0, true, true));

    plane.add_kind("crd.projectcalico.org/v1", "GlobalNetworkPolicy", "Cluster");
    plane.apply(
        "---\n{apiVersion: crd.projectcalico.org/v1, kind: GlobalNetworkPolicy, metadata: {name: default.deny}, spec: {types: [Egress], \
         egress: [{action: Allow, protocol: UDP, destination: {selector: 'k8s-app == \"kube-dns\"', ports: [53]}}]}}",
    );
    assert_eq!(verdict(), (1, false, false));
    let mut fix = nodens();
    plane.apply(&run(
        fix.args(["preflight", "--policies", "--kubeconfig"])
            .arg(plane.kubeconfig()),
        "",
    ));
    assert_eq!(verdict(), (0, true, true));

    plane.kubectl(
        "label namespace kube-system pod-security.kubernetes.io/enforce=baseline",
        "",
    );
    let findings = preflight(&plane.kubeconfig()).findings;
    assert_has(
        &findings,
        &["HARM      admission: ", "violates PodSecurity"],
    );
    plane.kubectl(
        "label namespace kube-system pod-security.kubernetes.io/enforce-",
        "",
    );

    plane.add_kind("crd.antrea.io/v1beta1", "ClusterNetworkPolicy", "Cluster");
    plane.apply("---\n{apiVersion: crd.antrea.io/v1beta1, kind: ClusterNetworkPolicy, metadata: {name: any}}");
    assert_eq!(verdict(), (0, false, false));
}
