//! Whose word counts when upstreams disagree, and names that must not spoil others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::NS;
use hickory_proto::rr::{Name, RData, Record};

use super::forwarding::forwarding_to;
use crate::support::{
    Agent, Launch, Mock, Request, address_record, answer, deny, eventually, loopback, query,
    summary,
};

fn address(request: &Request, last: u8) -> Message {
    answer(request, [address_record(request, 60, [192, 0, 2, last])])
}

/// Says nothing about names with `hung` in them, and gives the others 192.0.2.1.
fn hanging() -> Mock {
    Mock::new(|request| (!request.name().contains("hung")).then(|| address(request, 1)))
}

fn public() -> Mock {
    Mock::new(|request| Some(deny(request, ResponseCode::NXDomain)))
}

fn is_up(agent: &Agent, upstream: &Mock) -> bool {
    agent.metric(&format!(
        "nodens_forward_upstream_up to=\"{}\"",
        upstream.address
    )) > 0
}

#[test]
fn a_slow_name_waits_for_the_first_upstream_while_that_lives() {
    let private = Mock::new(|request| {
        if request.name() == "far.corp.example." {
            sleep(Duration::from_millis(300));
        }
        Some(address(request, 1))
    });
    // On a busy machine, a probe can be late enough for the second to be asked. The forwarder's
    // simulation shows that it is not otherwise.
    let agent = forwarding_to(&[&private, &public()], "");
    assert_eq!(agent.ask("far.corp.example. A"), "A 192.0.2.1");
}

#[test]
fn a_refusal_of_any_shape_ends_the_wait() {
    let shapes: [fn(&mut Vec<u8>); 5] = [
        |reply| drop(reply.splice(4.., [0; 8])),
        |reply| reply.truncate(12),
        |reply| reply.truncate(15),
        |reply| reply[13] ^= 1,
        |reply| reply[2] |= 0b10,
    ];
    for (number, shape) in shapes.into_iter().enumerate() {
        let refusing = Mock::raw(move |request| {
            let mut reply = deny(request, ResponseCode::Refused).to_vec().unwrap();
            shape(&mut reply);
            vec![reply]
        });
        let agent = forwarding_to(&[&refusing, &Mock::constant(2)], "");
        assert_eq!(agent.ask("www.example. A"), "A 192.0.2.2", "{number}");
        let alone = forwarding_to(&[&refusing], "");
        assert_eq!(alone.ask("www.example. A"), "REFUSED", "{number}");
    }
}

/// Unbound may refuse a question without recursion with a bare header: NLnetLabs/unbound#58
#[test]
fn a_reply_to_a_probe_needs_no_question() {
    let private = Mock::new(|request| {
        if request.is_probe() {
            let id = request.message.metadata.id;
            return Some(Message::error_msg(id, OpCode::Query, ResponseCode::Refused));
        }
        sleep(Duration::from_millis(1500));
        Some(address(request, 1))
    });
    let agent = forwarding_to(&[&private, &public()], "");
    assert_eq!(agent.ask("far.corp.example. A"), "A 192.0.2.1");
}

#[test]
fn one_timeout_covers_all_the_lookups_for_a_query() {
    let [core, outside] = [(); 2].map(|()| {
        Mock::new(|request| {
            sleep(Duration::from_millis(700));
            Some(deny(request, ResponseCode::NXDomain))
        })
    });
    let agent = Launch::new()
        .without_api()
        .upstream(outside.address)
        .flags(&format!("--timeout 1s --cluster-dns {}", core.address))
        .spawn();
    agent.await_log("serving DNS");
    assert_eq!(agent.ask("1.0.18.198.in-addr.arpa. PTR"), "SERVFAIL");
    agent.await_answer("1.0.18.198.in-addr.arpa. PTR", "NXDOMAIN");
}

#[test]
fn a_name_that_hangs_marks_nobody_down_and_is_sent_three_times() {
    let private = hanging();
    let agent = forwarding_to(&[&private, &public()], "");
    assert_eq!(agent.ask("hung.example. A"), "SERVFAIL");
    assert_eq!(private.count(), 3);
    assert!(is_up(&agent, &private));
    assert_eq!(agent.ask("git.corp.example. A"), "A 192.0.2.1");
}

#[test]
fn a_stand_in_is_brief_and_never_hides_what_the_first_has_said() {
    let broken = Arc::new(AtomicBool::new(false));
    let first = Mock::new({
        let broken = Arc::clone(&broken);
        move |request| {
            Some(if broken.load(Relaxed) {
                deny(request, ResponseCode::ServFail)
            } else {
                answer(request, [address_record(request, 5, [192, 0, 2, 1])])
            })
        }
    });
    let second = Mock::new(|request| match request.name().as_str() {
        "db.corp.example." => Some(deny(request, ResponseCode::NXDomain)),
        _ => Some(address(request, 2)),
    });
    let agent = forwarding_to(&[&first, &second], "");
    agent.ask("db.corp.example. A");
    broken.store(true, Relaxed);
    let reply = agent.udp(&query("www.example. A"));
    assert_eq!(
        (summary(&reply).as_str(), reply.answers[0].ttl),
        ("A 192.0.2.2", 5)
    );
    eventually("it has been prefetched, and has expired", || {
        assert_eq!(agent.ask("db.corp.example. A"), "A 192.0.2.1");
        agent.metric("nodens_cache_served_stale_total") > 0
    });
    broken.store(false, Relaxed);
    agent.await_answer("www.example. A", "A 192.0.2.1");
}

/// golang/go#15434
#[test]
fn a_server_that_does_not_recurse_is_passed_over() {
    let lame = Mock::new(|request| {
        let mut reply = answer(request, []);
        reply.metadata.recursion_available = false;
        let server = RData::NS(NS("a.root.test.".parse().unwrap()));
        reply.add_authority(Record::from_rdata(Name::root(), 3600, server));
        Some(reply)
    });
    let good = Mock::constant(2);
    assert_eq!(
        forwarding_to(&[&lame, &good], "").ask("www.example. A"),
        "A 192.0.2.2"
    );
    assert_eq!(
        forwarding_to(&[&lame], "").ask("www.example. A"),
        "SERVFAIL"
    );
}

#[test]
fn a_server_with_no_tcp_fails_large_answers_alone() {
    let first = Mock::udp_only(|request| {
        let mut reply = address(request, 1);
        reply.metadata.truncation = request.name() == "large.example.";
        reply
    });
    let second = Mock::new(|request| match request.name().as_str() {
        "large.example." => Some(address(request, 2)),
        _ => Some(deny(request, ResponseCode::NXDomain)),
    });
    let agent = forwarding_to(&[&first, &second], "");
    agent.expect(&[
        ("large.example. A", "A 192.0.2.2"),
        ("small.example. A", "A 192.0.2.1"),
    ]);
    assert!(is_up(&agent, &first));
}

/// moby/moby#24344
#[test]
fn what_came_from_a_server_with_no_tcp_is_given_with_tc_and_not_cached() {
    let first = Mock::udp_only(|request| {
        let count = if request.name() == "empty.example." {
            0
        } else {
            3
        };
        let records = (0..count).map(|n| address_record(request, 60, [192, 0, 2, n]));
        let mut reply = answer(request, records);
        reply.metadata.truncation = true;
        reply
    });
    for upstreams in [&[&first][..], &[&first, &public()]] {
        let (agent, before) = (forwarding_to(upstreams, ""), first.count());
        let large = query("large.example. A");
        for reply in [agent.udp(&large), agent.tcp(&large)] {
            assert_eq!((reply.answers.len(), reply.truncation), (3, true));
        }
        assert!(first.count() >= before + 2);
        assert_eq!(agent.ask("empty.example. A"), "SERVFAIL");
    }
}

#[test]
fn a_truncated_answer_does_not_replace_a_whole_one() {
    let is_cut = AtomicBool::new(false);
    let upstream = Mock::udp_only(move |request| {
        let truncation = !request.is_probe() && is_cut.swap(true, Relaxed);
        let lasts = if truncation { 1..2 } else { 1..3 };
        let mut reply = answer(
            request,
            lasts.map(|n| address_record(request, 1, [192, 0, 2, n])),
        );
        reply.metadata.truncation = truncation;
        reply
    });
    let agent = forwarding_to(&[&upstream], "");
    eventually("it has been asked again twice", || {
        assert_eq!(agent.udp(&query("www.example. A")).answers.len(), 2);
        upstream.count() > 2
    });
}

#[test]
fn cluster_names_resolve_while_the_clusters_dns_hangs_on_all_outside_names() {
    // CoreDNS passes the probe on to its own upstream, too.
    let core = Mock::new(|request| {
        sleep(Duration::from_millis(150));
        let is_cluster_name = request.name().ends_with("cluster.local.");
        is_cluster_name.then(|| address(request, 1))
    });
    let launch = Launch::new().without_api();
    let agent = launch
        .flag("--cluster-dns", core.address.to_string())
        .spawn();
    agent.await_log("serving DNS");
    assert_eq!(agent.ask("1.0.18.198.in-addr.arpa. PTR"), "SERVFAIL");
    let socket = agent.socket();
    for n in 2..6 {
        let hung = query(&format!("{n}.0.18.198.in-addr.arpa. PTR"));
        socket.send(&hung.to_vec().unwrap()).unwrap();
        assert_eq!(agent.ask(&format!("db-{n}.shop.svc A")), "A 192.0.2.1");
    }
}

#[test]
fn one_refusal_from_the_clusters_dns_does_not_fail_the_next_query() {
    let at = loopback(1054);
    let launch = Launch::new().without_api();
    let agent = launch.flag("--cluster-dns", at.to_string()).spawn();
    agent.await_log("serving DNS");
    agent.expect(&[("db.shop.svc A", "SERVFAIL"); 2]);
    let has_refused = AtomicBool::new(false);
    let _core = Mock::raw_at(at, move |request| {
        let reply = if request.is_probe() || has_refused.swap(true, Relaxed) {
            address(request, 1)
        } else {
            deny(request, ResponseCode::Refused)
        };
        vec![reply.to_vec().unwrap()]
    });
    agent.expect(&[
        ("db.shop.svc A", "REFUSED"),
        ("db.shop.svc A", "A 192.0.2.1"),
    ]);
}

#[test]
fn failures_evict_no_answer() {
    let upstream = Mock::new(|request| match request.name().as_str() {
        "kept.example." => Some(address(request, 1)),
        _ => Some(deny(request, ResponseCode::ServFail)),
    });
    let agent = forwarding_to(&[&upstream], "--cache-size 32Ki");
    agent.ask("kept.example. A");
    for n in 0..200 {
        agent.ask(&format!("{n}.example. A"));
    }
    assert!(agent.metric("nodens_cache_evictions_total") > 100);
    assert_eq!(agent.ask("kept.example. A"), "A 192.0.2.1");
    assert_eq!(upstream.count(), 201);
}

#[test]
fn repeats_of_a_hung_question_leave_the_clients_share_alone() {
    let agent = forwarding_to(&[&hanging()], "--max-in-flight-per-client 10 --timeout 10s");
    let socket = agent.socket();
    for _ in 0..50 {
        socket
            .send(&query("hung.example. A").to_vec().unwrap())
            .unwrap();
    }
    assert_eq!(agent.ask("good.example. A"), "A 192.0.2.1");
    eventually("all of them wait", || {
        agent.metric("nodens_dns_requests_in_flight") == 50
    });
}

#[test]
fn hung_names_leave_a_neighbour_some_descriptors() {
    let agent = forwarding_to(&[&hanging()], "--timeout 10s");
    agent.limit_descriptors(200);
    let flooder = agent.from(loopback(0).ip());
    let socket = flooder.socket();
    for n in 0..300 {
        let hung = query(&format!("{n}.hung.example. A"));
        socket.send(&hung.to_vec().unwrap()).unwrap();
        // In one burst, a debug build would fall behind and shed some.
        flooder.ask("localhost. A");
    }
    assert_eq!(flooder.ask("last.example. A"), "REFUSED");
    assert_eq!(agent.ask("good.example. A"), "A 192.0.2.1");
}
