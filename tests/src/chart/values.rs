//! The values that people expect of any chart.

use std::process::Command;

use serde_json::{Value, json};

use super::{render, rendered};
use crate::support::{ControlPlane, assert_has, output, repo, run, text};

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn each_reaches_its_place_and_a_real_api_server_takes_the_result() {
    let plane = ControlPlane::shared();
    plane.kubectl("-n kube-system create serviceaccount default", "");
    let values = "-f ../tests/promises/values-format-1-more.yaml";
    let kubeconfig = plane.kubeconfig();
    let manifests = render(&format!(
        "{values} --dry-run=server --kubeconfig {}",
        kubeconfig.display()
    ));
    plane.kubectl("apply --dry-run=server --validate=strict -f -", &manifests);
    assert_has(&manifests, &["helm.sh/hook: test"]);
    for object in serde_saphyr::from_multiple::<Value>(&manifests).unwrap() {
        assert_eq!(
            object["metadata"]["labels"]["team"], "mark01",
            "{}",
            object["kind"]
        );
    }
    let daemon_set = rendered(values, "DaemonSet");
    for (path, want) in [
        ("/updateStrategy", json!({"type": "OnDelete"})),
        ("/template/metadata/labels/team", json!("mark01")),
        ("/template/spec/serviceAccountName", json!("mark07")),
        (
            "/template/spec/securityContext/seLinuxOptions/type",
            json!("mark05"),
        ),
        (
            "/template/spec/securityContext/seccompProfile/type",
            json!("RuntimeDefault"),
        ),
        ("/template/spec/volumes/5/configMap/name", json!("mark03")),
        ("/template/spec/containers/0/env/3/value", json!("mark02")),
        (
            "/template/spec/containers/0/volumeMounts/5/mountPath",
            json!("/mark04"),
        ),
        (
            "/template/spec/containers/0/securityContext/readOnlyRootFilesystem",
            json!(false),
        ),
        (
            "/template/spec/containers/0/securityContext/capabilities/add/0",
            json!("NET_ADMIN"),
        ),
    ] {
        assert_eq!(daemon_set["spec"].pointer(path), Some(&want), "{path}");
    }
    assert_has(&manifests, &["image: \"nodens@sha256:0123", "role: mark08"]);
    assert_eq!(
        rendered(values, "ClusterRoleBinding")["subjects"][0]["name"],
        "mark07"
    );
    assert!(!render("--set serviceAccount.create=false").contains("\nkind: ServiceAccount"));
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn settings_go_out_one_node_at_a_time_only_if_that_is_asked_for() {
    let spec = |values: &str| rendered(&format!("--set {values}"), "DaemonSet")["spec"].take();
    assert_eq!(spec("settings.ttl=1"), spec("settings.ttl=2"));
    let rolling = spec("rollout.settings=true,settings.ttl=1");
    assert_ne!(rolling, spec("rollout.settings=true,settings.ttl=2"));
    assert_eq!(
        rolling["updateStrategy"]["rollingUpdate"],
        json!({"maxSurge": 1, "maxUnavailable": 0})
    );
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn another_namespace_for_helm_is_not_ignored_in_silence() {
    let plane = ControlPlane::shared();
    let notes = |namespace| {
        let mut helm = Command::new("helm");
        helm.env("KUBECONFIG", plane.kubeconfig());
        helm.args(["install", "--dry-run=server", "-n", namespace, "nodens"]);
        let said = run(helm.arg(repo("manifests/chart")), "");
        said.split_once("NOTES:").unwrap().1.to_owned()
    };
    let warning = "WARNING: nodens goes into kube-system";
    assert_has(
        &notes("shop"),
        &[warning, "-n shop; kubectl -n kube-system logs nodens-test"],
    );
    let elsewhere = format!(
        "--dry-run=server --kubeconfig {} --set namespace=shop",
        plane.kubeconfig().display()
    );
    let refusal = output(&mut super::helm(&elsewhere), "");
    assert_has(
        &text(&refusal.stderr),
        &["the cluster's DNS is not in the namespace shop"],
    );
    assert!(!notes("kube-system").contains(warning));
    assert_has(&render("-n shop"), &[warning]);
}

#[test]
#[ignore = "needs kubectl; scripts/test runs it"]
fn kustomize_builds_the_plain_manifest() {
    let built = run(
        Command::new("kubectl")
            .arg("kustomize")
            .arg(repo("manifests")),
        "",
    );
    assert_has(&built, &["kind: DaemonSet", "name: nodens-cluster-dns"]);
}

#[test]
fn the_readme_has_every_value() {
    let readme = std::fs::read_to_string(repo("manifests/chart/README.md")).unwrap();
    let values = std::fs::read_to_string(repo("tests/promises/values.txt")).unwrap();
    let paths: Vec<_> = values
        .lines()
        .filter(|line| line.starts_with('/') && !line.contains(' '))
        .collect();
    for path in paths.iter().filter(|&&path| path != "/global") {
        let is_leaf = !paths
            .iter()
            .any(|other| other.starts_with(&format!("{path}/")));
        if is_leaf {
            assert_has(&readme, &[&format!("`{}`", path[1..].replace('/', "."))]);
        }
    }
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn a_grant_comes_only_with_the_setting_that_needs_it() {
    let parts = ["serviceimports", "resources: [nodes]"];
    let plain =
        render("-s templates/rbac.yaml --set settings.same-zone=off,settings.multicluster=Off");
    assert!(parts.iter().all(|part| !plain.contains(part)));
    let settings = "settings.sameZone=prefer,settings.MultiCluster=clusterset.local,settings.query-log.rcodes={SERVFAIL}";
    let manifests = render(&format!("--set {settings}"));
    assert_has(&manifests, &parts);
    let (_, checked) = super::check_config(&manifests, "");
    assert_has(
        &checked,
        &["serve ServiceImports", "log every query with SERVFAIL"],
    );
}

#[test]
#[ignore = "needs helm; scripts/test runs it"]
fn the_metrics_can_be_put_on_loopback_and_a_pod_on_its_own_network_is_supervised() {
    assert_has(
        &render("-f ../tests/promises/values-format-1-newest.yaml"),
        &["'[127.0.0.1]:9253'"],
    );
    assert_has(&render("--set network=pod"), &["- --supervise"]);
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn the_settings_of_one_rollout_are_refused_by_the_agents_of_another() {
    let split = |values: &str| {
        let manifests = render(&format!("--set {values}"));
        let objects = manifests.split("---\n").map(str::to_owned);
        objects.partition::<Vec<_>, _>(|it| it.contains("kind: DaemonSet"))
    };
    let agent = split("settings.ttl=1").0;
    for (values, is_taken) in [
        ("settings.ttl=2", true),
        ("clusterDomain=a.example", false),
        ("image.tag=b", false),
    ] {
        let mixed = [split(values).1, agent.clone()].concat().join("---\n");
        let checked =
            std::panic::catch_unwind(|| super::check_config(&mixed, "--upstream 127.0.0.1"));
        let refusal = checked
            .err()
            .and_then(|panic| panic.downcast::<String>().ok());
        let is_refused = refusal.is_some_and(|text| text.contains("belongs to another rollout"));
        assert_eq!(is_refused, !is_taken, "{values}");
    }
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn the_redirect_is_rendered_where_cilium_has_the_kind_and_nobody_has_made_one() {
    let plane = ControlPlane::start();
    let has_redirect = |values: &str| {
        let kubeconfig = plane.kubeconfig();
        let arguments = format!(
            "--dry-run=server --kubeconfig {} -f values/cilium.yaml {values}",
            kubeconfig.display()
        );
        render(&arguments).contains("kind: CiliumLocalRedirectPolicy")
    };
    assert!(!has_redirect(""));
    assert_has(
        &render("--set network=pod,redirect=true"),
        &["kind: CiliumLocalRedirectPolicy"],
    );
    plane.add_kind("cilium.io/v2", "CiliumLocalRedirectPolicy", "Namespaced");
    assert!(has_redirect("") && !has_redirect("--set redirect=false"));
    plane.apply(&std::fs::read_to_string(repo("manifests/examples/cilium-redirect.yaml")).unwrap());
    assert!(!has_redirect("") && !has_redirect("--set redirect=true"));
}

#[test]
fn coredns_is_closed_to_exactly_the_namespaces_that_an_enforced_policy_selects_whole() {
    let with = |policies: Value| {
        let policies = policies.to_string().replace(' ', r"\u0020");
        format!(
            "--set watchPods=true,nodeNetworks={{10.0.0.0/24}} --set-json settings.policies={policies}"
        )
    };
    let open = json!({
        "a": {"select": "a", "outside": [], "Mode": "Audit"},
        "b": {"select": "b", "outside": [], "pods": "c"},
    });
    assert!(!render(&with(open)).contains("nodens-dns-policies"));
    let closed = with(json!({
        "a": {"select": "tenant", "cluster": "none"},
        "b": {"select": "tier in (x, y), env!=dev", "outside": []},
    }));
    assert!(
        !render(&format!("{closed} --set closeClusterDns=false")).contains("nodens-dns-policies")
    );
    let peers = &rendered(&closed, "NetworkPolicy")["spec"]["ingress"][0]["from"];
    let no_tenant = json!({"key": "tenant", "operator": "DoesNotExist"});
    assert_eq!(
        [0, 1].map(|n| &peers[n]["namespaceSelector"]["matchExpressions"]),
        [
            &json!([no_tenant, {"key": "tier", "operator": "NotIn", "values": ["x", "y"]}]),
            &json!([no_tenant, {"key": "env", "operator": "In", "values": ["dev"]}]),
        ]
    );
    assert_eq!(peers[3], json!({"ipBlock": {"cidr": "10.0.0.0/24"}}));
}
