//! `--watch services`.

use crate::conformance::{cases, check, cluster, upstream};
use crate::support::{
    ControlPlane, Launch, Mock, Proxy, assert_has, cluster_ip, deny, eventually, headless,
    loopback, slice,
};

fn launch(plane: &ControlPlane, cluster_dns: std::net::SocketAddr) -> Launch {
    Launch::new()
        .flag("--kubeconfig", plane.kubeconfig())
        .flags(&format!("--watch services --cluster-dns {cluster_dns}"))
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn every_answer_is_right_with_the_clusters_dns_and_none_is_wrong_without() {
    let plane = ControlPlane::shared();
    let upstream = upstream();
    plane.apply(&cluster());
    let cluster_dns = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig())
        .upstream(upstream.address)
        .start();
    let agent = launch(&plane, cluster_dns.address)
        .upstream(upstream.address)
        .start();
    check(&agent, &upstream);
    assert_eq!(agent.metric("nodens_index_objects kind=\"endpoint\""), 0);

    let alone = launch(&plane, loopback(9))
        .upstream(upstream.address)
        .start();
    let questions: Vec<_> = cases()
        .iter()
        .map(|case| case["ask"].as_str().unwrap().to_owned())
        .collect();
    let answers = questions
        .iter()
        .map(|question| (question, alone.ask(question)));
    let (unknown, known): (Vec<_>, Vec<_>) =
        answers.partition(|(_, answer)| answer.starts_with("SERVFAIL"));
    assert!(unknown.len() > 30 && known.len() > 30);
    for (question, answer) in known {
        assert_eq!(answer, cluster_dns.ask(question), "{question}");
    }
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn only_what_needs_endpoints_leaves_the_node() {
    let plane = ControlPlane::shared();
    plane.apply(
        &[
            cluster_ip("cart", "10.96.0.5"),
            headless("db"),
            crate::support::alias("ext", "cart.shop.svc.cluster.local"),
        ]
        .concat(),
    );
    let cluster_dns =
        Mock::new(|request| Some(deny(request, hickory_proto::op::ResponseCode::NXDomain)));
    let upstream = upstream();
    let agent = launch(&plane, cluster_dns.address)
        .upstream(upstream.address)
        .start();
    agent.expect(&[
        ("cart.shop.svc A", "A 10.96.0.5"),
        ("cart.shop.svc AAAA", "NODATA"),
        ("_http._tcp.cart.shop.svc SRV", "SRV 80 cart.shop.svc"),
        ("5.0.96.10.in-addr.arpa. PTR", "PTR cart.shop.svc"),
        ("ext.shop.svc A", "A 10.96.0.5, CNAME cart.shop.svc"),
        ("_other._tcp.cart.shop.svc SRV", "NXDOMAIN"),
        ("x.ext.shop.svc A", "NXDOMAIN"),
        ("a.b.db.shop.svc A", "NXDOMAIN"),
        ("www.example.com.shop.svc A", "NXDOMAIN"),
    ]);
    let (status, said) = agent.command("explain cart.shop.svc.cluster.local.");
    assert_has(&said, &["IN A 10.96.0.5"]);
    assert!(status == 0 && !said.contains("endpoint"), "{said}");
    assert_eq!(cluster_dns.count(), 0);

    let needy = [
        "db.shop.svc A",
        "db-0.db.shop.svc A",
        "_peer._tcp.db.shop.svc SRV",
        "10-1-0-1.cart.shop.svc A",
    ];
    agent.expect(&needy.map(|question| (question, "NXDOMAIN")));
    agent.expect(&[("80.2.0.192.in-addr.arpa. PTR", "PTR www.example.test.")]);
    assert_eq!((cluster_dns.count(), upstream.count()), (5, 1));
    assert_has(
        &agent.command("explain db.shop.svc.cluster.local.").1,
        &["watches Services alone"],
    );
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn the_slices_of_the_dns_service_alone_are_watched() {
    let plane = ControlPlane::shared();
    plane.apply(
        &[
            headless("dns"),
            slice("dns", 1, ["10.1.0.1"]),
            headless("db"),
            slice("db", 1, ["10.1.0.2"]),
        ]
        .concat(),
    );
    let proxy = Proxy::new(&plane);
    let flags = "--watch Services --cluster-dns-service shop/dns --check-cluster-domain off";
    let agent = Launch::new()
        .flag("--kubeconfig", &proxy.kubeconfig)
        .flags(flags)
        .start();
    let endpoints = || agent.metric("nodens_index_objects kind=\"endpoint\"");
    assert_eq!(endpoints(), 1);
    plane.apply(
        &[
            slice("db", 2, ["10.1.0.3"]),
            slice("dns", 2, ["10.1.0.4", "10.1.0.5"]),
        ]
        .concat(),
    );
    eventually("it has the new slice", || endpoints() == 3);
    let mut requests = proxy.requests();
    requests.retain(|line| line.contains("endpointslices"));
    assert!(requests.len() >= 2, "a list and a watch: {requests:?}");
    for line in requests {
        assert_has(&line, &["/namespaces/shop/", "service-name%3Ddns"]);
    }
}

#[test]
fn it_needs_the_api_and_the_clusters_dns() {
    assert_has(
        &Launch::new()
            .without_api()
            .flags("--watch services")
            .refusal(),
        &["set cluster-dns"],
    );
    let from_files = Launch::new()
        .objects("")
        .flags("--watch services --cluster-dns 127.0.0.1:9");
    assert_has(&from_files.refusal(), &["needs the API"]);
}
