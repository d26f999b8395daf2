//! Names that are not the cluster's.

use std::sync::{Arc, RwLock};

use hickory_proto::op::{Message, ResponseCode};

use crate::support::{
    Agent, Launch, Mock, address_record, answer, cluster_ip, deny, eventually, loopback, query,
    summary,
};

pub(crate) fn forwarding_to(upstreams: &[&Mock], flags: &str) -> Agent {
    let launch = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .flags(flags);
    upstreams
        .iter()
        .fold(launch, |launch, upstream| launch.upstream(upstream.address))
        .start()
}

#[test]
fn a_cached_answer_counts_its_ttl_down_in_any_letter_case() {
    let upstream = Mock::constant(1);
    let agent = forwarding_to(&[&upstream], "");
    assert_eq!(agent.udp(&query("www.example. A")).answers[0].ttl, 60);
    eventually("the TTL has fallen", || {
        agent.udp(&query("WWW.Example. A")).answers[0].ttl < 60
    });
    assert_eq!(
        (upstream.count(), agent.metric("nodens_cache_misses_total")),
        (1, 1)
    );
    assert!(agent.metric("nodens_cache_hits_total type=\"success\"") > 0);
}

#[test]
fn what_may_not_be_kept_is_asked_each_time() {
    let upstream = Mock::new(|request| {
        let mut reply = deny(request, ResponseCode::NXDomain);
        reply.authorities.clear();
        Some(if request.name() == "zero.example." {
            answer(request, [address_record(request, 0, [192, 0, 2, 1])])
        } else {
            reply
        })
    });
    let agent = forwarding_to(&[&upstream], "");
    agent.expect(
        &[
            ("zero.example. A", "A 192.0.2.1"),
            ("bare.example. A", "a denial without SOA"),
        ]
        .repeat(2),
    );
    assert_eq!(upstream.count(), 4);
}

/// hickory-dns/hickory-dns#1891
#[test]
fn a_denial_keeps_its_code_and_soa_and_is_cached_for_the_minimum() {
    let upstream = Mock::new(|request| Some(deny(request, ResponseCode::NXDomain)));
    let agent = forwarding_to(&[&upstream], "");
    for _ in 0..2 {
        let reply = agent.udp(&query("none.example. A"));
        assert_eq!(summary(&reply), "NXDOMAIN");
        assert!((1..=20).contains(&reply.authorities[0].ttl));
    }
    assert_eq!(upstream.count(), 1);
}

#[test]
fn identical_questions_in_flight_share_one_upstream_query() {
    let gate = Arc::new(RwLock::new(()));
    let closed = gate.write().unwrap();
    let passing = Arc::clone(&gate);
    let upstream = Mock::new(move |request| {
        drop(passing.read());
        Some(answer(
            request,
            [address_record(request, 0, [192, 0, 2, 1])],
        ))
    });
    let agent = forwarding_to(&[&upstream], "");
    let sockets: Vec<_> = (0..50).map(|_| agent.socket()).collect();
    for socket in &sockets {
        socket
            .send(&query("www.example. A").to_vec().unwrap())
            .unwrap();
    }
    eventually("all have joined", || {
        agent.metric("nodens_forward_joined_total") == 49
    });
    drop(closed);
    for socket in &sockets {
        let mut buffer = [0; 512];
        let len = socket.recv(&mut buffer).unwrap();
        assert_eq!(
            summary(&Message::from_vec(&buffer[..len]).unwrap()),
            "A 192.0.2.1"
        );
    }
    // A resend after a second is the same query, from the same port.
    let requests = upstream.requests();
    assert!(
        requests
            .iter()
            .all(|request| request.peer == requests[0].peer)
    );
}

#[test]
fn a_truncated_reply_is_fetched_again_over_tcp() {
    let upstream = Mock::new(|request| {
        let mut reply = answer(
            request,
            request
                .tcp
                .then(|| address_record(request, 60, [192, 0, 2, 1])),
        );
        reply.metadata.truncation = !request.tcp;
        Some(reply)
    });
    assert_eq!(
        forwarding_to(&[&upstream], "").ask("www.example. A"),
        "A 192.0.2.1"
    );
    assert_eq!(
        upstream
            .requests()
            .iter()
            .map(|request| request.tcp)
            .collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn the_next_upstream_is_asked_when_one_is_closed_silent_or_failing() {
    let failing = [ResponseCode::ServFail, ResponseCode::Refused]
        .map(|code| Mock::new(move |request| Some(deny(request, code))));
    let silent = Mock::silent();
    let good = Mock::constant(2);
    let agent = forwarding_to(
        &[&silent, &failing[0], &failing[1], &good],
        &format!("--upstream {}", loopback(9)),
    );
    assert_eq!(agent.ask("www.example. A"), "A 192.0.2.2");
    assert_eq!(
        [&silent, &failing[0], &failing[1]].map(|mock| mock.count().min(1)),
        [1; 3]
    );
    agent.await_log("Connection refused");
}

#[test]
fn cluster_names_are_answered_while_a_dead_upstream_holds_every_slot() {
    let upstream = Mock::silent();
    let agent = forwarding_to(&[&upstream], "--max-in-flight 20");
    let socket = agent.socket();
    for n in 0..20 {
        socket
            .send(&query(&format!("{n}.example. A")).to_vec().unwrap())
            .unwrap();
    }
    agent.expect(&[
        ("more.example. A", "REFUSED"),
        ("cart.shop.svc A", "A 10.96.0.5"),
    ]);
    assert_eq!(agent.metric("nodens_dns_requests_in_flight"), 20);
    let mut buffer = [0; 512];
    let len = socket.recv(&mut buffer).unwrap();
    assert_eq!(
        summary(&Message::from_vec(&buffer[..len]).unwrap()),
        "SERVFAIL"
    );
}

#[test]
fn the_cache_stays_within_its_bytes() {
    let upstream = Mock::constant(1);
    let agent = forwarding_to(&[&upstream], "--cache-size 32Ki");
    for n in 0..300 {
        agent.ask(&format!("{n}.example. A"));
    }
    let entries = agent.metric("nodens_cache_entries");
    assert!(entries > 20 && agent.metric("nodens_cache_size_bytes") <= 32 << 10);
    assert_eq!(entries + agent.metric("nodens_cache_evictions_total"), 300);
    agent.ask("299.example. A");
    assert_eq!(upstream.count(), 300);
}

#[test]
fn upstreams_come_from_resolv_conf() {
    let upstream = Mock::constant(3);
    let conf = format!(
        "\u{feff}# generated\r\nsearch example\r\nnameserver {}\r\n",
        upstream.address
    );
    let launch = |conf| {
        Launch::new()
            .objects("")
            .file("conf", conf)
            .flags("--resolv-conf conf")
    };
    assert_eq!(
        launch(conf.as_str()).start().ask("www.example. A"),
        "A 192.0.2.3"
    );
    assert!(
        launch("search example\n")
            .refusal()
            .contains("conf has no nameserver line; give --upstream")
    );
}
