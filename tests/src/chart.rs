//! The chart, as Helm renders it and as an API server takes it.

mod monitoring;
mod values;

use std::process::Command;

use serde_json::Value;

use crate::support::{ControlPlane, assert_has, eventually, nodens, output, repo, run, text};

fn helm(arguments: &str) -> Command {
    let mut command = Command::new("helm");
    command
        .current_dir(repo("manifests"))
        .args(["template", "nodens", "chart"])
        .args(arguments.split_whitespace());
    command
}

pub(crate) fn render(arguments: &str) -> String {
    run(&mut helm(arguments), "")
}

pub(crate) fn rendered(arguments: &str, kind: &str) -> Value {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render(arguments)).unwrap();
    objects
        .into_iter()
        .find(|object| object["kind"] == kind)
        .unwrap()
}

/// Runs `check-config` as the agent's pod would start. Returns the pod's arguments, and what is printed.
pub(crate) fn check_config(manifests: &str, more: &str) -> (String, String) {
    let objects: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap();
    let object = |kind: &str| {
        let is_it = |one: &&Value| one["kind"] == kind && one["metadata"]["name"] == "nodens";
        objects.iter().find(is_it).unwrap()
    };
    let folder = tempfile::TempDir::new().unwrap();
    for (name, content) in object("ConfigMap")["data"].as_object().unwrap() {
        std::fs::write(folder.path().join(name), content.as_str().unwrap()).unwrap();
    }
    let container = &object("DaemonSet")["spec"]["template"]["spec"]["containers"][0];
    let in_the_pod = |argument: &Value| {
        let argument = argument.as_str().unwrap().replace("/etc/nodens/", "");
        argument
            .replace("$(POD_IP)", "127.0.0.1")
            .replace("$(POD_IPS)", "127.0.0.1")
            .replace("$(NODE_NAME)", "node")
    };
    let arguments: Vec<_> = container["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(in_the_pod)
        .collect();
    let mut check = nodens();
    check.current_dir(&folder).arg("check-config");
    check.args(&arguments[1..]).args(more.split_whitespace());
    (arguments.join(" "), run(&mut check, ""))
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn the_plain_manifest_is_what_the_chart_renders_at_this_version() {
    let plain = std::fs::read_to_string(repo("manifests/nodens.yaml")).unwrap();
    assert_eq!(
        plain.split_once('\n').unwrap().1,
        render(""),
        "run scripts/manifests"
    );
    assert_has(
        &plain,
        &[concat!("image: \"nodens:", env!("CARGO_PKG_VERSION"), "\"")],
    );
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn what_can_be_reloaded_goes_in_the_file_and_nothing_else_does() {
    let settings = r#"--set-json settings={"ttl":9,"cacheSize":33554432,"hosts-file":"extra","routes":{"corp.example":["192.0.2.53"]}}"#;
    let arguments = format!("{settings} --set files.extra=#");
    let map = rendered(&arguments, "ConfigMap");
    let dir = tempfile::TempDir::new().unwrap();
    for (name, content) in map["data"].as_object().unwrap() {
        std::fs::write(dir.path().join(name), content.as_str().unwrap()).unwrap();
    }
    let checked = run(
        nodens().current_dir(&dir).args([
            "check-config",
            "--config",
            "nodens.yaml",
            "--upstream=127.0.0.1",
            "--cluster-dns=127.0.0.2",
        ]),
        "",
    );
    assert_has(&checked, &["forward corp.example. to 192.0.2.53:53"]);
    assert_has(
        &render(&arguments),
        &["- --cache-size\n        - \"33554432\""],
    );

    let help = run(nodens().args(["serve", "--help"]), "");
    let startup = help.split_once("Read at start-up only:").unwrap().1.lines();
    let flags: Vec<_> = startup
        .filter_map(|line| line.strip_prefix("      --")?.split([' ', '[']).next())
        .collect();
    assert!(flags.len() > 20);
    for flag in flags {
        let rendering = output(&mut helm(&format!("--set settings.{flag}=marked")), "");
        if rendering.status.success() {
            let manifests = text(&rendering.stdout);
            assert_has(&manifests, &[&format!("- --{flag}\n        - marked\n")]);
            assert!(
                !manifests.contains(&format!("{flag}: marked")),
                "{flag} would wait for a restart"
            );
        } else {
            let refusal = format!("settings.{flag} belongs to the chart");
            assert_has(&text(&rendering.stderr), &[&refusal]);
        }
    }
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn a_key_means_the_same_in_every_spelling() {
    for key in ["cachesize", "CacheSize", "CACHE_SIZE", "ca-che_size"] {
        let manifests = render(&format!("--set settings.{key}=9Mi"));
        assert_has(&manifests, &["- --cache-size\n        - 9Mi\n"]);
        assert_eq!(manifests.matches("9Mi").count(), 1);
    }
    let live = "--set settings.MAXTTL=7,settings.ROUTES.corp.Min_Ttl=3,settings.kubeDnsConfig=/own";
    let map = rendered(
        &format!("{live},corefile.follow=false,updateStrategy.type=OnDelete"),
        "ConfigMap",
    );
    assert_eq!(
        map["data"]["nodens.yaml"],
        "MAXTTL: 7\nROUTES:\n  corp:\n    Min_Ttl: 3\nkube-dns-config: /own\n"
    );
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn the_check_of_the_settings_runs_where_an_agent_could_and_avoids_nodes_that_are_down() {
    let plane = ControlPlane::shared();
    let node = |name: &str, ready: &str| {
        let object = format!(
            "{{apiVersion: v1, kind: Node, metadata: {{name: {name}, labels: {{kubernetes.io/os: linux}}}}, \
             status: {{conditions: [{{type: Ready, status: '{ready}'}}]}}}}"
        );
        plane.apply(&format!("---\n{object}"));
    };
    let arguments = format!(
        "--dry-run=server --kubeconfig {} --set imagePullSecrets[0].name=mine,tolerations[0].key=ours",
        plane.kubeconfig().display()
    );
    plane.kubectl("-n kube-system create serviceaccount default", "");
    node("down", "Unknown");
    assert!(!render(&arguments).contains("kind: Job"));
    node("up", "True");
    let pod = &rendered(&arguments, "Job")["spec"]["template"]["spec"];
    assert_eq!(pod["imagePullSecrets"][0]["name"], "mine");
    assert_eq!(pod["tolerations"][0]["key"], "ours");
    assert_has(
        &pod["affinity"].to_string(),
        &[r#""operator":"NotIn","values":["down"]"#],
    );
    plane.kubectl(
        "apply --dry-run=server --validate=strict -f -",
        &render(&arguments),
    );
    let teardown = render(&format!("{arguments},teardown=true"));
    assert!(teardown.contains("name: nodens-await-teardown") && !teardown.contains("check-config"));
    for without in ["checkSettings=false", "nodeSelector.a=b"] {
        assert!(!render(&format!("{arguments},{without}")).contains("kind: Job"));
    }
    plane.kubectl("delete node up down", "");
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn the_default_resources_are_those_of_the_sizing_table() {
    let requests = &rendered("", "DaemonSet")["spec"]["template"]["spec"]["containers"][0]["resources"]
        ["requests"];
    let page = std::fs::read_to_string(repo("docs/performance.md")).unwrap();
    let row = page
        .lines()
        .find(|line| line.contains("the chart's default"))
        .unwrap();
    assert_has(
        row,
        &[&format!("cpu: {}, memory: {}", requests["cpu"], requests["memory"]).replace('"', "")],
    );
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn the_agent_may_only_list_and_watch() {
    let role = rendered("", "ClusterRole");
    let mut resources = Vec::new();
    for rule in role["rules"].as_array().unwrap() {
        assert_eq!(rule["verbs"], serde_json::json!(["list", "watch"]));
        let names = rule["resources"].as_array().unwrap();
        resources.extend(names.iter().map(|name| name.as_str().unwrap()));
    }
    resources.sort_unstable();
    assert_eq!(resources, ["endpointslices", "namespaces", "services"]);
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn a_mistyped_or_contradictory_value_is_refused() {
    for (arguments, why) in [
        ("--set takeClusterIp=true", "takeClusterIp"),
        ("--set network=bridge", "network"),
        ("--set listSpread=off", "listSpread"),
        ("--set settings.cache-sise=1Mi", "settings.cache-sise: "),
        ("--set settings.config=other.yaml", "settings.config: "),
        (
            "--set settings.Routes.corp.upstreem=192.0.2.53",
            "settings.routes.corp.upstreem: ",
        ),
        (
            "--set settings.routes.corp.ttl=5",
            "settings.routes.corp.ttl: ",
        ),
        (
            "-f values/cilium.yaml -f values/cluster-ip.yaml",
            "need network: host",
        ),
        ("--set settings.policies.a.select=b", "set watchPods=true"),
        (
            "--set settings.policies.a.select=b,watchPods=true",
            "set nodeNetworks",
        ),
        ("--set podLabels.k8s-app=kube-dns", "behind the DNS Service"),
        (
            "--set commonLabels.a=b,clusterDns.selector.a=b",
            "behind the DNS Service",
        ),
    ] {
        let refusal = output(&mut helm(arguments), "");
        assert!(!refusal.status.success());
        assert_has(&text(&refusal.stderr), &[why]);
    }
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn a_real_api_server_takes_every_values_file_and_helm_copies_the_dns_pods_ports() {
    let plane = ControlPlane::shared();
    for file in std::fs::read_dir(repo("manifests/values")).unwrap() {
        let arguments = format!("-f values/{}", file.unwrap().file_name().display());
        plane.kubectl(
            "apply --dry-run=server --validate=strict -f -",
            &render(&arguments),
        );
    }
    plane.kubectl(
        "apply --dry-run=server --validate=strict -f -",
        &std::fs::read_to_string(repo("manifests/examples/network-policy.yaml")).unwrap(),
    );

    let dns = "{apiVersion: v1, kind: Service, metadata: {name: kube-dns, namespace: kube-system}, spec: {selector: {app: odd}, \
               ports: [{name: a, port: 53, protocol: UDP, targetPort: 5353}, {name: b, port: 53, targetPort: tcp-53}]}}";
    plane.apply(&format!("---\n{dns}"));
    let service = rendered(
        &format!(
            "--dry-run=server --kubeconfig {}",
            plane.kubeconfig().display()
        ),
        "Service",
    );
    let targets: Vec<_> = service["spec"]["ports"]
        .as_array()
        .unwrap()
        .iter()
        .map(|port| port["targetPort"].to_string())
        .collect();
    assert_eq!(targets, ["5353", "\"tcp-53\""].repeat(2));
    assert_eq!(service["spec"]["selector"]["app"], "odd");
}

#[test]
#[ignore = "needs Kubernetes and Helm; scripts/test runs it"]
fn the_agents_queue_apart_from_the_scheduler() {
    let plane = ControlPlane::shared();
    plane.apply(&render(""));
    let uid =
        |object: &str| plane.kubectl(&format!("get {object} -o jsonpath={{.metadata.uid}}"), "");
    let level = uid("prioritylevelconfiguration/nodens");
    // The response's headers name the schema and the level.
    let headers = |user: &str, path: &str| {
        let mut get = plane.command(&format!("get -v8 --as {user} --raw {path}"));
        text(&output(&mut get, "").stderr)
    };
    // A refusal by RBAC has these headers too, but a request that never arrived has none.
    let schedulers_level = uid("prioritylevelconfiguration/workload-high");
    for (path, schema) in [
        (
            "/apis/discovery.k8s.io/v1/endpointslices",
            "nodens-full-lists",
        ),
        ("/api/v1/services?watch=true&timeoutSeconds=1", "nodens"),
        ("/api/v1/namespaces/default/services", "nodens"),
    ] {
        let wanted = [uid(&format!("flowschema/{schema}")), level.clone()];
        eventually(&format!("{path} falls under {schema}"), || {
            let headers = headers("system:serviceaccount:kube-system:nodens", path);
            wanted.iter().all(|uid| headers.contains(uid))
        });
        assert_has(
            &headers("system:kube-scheduler", path),
            &[&schedulers_level],
        );
    }
    assert!(!render("--kube-version 1.28.0").contains("FlowSchema"));
}
