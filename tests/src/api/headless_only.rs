//! `--watch headless`.

use std::net::SocketAddr;

use crate::conformance::{check, cluster, upstream};
use crate::support::{
    ControlPlane, Launch, assert_has, cluster_ip, eventually, headless, loopback, slice,
};

const MANAGED: &str = "endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io";
const HEADLESS: &str = "service.kubernetes.io/headless=";

fn launch(plane: &ControlPlane, cluster_dns: SocketAddr) -> Launch {
    Launch::new()
        .flag("--kubeconfig", plane.kubeconfig())
        .flags(&format!("--watch headless --cluster-dns {cluster_dns}"))
}

/// Labels the slices as the usual controller would have, but for those that name another manager.
fn label_as_the_controller_does(plane: &ControlPlane) {
    let select = "-A -l !endpointslice.kubernetes.io/managed-by,kubernetes.io/service-name";
    plane.kubectl(&format!("label endpointslices {select} {MANAGED}"), "");
    let names = r#"jsonpath={.items[?(@.spec.clusterIP=="None")].metadata.name}"#;
    let services = plane.kubectl(&format!("get services -A -o {names}"), "");
    for service in services.split(' ') {
        let select = format!("-A -l {MANAGED},kubernetes.io/service-name={service}");
        plane.kubectl(
            &format!("label endpointslices --overwrite {select} {HEADLESS}"),
            "",
        );
    }
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn every_answer_is_right_and_those_of_headless_services_need_no_other_server() {
    let plane = ControlPlane::shared();
    let upstream = upstream();
    plane.apply(&cluster());
    label_as_the_controller_does(&plane);
    let cluster_dns = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig())
        .upstream(upstream.address)
        .start();
    let agent = launch(&plane, cluster_dns.address)
        .upstream(upstream.address)
        .start();
    check(&agent, &upstream);
    let endpoints = "nodens_index_objects kind=\"endpoint\"";
    assert!(agent.metric(endpoints) < cluster_dns.metric(endpoints));

    let alone = launch(&plane, loopback(9))
        .upstream(upstream.address)
        .start();
    let mut from_slices = 0;
    for case in crate::conformance::cases() {
        let question = case["ask"].as_str().unwrap();
        let answer = alone.ask(question);
        // The five faults of docs/records.md are in this namespace. A PTR needs the other Services too.
        let expected = cluster_dns.ask(question);
        let is_pets = question.contains(".pets.svc");
        if is_pets || !answer.starts_with("SERVFAIL") {
            assert_eq!(answer, expected, "{question}");
        }
        from_slices += usize::from(is_pets);
    }
    assert!(from_slices > 20, "{from_slices}");
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_slice_is_followed_from_one_watch_to_the_other_and_out_of_both() {
    let plane = ControlPlane::shared();
    let objects = [
        headless("db"),
        slice("db", 1, ["10.1.0.1"]),
        cluster_ip("cart", "10.96.0.5"),
    ];
    plane.apply(&objects.concat());
    let agent = launch(&plane, loopback(9)).start();
    let db = ("db.shop.svc A", "A 10.1.0.1");
    agent.expect(&[
        db,
        ("cart.shop.svc A", "A 10.96.0.5"),
        ("10-1-0-9.cart.shop.svc A", "SERVFAIL"),
    ]);
    assert_has(
        &agent
            .command("explain 10-1-0-9.cart.shop.svc.cluster.local.")
            .1,
        &["leaves this name to the cluster's DNS"],
    );

    let events = |resource: &str| {
        let name = format!("nodens_kubernetes_watch_events_total resource=\"{resource}\"");
        agent.find_metric(&name).unwrap_or(0)
    };
    let label =
        |labels: &str| plane.kubectl(&format!("-n shop label endpointslice db-1 {labels}"), "");
    label(&format!("{MANAGED} {HEADLESS}"));
    eventually("both watches have told of it", || {
        events("endpointslices") > 0 && events("unmanaged-endpointslices") > 0
    });
    agent.await_answer(db.0, db.1);
    label("service.kubernetes.io/headless-");
    agent.await_answer(db.0, "NXDOMAIN");
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_tenants_slice_does_not_displace_the_ptr_of_another_pod() {
    let plane = ControlPlane::shared();
    let own = cluster_ip("cart", "10.96.0.5") + &slice("cart", 1, ["10.1.0.1"]);
    let tenants = (headless("db") + &slice("db", 1, ["10.1.0.1"])).replace("shop", "default");
    plane.apply(&(own + &tenants));
    label_as_the_controller_does(&plane);
    let cluster_dns = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig())
        .start();
    let both = "PTR 10-1-0-1.cart.shop.svc, PTR 10-1-0-1.db.default.svc";
    (launch(&plane, cluster_dns.address).start()).expect(&[("1.0.1.10.in-addr.arpa. PTR", both)]);
}
