//! What routes can do besides forwarding, where the conformance cases see too little: who is asked,
//! TTLs, and the other sections.

use hickory_proto::op::{Edns, ResponseCode};
use hickory_proto::rr::RecordType;

use crate::support::{
    Launch, Mock, address_record, answer, assert_has, deny, loopback, query, summary,
};

#[test]
fn a_route_that_answers_by_itself_asks_nobody_and_its_denial_can_be_cached() {
    let upstream = Mock::constant(1);
    let agent = Launch::new()
        .objects("")
        .config("{aaaa: off, private-reverse: nxdomain, routes: {ads.example: nxdomain, no.example: refuse}}")
        .upstream(upstream.address)
        .start();
    for (question, want, soa) in [
        ("a.b.ads.example. A", "NXDOMAIN", Some("ads.example.")),
        ("ads.example. AAAA", "NXDOMAIN", Some("example.")),
        ("www.example. AAAA", "NODATA", Some(".")),
        (
            "1.0.0.10.in-addr.arpa. PTR",
            "NXDOMAIN",
            Some("10.in-addr.arpa."),
        ),
        ("a.no.example. A", "REFUSED", None),
    ] {
        let reply = agent.udp(&query(question));
        let owner = reply.authorities.first().map(|soa| soa.name.to_ascii());
        assert_eq!((summary(&reply).as_str(), owner.as_deref()), (want, soa));
    }
    assert_eq!(upstream.count(), 0);
    assert_eq!(
        agent.metric("nodens_dns_failures_total reason=\"route_refuses\""),
        1
    );
}

#[test]
fn a_made_address_lasts_no_longer_than_the_denial_and_is_not_for_a_client_that_validates() {
    let upstream = Mock::new(|request| {
        let mut reply = match request.message.queries[0].query_type {
            RecordType::A => answer(request, [address_record(request, 300, [192, 0, 2, 1])]),
            _ => deny(request, ResponseCode::NoError),
        };
        reply.metadata.authentic_data = true;
        Some(reply)
    });
    let launch = Launch::new().objects("").flags("--dns64 64:ff9b::/96");
    let agent = launch.upstream(upstream.address).start();
    let mut message = query("www.example. AAAA");
    message.set_edns(Edns::new().set_dnssec_ok(true).clone());
    let reply = agent.udp(&message);
    assert_eq!(summary(&reply), "AAAA 64:ff9b::c000:201");
    assert!((1..=20).contains(&reply.answers[0].ttl) && !reply.metadata.authentic_data);
    message.metadata.checking_disabled = true;
    assert_eq!(summary(&agent.udp(&message)), "NODATA");
}

#[test]
fn edns_off_serves_an_upstream_that_drops_such_queries() {
    let upstream = Mock::new(|request| {
        let reply = answer(request, [address_record(request, 60, [192, 0, 2, 1])]);
        request.message.edns.is_none().then_some(reply)
    });
    let agent = Launch::new()
        .objects("")
        .config("{timeout: 300ms, routes: {old.example: {edns: off, timeout: 4s}}}")
        .upstream(upstream.address)
        .start();
    agent.expect(&[
        ("a.old.example. A", "A 192.0.2.1"),
        ("a.example. A", "SERVFAIL"),
    ]);
}

/// coredns/coredns#3755
#[test]
fn min_negative_ttl_keeps_a_denial_without_soa() {
    let upstream = Mock::new(|request| {
        let mut reply = answer(request, []);
        reply.metadata.response_code = ResponseCode::NXDomain;
        Some(reply)
    });
    let agent = Launch::new()
        .objects("")
        .config("routes: {kept.example: {min-negative-ttl: 1m}}")
        .upstream(upstream.address)
        .start();
    for (question, total) in [("a.kept.example. A", 1), ("a.example. A", 4)] {
        agent.expect(&[(question, "a denial without SOA"); 3]);
        assert_eq!(upstream.count(), total);
    }
}

#[test]
fn a_route_beneath_the_cluster_domain_gives_its_records_but_no_denial_before_the_first_list() {
    let legacy = Mock::new(|request| {
        Some(match request.name().as_str() {
            "old.legacy.cluster.local." => {
                answer(request, [address_record(request, 60, [192, 0, 2, 7])])
            }
            _ => deny(request, ResponseCode::NXDomain),
        })
    });
    let agent = Launch::new()
        .without_api()
        .config(&format!(
            "routes: {{legacy.cluster.local: '{}'}}",
            legacy.address
        ))
        .flag("--cluster-dns", loopback(9).to_string())
        .spawn();
    agent.await_log("serving DNS");
    agent.expect(&[
        ("old.legacy A", "A 192.0.2.7"),
        ("new.legacy A", "SERVFAIL"),
    ]);
}

#[test]
fn an_ns_answer_carries_its_address() {
    let agent = Launch::new().objects("").start();
    let reply = agent.udp(&query("cluster.local. NS"));
    let glue: Vec<_> = reply
        .additionals
        .iter()
        .map(|one| format!("{} {}", one.name, one.data))
        .collect();
    assert_eq!(
        glue,
        [format!("ns.dns.cluster.local. {}", agent.address.ip())]
    );
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_cause() {
    for (settings, cause) in [
        (
            "routes: {a.example: [nxdomain, 127.0.0.9]}",
            "cannot stand beside an upstream",
        ),
        ("routes: {a.example: nxdomian}", "nxdomain or refuse"),
        ("dns64: 64:ff9b::/95", "not a NAT64 prefix"),
        (
            "hosts: {'a.*.example': 192.0.2.1}",
            "a wildcard cannot stand here",
        ),
        (
            "aliases: {a.example: '*.b.example'}",
            "one name cannot stand for many",
        ),
        ("fallthrough: [svc.cluster.local]", "set cluster-dns"),
        ("fallthrough: [corp.example]", "give it a route"),
        ("fallthrough: [on, svc.cluster.local]", "no mixture"),
        ("fallthrough: onn", "neither on nor off"),
        (
            "external-domain: ext.cluster.local",
            "part of cluster.local. already",
        ),
        (
            "{external-domain: a.example, multicluster: a.example}",
            "part of a.example. already",
        ),
        ("external-domain: arpa", "reverse names"),
        ("external-domain: on", "give the domain"),
        ("service-labels: !legacy", "needs quotes"),
        ("service-labels: 'a: b'", "not a label selector"),
        (
            "{empty-services: nxdomain, watch: services, cluster-dns: 127.0.0.9}",
            "watch: all",
        ),
    ] {
        assert_has(
            &Launch::new().without_api().config(settings).refusal(),
            &[cause],
        );
    }
}
