//! The zone's answers, beyond the conformance cases.

use std::collections::BTreeSet;

use hickory_proto::op::Edns;
use hickory_proto::rr::RData;

use crate::conformance;
use crate::support::{Agent, Launch, Mock, alias, cluster_ip, headless, query, slice, summary};

fn serving(objects: &[String]) -> (Agent, Mock) {
    let upstream = Mock::constant(1);
    (
        Launch::new()
            .objects(&objects.concat())
            .upstream(upstream.address)
            .start(),
        upstream,
    )
}

fn farm(size: usize) -> Vec<String> {
    let addresses: Vec<_> = (0..size)
        .map(|n| format!("10.1.{}.{}", n / 250, n % 250 + 1))
        .collect();
    addresses
        .chunks(100)
        .enumerate()
        .map(|(n, chunk)| slice("farm", n, chunk))
        .chain([headless("farm")])
        .collect()
}

/// coredns/coredns#5733
#[test]
fn an_external_name_captures_nothing_beneath_it() {
    let (agent, _) = serving(&[alias("test", "edge.vendor.example")]);
    agent.expect(&[
        ("api.test.shop.svc A", "NXDOMAIN"),
        ("www.api.test.shop.svc A", "NXDOMAIN"),
    ]);
}

/// coredns/coredns#5736
#[test]
fn existence_does_not_depend_on_the_type() {
    let (agent, _) = serving(&[cluster_ip("cart", "10.96.0.5")]);
    for qtype in ["TXT", "MX", "SOA", "NS", "CNAME", "PTR", "HTTPS"] {
        agent.expect(&[
            (&format!("ghost.shop.svc {qtype}"), "NXDOMAIN"),
            (&format!("cart.shop.svc {qtype}"), "NODATA"),
        ]);
    }
}

/// coredns/coredns#846
#[test]
fn a_namespace_is_nodata() {
    let (agent, _) = serving(&[cluster_ip("cart", "10.96.0.5")]);
    agent.expect(&[
        ("shop.svc A", "NODATA"),
        ("nowhere.svc A", "NXDOMAIN"),
        ("shop.pod A", "NODATA"),
        ("dns A", "NODATA"),
    ]);
}

/// coredns/coredns#2324
#[test]
fn an_address_as_external_name_is_nxdomain() {
    let (agent, upstream) = serving(&[alias("legacy", "192.0.2.7")]);
    assert_eq!(
        (agent.ask("legacy.shop.svc A").as_str(), upstream.count()),
        ("NXDOMAIN", 0)
    );
}

/// kubernetes/kubernetes#78384
#[test]
fn an_external_name_may_end_in_a_dot() {
    let (agent, _) = serving(&[alias("pay", "gw.vendor.example.")]);
    assert_eq!(agent.ask("pay.shop.svc CNAME"), "CNAME gw.vendor.example.");
}

/// coredns/coredns#2038
#[test]
fn aliases_inside_the_cluster_need_no_upstream() {
    let (agent, upstream) = serving(&[
        alias("db", "pg.data.svc.cluster.local"),
        cluster_ip("pg", "10.96.0.40").replace("shop", "data"),
        alias("ping", "pong.shop.svc.cluster.local"),
        alias("pong", "ping.shop.svc.cluster.local"),
        alias("dangling", "ghost.shop.svc.cluster.local"),
    ]);
    agent.expect(&[
        ("db.shop.svc A", "A 10.96.0.40, CNAME pg.data.svc"),
        ("ping.shop.svc A", "SERVFAIL"),
        ("dangling.shop.svc A", "NXDOMAIN, CNAME ghost.shop.svc"),
    ]);
    assert_eq!(upstream.count(), 0);
}

#[test]
fn a_chain_may_have_eight_aliases() {
    let links = (0..9).map(|n| {
        alias(
            &format!("a{n}"),
            &format!("a{}.shop.svc.cluster.local", n + 1),
        )
    });
    let (agent, _) = serving(
        &links
            .chain([cluster_ip("a9", "10.96.0.9")])
            .collect::<Vec<_>>(),
    );
    assert_eq!(agent.udp(&query("a1.shop.svc A")).answers.len(), 9);
    assert_eq!(agent.ask("a0.shop.svc A"), "SERVFAIL");
}

/// coredns/coredns#7430
#[test]
fn an_ipv6_label_never_ends_in_a_dash() {
    let (agent, _) = serving(&[headless("ring"), slice("ring", 1, ["fd00:7::"])]);
    agent.expect(&[
        (
            "_peer._tcp.ring.shop.svc SRV",
            "SRV 7000 fd00-7--0.ring.shop.svc",
        ),
        ("fd00-7--0.ring.shop.svc AAAA", "AAAA fd00:7::"),
    ]);
}

/// coredns/coredns#3930
#[test]
fn a_large_set_has_equal_weights_and_fits_its_transport() {
    let (agent, _) = serving(&farm(150));
    for question in ["farm.shop.svc A", "farm.shop.svc SRV"] {
        let mut message = query(question);
        let plain = agent.udp(&message);
        let whole = agent.tcp(&message);
        message.set_edns(Edns::new().set_max_payload(2048).clone());
        let extended = agent.udp(&message);
        assert!(
            plain.metadata.truncation && extended.metadata.truncation && !whole.metadata.truncation
        );
        assert!(!plain.answers.is_empty() && plain.answers.len() < extended.answers.len());
        assert_eq!(
            summary(&whole).split(", ").collect::<BTreeSet<_>>().len(),
            150
        );
    }
    let reply = agent.tcp(&query("farm.shop.svc SRV"));
    assert!(
        reply
            .answers
            .iter()
            .all(|record| matches!(&record.data, RData::SRV(srv) if srv.weight == 100))
    );
    assert_eq!(reply.additionals.len(), 150);
}

/// coredns/coredns#3930
#[test]
fn a_set_too_big_for_tcp_gives_each_client_a_window_of_its_own() {
    let (agent, _) = serving(&farm(5000));
    for (question, at_least) in [("farm.shop.svc A", 4000), ("farm.shop.svc SRV", 1000)] {
        let replies =
            [1, 1, 2].map(|last| agent.from([127, 0, 0, last].into()).tcp(&query(question)));
        assert!(
            replies
                .iter()
                .all(|reply| !reply.metadata.truncation && reply.answers.len() > at_least)
        );
        let [first, again, other] = replies.each_ref().map(summary);
        assert!(first == again && first != other, "{question}");
    }
}

/// kubernetes/kubernetes#127716
#[test]
fn a_pod_behind_two_services_has_one_steady_ptr() {
    let (agent, _) = serving(&[
        cluster_ip("front", "10.96.0.6"),
        slice("front", 1, ["10.244.1.5"]),
        headless("kv"),
        slice("kv", 1, ["10.244.1.5 hostname: kv-0"]),
        headless("work"),
        slice("work", 1, ["10.244.1.6"]),
    ]);
    for _ in 0..20 {
        agent.expect(&[
            ("5.1.244.10.in-addr.arpa. PTR", "PTR kv-0.kv.shop.svc"),
            (
                "6.1.244.10.in-addr.arpa. PTR",
                "PTR 10-244-1-6.work.shop.svc",
            ),
        ]);
    }
}

#[test]
fn no_tenant_displaces_another_ptr_and_a_cluster_ip_beats_all() {
    let claim = |namespace| {
        [
            headless("h"),
            slice("h", 1, ["10.244.1.5 hostname: x", "10.96.0.6"]),
        ]
        .concat()
        .replace("shop", namespace)
    };
    let (agent, _) = serving(&[
        claim("zoo"),
        claim("art"),
        claim("mid"),
        cluster_ip("front", "10.96.0.6"),
    ]);
    let reply = agent.udp(&query("5.1.244.10.in-addr.arpa. PTR"));
    let targets: Vec<_> = reply
        .answers
        .iter()
        .map(|record| record.data.to_string())
        .collect();
    assert_eq!(
        targets,
        ["art", "mid", "zoo"].map(|namespace| format!("x.h.{namespace}.svc.cluster.local."))
    );
    agent.expect(&[
        ("6.0.96.10.in-addr.arpa. PTR", "PTR front.shop.svc"),
        ("6.0.96.10.in-addr.arpa. TXT", "NODATA"),
    ]);
}

/// coredns/coredns#2857
#[test]
fn a_cluster_answer_has_aa_rd_and_ra() {
    let (agent, _) = serving(&[cluster_ip("cart", "10.96.0.5")]);
    for desired in [true, false] {
        let mut message = query("cart.shop.svc A");
        message.metadata.recursion_desired = desired;
        let flags = agent.udp(&message).metadata;
        assert_eq!(
            (
                flags.authoritative,
                flags.recursion_desired,
                flags.recursion_available
            ),
            (true, desired, true)
        );
    }
}

#[test]
fn every_served_address_comes_first_sometimes_and_dropped_additionals_set_no_tc() {
    let unready = ["10.2.0.1 conditions: {ready: false}"];
    let (agent, _) = serving(
        &[
            farm(7),
            vec![slice("farm", 8, unready), slice("farm", 9, ["10.2.0.2"])],
        ]
        .concat(),
    );
    let firsts: BTreeSet<_> = (0..300)
        .map(|_| {
            agent.udp(&query("farm.shop.svc A")).answers[0]
                .data
                .to_string()
        })
        .collect();
    assert_eq!(firsts.len(), 8);
    let reply = agent.udp(&query("farm.shop.svc SRV"));
    assert!(!reply.metadata.truncation && reply.answers.len() == 8 && reply.additionals.len() < 8);
}

#[test]
fn fqdn_endpoints_make_an_alias_and_unready_ones_can_be_published() {
    let (agent, _) = serving(&[
        headless("far"),
        slice(
            "far",
            1,
            [
                "c.example",
                "a.example conditions: {ready: false}",
                "b.example",
            ],
        ),
        headless("all").replace("None", "None, publishNotReadyAddresses: true"),
        slice(
            "all",
            1,
            ["10.2.0.1 hostname: a, conditions: {ready: false}"],
        ),
    ]);
    agent.expect(&[
        ("far.shop.svc A", "A 192.0.2.1, CNAME b.example."),
        ("a.all.shop.svc A", "A 10.2.0.1"),
    ]);
}

#[test]
fn settings_change_the_answers() {
    let with = |flags| {
        Launch::new()
            .objects(&conformance::cluster())
            .flags(flags)
            .start()
    };
    let pod = "worker-5d8f7c6b9-abcde.workers.pets.svc A";
    let ptr = "1.4.244.10.in-addr.arpa. PTR";
    let dashed = "PTR 10-244-4-1.workers.pets.svc";
    with("--pod-names alias").expect(&[(pod, "A 10.244.4.1"), (ptr, dashed)]);
    with("--pod-names off").expect(&[(pod, "NXDOMAIN"), (ptr, dashed)]);
    with("--pod-records=off")
        .expect(&[("10-244-4-1.pets.pod A", "NXDOMAIN"), ("pod A", "NXDOMAIN")]);

    let agent = with("--cluster-domain K8s.Example. --ttl 30");
    assert_eq!(
        agent.udp(&query("web.shop.svc.k8s.example. A")).answers[0].ttl,
        30
    );
    let soa = agent.udp(&query("ghost.k8s.example. A")).authorities[0].to_string();
    assert!(
        soa.starts_with("k8s.example. 30 IN SOA ns.dns.k8s.example. hostmaster.k8s.example. "),
        "{soa}"
    );
    assert!(soa.ends_with(" 7200 1800 86400 30"), "{soa}");
    agent.expect(&[
        ("k8s.example. NS", "NS ns.dns.k8s.example."),
        (
            "ns.dns.k8s.example. A",
            &format!("A {}", agent.address.ip()),
        ),
    ]);
}

#[test]
fn ten_thousand_addresses_of_one_pod_do_not_hang_a_worker() {
    let endpoints = |n: usize| {
        (0..100).map(move |i| format!("10.4.{n}.{i} targetRef: {{kind: Pod, name: one}}"))
    };
    let (agent, _) = serving(
        &(0..100)
            .map(|n| slice("big", n, endpoints(n)))
            .chain([headless("big")])
            .collect::<Vec<_>>(),
    );
    // Each walk starts at a random place, and sees only a part.
    agent.expect(&[("big.shop.svc SRV", "SRV 7000 one.big.shop.svc"); 30]);
    agent.expect(&[("1.0.4.10.in-addr.arpa. PTR", "PTR one.big.shop.svc")]);
}

#[test]
fn ten_thousand_endpoints_at_one_address_give_it_once() {
    let slices = (0..100).map(|n| slice("big", n, ["10.4.0.1 hostname: one"; 100]));
    let (agent, _) = serving(&slices.chain([headless("big")]).collect::<Vec<_>>());
    for question in ["big.shop.svc A", "one.big.shop.svc A"] {
        agent.expect(&[(question, "A 10.4.0.1"); 30]);
    }
}

#[test]
fn a_ptr_behind_more_claims_than_a_query_may_visit_fails_and_is_not_denied() {
    let slices = (0..70).map(|n| slice("big", n, ["10.4.0.1"; 1000]));
    let (agent, upstream) = serving(&slices.chain([headless("big")]).collect::<Vec<_>>());
    agent.expect(&[
        ("1.0.4.10.in-addr.arpa. PTR", "SERVFAIL"),
        ("big.shop.svc A", "A 10.4.0.1"),
    ]);
    assert!(
        upstream
            .requests()
            .iter()
            .all(|request| !request.name().contains("in-addr"))
    );
}
