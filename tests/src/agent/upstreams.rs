//! Upstreams that are slow, strange, encrypted, or ourselves.

use std::collections::HashSet;
use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use hickory_proto::op::{Message, ResponseCode};

use super::forwarding::forwarding_to;
use crate::support::{
    Agent, Client, Launch, Mock, Server, address_record, answer, assert_has, cluster_ip, deny,
    eventually, loopback, query, summary,
};

/// Asks a name that has not been asked before.
fn ask_new(agent: &Agent) -> String {
    ask_new_in(agent, "secure.test.")
}

fn ask_new_in(agent: &Agent, zone: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    agent.ask(&format!("{}.{zone} A", NEXT.fetch_add(1, Relaxed)))
}

fn is_up(agent: &Agent, upstream: &Mock) -> bool {
    agent.metric(&format!(
        "nodens_forward_upstream_up to=\"{}\"",
        upstream.address
    )) == 1
}

/// coredns/coredns#5998
#[test]
fn an_upstream_may_send_more_than_it_was_offered() {
    let upstream = Mock::new(|request| {
        let count = request.name().split('.').next().unwrap().parse().unwrap();
        Some(answer(
            request,
            (0..count).map(|n| address_record(request, 60, [192, 0, 2, n])),
        ))
    });
    let agent = forwarding_to(&[&upstream], "");
    for count in [55, 186] {
        let message = query(&format!("{count}.example. A"));
        assert!(agent.udp(&message).metadata.truncation);
        assert_eq!(agent.tcp(&message).answers.len(), count);
    }
    assert!(is_up(&agent, &upstream));
}

#[test]
fn replies_from_elsewhere_or_to_another_question_are_ignored() {
    let upstream = Mock::raw(|request| {
        let with = |last, edit: fn(&mut Message)| {
            let mut reply = answer(request, [address_record(request, 60, [192, 0, 2, last])]);
            edit(&mut reply);
            reply.to_vec().unwrap()
        };
        UdpSocket::bind(loopback(0))
            .unwrap()
            .send_to(&with(66, |_| {}), request.peer)
            .unwrap();
        vec![
            vec![1, 2, 3],
            with(67, |reply| reply.metadata.id ^= 1),
            with(68, |reply| {
                reply.queries[0].name = "other.example.".parse().unwrap();
            }),
            with(1, |_| {}),
        ]
    });
    let agent = forwarding_to(&[&upstream], "");
    assert!((0..30).all(|n| agent.ask(&format!("{n}.example. A")) == "A 192.0.2.1"));
    assert_eq!(agent.metric("nodens_proxy_bad_replies_total"), 90);
    let requests = upstream.requests();
    assert!(
        requests
            .iter()
            .map(|request| request.peer.port())
            .collect::<HashSet<_>>()
            .len()
            > 25
    );
    assert!(
        requests
            .iter()
            .map(|request| request.message.metadata.id)
            .collect::<HashSet<_>>()
            .len()
            > 25
    );
}

#[test]
fn what_was_sent_to_one_exchange_is_not_read_by_the_next() {
    let upstream = Mock::raw(|request| {
        vec![
            answer(request, [address_record(request, 60, [192, 0, 2, 1])])
                .to_vec()
                .unwrap();
            3
        ]
    });
    let agent = forwarding_to(&[&upstream], "");
    assert!((0..100).all(|n| agent.ask(&format!("{n}.example. A")) == "A 192.0.2.1"));
    // A late copy can still meet a port that the kernel has picked twice running.
    assert!(agent.metric("nodens_proxy_bad_replies_total") <= 4);
}

#[test]
fn a_server_from_before_edns_is_asked_again_without_it() {
    for code in [ResponseCode::FormErr, ResponseCode::NotImp] {
        let upstream = Mock::new(move |request| {
            let good = answer(request, [address_record(request, 60, [192, 0, 2, 1])]);
            Some(if request.message.edns.is_some() {
                deny(request, code)
            } else {
                good
            })
        });
        assert_eq!(ask_new(&forwarding_to(&[&upstream], "")), "A 192.0.2.1");
    }
}

/// The second upstream denies private names, and a denial waits for the first. An address would be
/// taken whenever a busy machine made the first 70 ms late. The forwarder's simulation has the times.
#[test]
fn an_ordered_route_leaves_a_silent_upstream_and_comes_back_to_it() {
    let silent = Arc::new(AtomicBool::new(false));
    let quiet = Arc::clone(&silent);
    let first = Mock::new(move |request| {
        (!quiet.load(Relaxed))
            .then(|| answer(request, [address_record(request, 60, [192, 0, 2, 1])]))
    });
    let second = Mock::new(|request| {
        Some(if request.name().ends_with("private.test.") {
            deny(request, ResponseCode::NXDomain)
        } else {
            answer(request, [address_record(request, 60, [192, 0, 2, 2])])
        })
    });
    let agent = forwarding_to(&[&first, &second], "");
    let twenty = |zone| [(); 20].map(|()| ask_new_in(&agent, zone));
    assert_eq!(twenty("private.test."), ["A 192.0.2.1"; 20]);

    silent.store(true, Relaxed);
    assert_eq!(twenty("public.test."), ["A 192.0.2.2"; 20]);
    assert!(agent.metric("nodens_forward_hedged_total") > 0);
    eventually("it is known to be down", || !is_up(&agent, &first));

    silent.store(false, Relaxed);
    eventually("it is known to be up", || {
        ask_new(&agent);
        is_up(&agent, &first)
    });
    assert_eq!(twenty("private.test."), ["A 192.0.2.1"; 20]);
}

/// Only the sequential order would wait for the first upstream, which lives but never gets to an
/// answer. The forwarder's simulation shows whom each order asks first.
#[test]
fn in_the_other_orders_any_upstreams_denial_counts() {
    let hanging = Mock::new(|request| request.is_probe().then(|| answer(request, [])));
    let denying = Mock::new(|request| Some(deny(request, ResponseCode::NXDomain)));
    for order in ["fastest", "random"] {
        let agent = forwarding_to(&[&hanging, &denying], &format!("--order {order}"));
        let reply = agent.udp(&query("www.example. A"));
        assert_eq!(summary(&reply), "NXDOMAIN");
        // A fallback answer would be kept for 5 s.
        assert!(reply.authorities[0].ttl > 5, "{order}");
    }
}

/// coredns/coredns#6803
#[test]
fn connections_are_reused_replaced_with_age_and_may_be_closed() {
    let upstream = Mock::constant(1);
    let connections = || {
        upstream
            .requests()
            .iter()
            .map(|request| (request.tcp, request.peer))
            .collect::<HashSet<_>>()
    };
    let agent = forwarding_to(&[&upstream], "--protocol tcp");
    (0..20).for_each(|_| drop(ask_new(&agent)));
    assert_eq!(connections().len(), 1);
    for _ in 0..20 {
        upstream.close_connections();
        assert_eq!(ask_new(&agent), "A 192.0.2.1");
    }

    let before = connections().len();
    let agent = forwarding_to(&[&upstream], "--protocol tcp --max-connection-age 300ms");
    eventually("connections are replaced", || {
        assert_eq!(ask_new(&agent), "A 192.0.2.1");
        connections().len() >= before + 4
    });
    assert!(connections().iter().all(|&(tcp, _)| tcp));
}

#[test]
#[ignore = "needs unbound and openssl; scripts/test runs it"]
fn tls_is_verified_and_pipelined() {
    let unbound = Server::unbound();
    let over_tls = |name: &str, ca: &str| {
        let ca = unbound.dir.path().join(ca);
        forwarding_to(
            &[],
            &format!(
                "--upstream {} --protocol tls --tls-server-name {name} --tls-ca {}",
                unbound.address,
                ca.display()
            ),
        )
    };
    let agent = over_tls("dns.test", "ca.pem");
    let mut connection = agent.connect().unwrap();
    for n in 0..200 {
        let message = query(&format!("{n}.secure.test. A"));
        connection.send(&message.to_vec().unwrap()).unwrap();
    }
    assert!((0..200).all(
        |_| summary(&Message::from_vec(&connection.receive().unwrap()).unwrap()) == "A 192.0.2.85"
    ));

    for (name, ca, why) in [
        ("wrong.test", "ca.pem", "not valid for name"),
        ("dns.test", "other.pem", "UnknownIssuer"),
    ] {
        let agent = over_tls(name, ca);
        assert_eq!(ask_new(&agent), "SERVFAIL");
        assert_has(&agent.log(), &["the upstream is down", why]);
    }
}

/// coredns/coredns#1986
#[test]
fn a_loop_is_found_named_and_cut() {
    let direct = Launch::new();
    let conf = format!("nameserver {}\n", direct.address);
    let direct = direct.file("conf", conf).flags("--resolv-conf conf");

    let relayed = Launch::new();
    let back = Client::new(relayed.address);
    let relay = Mock::raw(move |request| {
        back.raw(&request.message.to_vec().unwrap())
            .into_iter()
            .collect()
    });

    for launch in [direct, relayed.upstream(relay.address)] {
        let agent = launch.objects(&cluster_ip("cart", "10.96.0.5")).start();
        agent.expect(&[
            ("www.example. A", "SERVFAIL"),
            ("cart.shop.svc A", "A 10.96.0.5"),
        ]);
        assert_has(&agent.log(), &["forwarding loop"]);
        assert_eq!(agent.metric("nodens_forward_loop_detected"), 1);
        let asked = relay.count();
        assert_eq!(
            (ask_new(&agent).as_str(), relay.count()),
            ("SERVFAIL", asked)
        );
        assert!(asked < 10);
    }
}
