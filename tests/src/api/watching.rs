//! Changes, permissions and bad objects.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use crate::support::{ControlPlane, Launch, assert_has, cluster_ip, eventually, headless, slice};

/// kubernetes/kubernetes#92559
#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_slices_creation_change_and_deletion_show_in_the_next_answers() {
    let plane = ControlPlane::shared();
    plane.apply(&headless("kv"));
    let agent = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig())
        .start();
    let a = "kv-1.kv.shop.svc A";
    let aaaa = "kv-1.kv.shop.svc AAAA";
    let ptr = "2.1.244.10.in-addr.arpa. PTR";
    // The very next answer after the event is applied must show it.
    let applied = |endpoints| {
        eventually("the event is applied", || {
            agent.metric("nodens_index_objects kind=\"endpoint\"") == endpoints
        });
    };
    agent.expect(&[(a, "NXDOMAIN"), (aaaa, "NXDOMAIN")]);

    plane.apply(&slice("kv", 1, ["10.244.1.1 hostname: kv-1"]));
    applied(1);
    agent.expect(&[(a, "A 10.244.1.1"), (aaaa, "NODATA")]);

    plane.apply(&slice(
        "kv",
        1,
        ["10.244.1.1 hostname: kv-0", "10.244.1.2 hostname: kv-1"],
    ));
    applied(2);
    agent.expect(&[(a, "A 10.244.1.2"), (ptr, "PTR kv-1.kv.shop.svc")]);

    plane.kubectl("-n shop delete endpointslice kv-1", "");
    applied(0);
    agent.expect(&[
        (a, "NXDOMAIN"),
        ("kv.shop.svc A", "NXDOMAIN"),
        (ptr, "SERVFAIL"),
    ]);

    plane.kubectl("create namespace late", "");
    agent.await_answer("late.svc A", "NODATA");
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_refused_list_names_the_permission_and_recovers_when_it_is_granted() {
    let plane = ControlPlane::shared();
    let grant = |resources| {
        plane.kubectl(
            &format!("create clusterrole {resources} --verb list,watch --resource {resources}"),
            "",
        );
        plane.kubectl(
            &format!(
                "create clusterrolebinding {resources} --clusterrole {resources} --user agent"
            ),
            "",
        );
    };
    grant("services,namespaces");
    let agent = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig_as("agent"))
        .spawn();
    let remedy = "the verbs list and watch on endpointslices in the API group \"discovery.k8s.io\"";
    agent.await_log(remedy);
    eventually("readiness says so", || {
        agent.http("/readyz").1.contains(remedy)
    });
    assert_eq!(
        (agent.http("/readyz").0, agent.http("/livez").0),
        (503, 200)
    );
    agent.expect(&[
        ("ghost.shop.svc A", "SERVFAIL"),
        ("1.0.96.10.in-addr.arpa. PTR", "SERVFAIL"),
    ]);

    grant("endpointslices");
    agent.await_answer("kubernetes.default.svc A", "A 10.96.0.1");
    assert_eq!(agent.http("/readyz").0, 200);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn an_object_that_cannot_be_read_is_counted_logged_once_and_skipped() {
    let plane = ControlPlane::shared();
    // The API allows a label of any length here; DNS does not.
    let unreadable = |n| crate::support::alias("long", &format!("{}.example", "x".repeat(n)));
    plane.apply(&[unreadable(64), cluster_ip("cart", "10.96.0.5")].concat());
    let agent = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig())
        .start();
    plane.apply(&[unreadable(65), cluster_ip("till", "10.96.0.6")].concat());
    agent.await_answer("till.shop.svc A", "A 10.96.0.6");
    agent.expect(&[
        ("cart.shop.svc A", "A 10.96.0.5"),
        ("long.shop.svc A", "NXDOMAIN"),
    ]);
    assert_eq!(agent.metric("nodens_kubernetes_skipped_objects_total"), 2);
    assert_eq!(agent.log().matches("skipping an object").count(), 1);
    assert_has(&agent.log(), &["object=shop/long"]);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_list_that_is_large_enough_to_be_compressed_is_read_whole() {
    let plane = ControlPlane::shared();
    // The API server compresses from 128 KiB on.
    let hostname = "h".repeat(50);
    let slices = (0..4).map(|n| {
        let endpoint = |i| {
            format!(
                "10.{n}.{}.{} hostname: {hostname}-{n}-{i}",
                i / 250 + 1,
                i % 250 + 1
            )
        };
        slice("db", n, (0..1000).map(endpoint))
    });
    plane.apply(&(headless("db") + &slices.collect::<String>()));
    let agent = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig())
        .start();
    assert_eq!(agent.metric("nodens_index_objects kind=\"endpoint\""), 4000);
    agent.expect(&[(&format!("{hostname}-3-999.db.shop.svc A"), "A 10.3.4.250")]);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_supervised_server_gets_a_renewed_token_that_it_cannot_read_itself() {
    let plane = ControlPlane::shared();
    plane.apply(&cluster_ip("cart", "10.96.0.5"));
    plane.kubectl("-n shop create serviceaccount renewed", "");
    plane.kubectl("create clusterrolebinding renewed --clusterrole cluster-admin --serviceaccount shop:renewed", "");
    let (admin, _) = plane.kubeconfig_and_server();
    let (cluster, _) = admin.split_once("  user:\n").unwrap();
    let kubeconfig = format!("{cluster}  user:\n    tokenFile: token\n");
    let launch = Launch::new()
        .file("kubeconfig", kubeconfig)
        .file("token", "expired");
    let (token, new) = (
        launch.dir.path().join("token"),
        launch.dir.path().join("new"),
    );
    fs::set_permissions(launch.dir.path(), fs::Permissions::from_mode(0o700)).unwrap();
    let path = launch.dir.path().join("kubeconfig");
    let agent = launch
        .flags("--supervise")
        .flag("--kubeconfig", path)
        .spawn();
    agent.await_log("401");

    fs::write(
        &new,
        plane.kubectl("-n shop create token renewed", "").trim(),
    )
    .unwrap();
    fs::rename(new, token).unwrap();
    agent.await_answer("cart.shop.svc A", "A 10.96.0.5");
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn the_nodes_own_label_gives_its_zone() {
    let plane = ControlPlane::shared();
    let service = headless("db").replace(
        "clusterIP: None",
        "clusterIP: None, trafficDistribution: PreferClose",
    );
    let endpoints = slice("db", 1, ["10.1.0.1 zone: east", "10.1.0.2 zone: west"]);
    let node = "---\n{apiVersion: v1, kind: Node, metadata: {name: one, labels: {topology.kubernetes.io/zone: west}}}";
    plane.apply(&(service + &endpoints + node));
    let launch = Launch::new().flag("--kubeconfig", plane.kubeconfig());
    let agent = launch
        .env("NODE_NAME", "one")
        .flags("--same-zone prefer")
        .start();
    agent.await_answer("db.shop.svc A", "A 10.1.0.2");
}
