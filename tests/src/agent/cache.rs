//! What the cache keeps, for whom, and for how long.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use hickory_proto::op::{Edns, Message, ResponseCode};
use hickory_proto::rr::rdata::{CNAME, NULL};
use hickory_proto::rr::{RData, Record, RecordType};

use super::forwarding::forwarding_to;
use crate::support::{
    Agent, Launch, Mock, Server, address_record, answer, deny, eventually, loopback, query, summary,
};

const WWW: &str = "www.example. A";

fn with_do(question: &str) -> Message {
    let mut message = query(question);
    message.set_edns(
        Edns::new()
            .set_max_payload(1232)
            .set_dnssec_ok(true)
            .clone(),
    );
    message
}

fn has_signature(reply: &Message) -> bool {
    reply
        .all_sections()
        .any(|record| record.record_type() == RecordType::RRSIG)
}

/// Gives `192.0.2.<state>` with this TTL. 0 is SERVFAIL, and 255 silence.
fn switchable(ttl: u32) -> (Mock, Arc<AtomicU8>) {
    let state = Arc::new(AtomicU8::new(1));
    let read = Arc::clone(&state);
    let mock = Mock::new(move |request| match read.load(Relaxed) {
        0 => Some(deny(request, ResponseCode::ServFail)),
        255 => None,
        last => Some(answer(
            request,
            [address_record(request, ttl, [192, 0, 2, last])],
        )),
    });
    (mock, state)
}

/// coredns/coredns#1416
#[test]
#[ignore = "needs nsd and ldns; scripts/test runs it"]
fn a_cached_answer_is_fitted_to_each_client() {
    let nsd = Server::nsd();
    let agent = forwarding_to(&[], &format!("--upstream {}", nsd.address));
    assert_eq!(agent.tcp(&query("wide.signed.test. A")).answers.len(), 200);
    let plain = agent.udp(&query("wide.signed.test. A"));
    assert_eq!(
        (plain.metadata.truncation, plain.answers.len()),
        (true, (512 - 34) / 16)
    );
    assert_eq!(agent.metric("nodens_cache_misses_total"), 1);
}

#[test]
#[ignore = "needs nsd and ldns; scripts/test runs it"]
fn signatures_and_proofs_come_through_untouched_and_only_to_those_who_ask() {
    let nsd = Server::nsd();
    let agent = forwarding_to(&[], &format!("--upstream {}", nsd.address));
    for question in [
        "www.signed.test. A",
        "wide.signed.test. A",
        "absent.signed.test. A",
        "signed.test. DNSKEY",
    ] {
        let mut ours = agent.tcp(&with_do(question));
        let mut theirs = crate::support::Client::new(nsd.address).tcp(&with_do(question));
        // Addresses rotate, and a signature does not cover their order (RFC 4034, 6.3).
        ours.answers.sort();
        theirs.answers.sort();
        assert!(
            has_signature(&ours) && !has_signature(&agent.tcp(&query(question))),
            "{question}"
        );
        assert_eq!(
            (ours.answers, ours.authorities),
            (theirs.answers, theirs.authorities),
            "{question}"
        );
    }
}

/// coredns/coredns#6186
#[test]
fn what_was_fetched_with_cd_is_not_given_without() {
    let upstream = Mock::new(|request| {
        let unchecked = answer(request, [address_record(request, 60, [192, 0, 2, 1])]);
        Some(if request.message.metadata.checking_disabled {
            unchecked
        } else {
            deny(request, ResponseCode::ServFail)
        })
    });
    let agent = forwarding_to(&[&upstream], "");
    let mut message = query("bogus.example. A");
    message.metadata.checking_disabled = true;
    assert_eq!(
        [summary(&agent.udp(&message)), agent.ask("bogus.example. A")],
        ["A 192.0.2.1", "SERVFAIL"]
    );
}

/// coredns/coredns#6642
#[test]
fn ad_follows_the_client_and_do_queries_hit_the_cache() {
    let upstream = Mock::new(|request| {
        let dnssec_ok = request
            .message
            .edns
            .as_ref()
            .is_some_and(|edns| edns.flags().dnssec_ok);
        let record = address_record(request, 60, [192, 0, 2, 1]);
        let data = RData::Unknown {
            code: RecordType::RRSIG,
            rdata: NULL::with(vec![0; 24]),
        };
        let signature = dnssec_ok.then(|| Record::from_rdata(record.name.clone(), 60, data));
        let mut reply = answer(request, std::iter::once(record).chain(signature));
        reply.metadata.authentic_data = dnssec_ok || request.message.metadata.authentic_data;
        Some(reply)
    });
    let agent = forwarding_to(&[&upstream], "");
    let mut with_ad = query(WWW);
    with_ad.metadata.authentic_data = true;
    let replies = [query(WWW), with_ad, query(WWW), with_do(WWW), with_do(WWW)]
        .map(|message| agent.udp(&message));
    assert_eq!(
        replies
            .each_ref()
            .map(|reply| u8::from(reply.metadata.authentic_data)),
        [0, 1, 0, 1, 1]
    );
    assert_eq!(
        replies
            .each_ref()
            .map(|reply| u8::from(has_signature(reply))),
        [0, 0, 0, 1, 1]
    );
    assert_eq!(upstream.count(), 2);
}

/// coredns/coredns#7956
#[test]
fn a_failure_never_hides_a_good_answer() {
    let (upstream, state) = switchable(1);
    let agent = forwarding_to(&[&upstream], "");
    let ask = || {
        let reply = agent.udp(&query(WWW));
        assert_eq!(reply.metadata.response_code, ResponseCode::NoError);
        (summary(&reply), reply.answers[0].ttl)
    };
    assert_eq!(ask(), ("A 192.0.2.1".to_owned(), 1));
    state.store(0, Relaxed);
    eventually("it is stale", || ask() == ("A 192.0.2.1".to_owned(), 30));
    state.store(2, Relaxed);
    eventually("it is new", || ask().0 == "A 192.0.2.2");
    assert!(agent.metric("nodens_cache_served_stale_total") > 0);
}

#[test]
fn a_slow_refresh_gives_the_stale_answer_unless_that_is_turned_off() {
    for (flags, want) in [
        ("", "A 192.0.2.1"),
        ("--serve-stale 0 --timeout 200ms", "SERVFAIL"),
    ] {
        let (upstream, state) = switchable(1);
        let agent = forwarding_to(&[&upstream], flags);
        agent.ask(WWW);
        state.store(255, Relaxed);
        let mut last = String::new();
        eventually("it has expired", || {
            last = agent.ask(WWW);
            upstream.count() > 1
        });
        assert_eq!(last, want);
    }
}

#[test]
fn a_failure_is_remembered_briefly() {
    let (upstream, state) = switchable(60);
    let agent = forwarding_to(&[&upstream], "--failure-ttl 3");
    state.store(0, Relaxed);
    agent.expect(&[(WWW, "SERVFAIL"); 3]);
    assert_eq!(upstream.count(), 1);
    state.store(2, Relaxed);
    agent.await_answer(WWW, "A 192.0.2.2");
}

#[test]
fn a_popular_name_is_fetched_again_with_nobody_waiting() {
    let (upstream, state) = switchable(5);
    let agent = forwarding_to(&[&upstream], "");
    agent.ask(WWW);
    state.store(2, Relaxed);
    agent.await_answer(WWW, "A 192.0.2.2");
    assert_eq!(
        (
            agent.metric("nodens_cache_prefetch_total"),
            agent.metric("nodens_cache_misses_total")
        ),
        (1, 1)
    );
}

#[test]
fn an_unfinished_chain_is_passed_on_but_not_kept() {
    let upstream = Mock::new(|request| {
        let data = RData::CNAME(CNAME("elsewhere.example.".parse().unwrap()));
        Some(answer(
            request,
            [Record::from_rdata(
                request.message.queries[0].name.clone(),
                60,
                data,
            )],
        ))
    });
    forwarding_to(&[&upstream], "").expect(&[(WWW, "CNAME elsewhere.example."); 2]);
    assert_eq!(upstream.count(), 2);
}

#[test]
fn a_flood_of_names_leaves_a_neighbours_answer_in_the_cache() {
    let (upstream, state) = switchable(1);
    let agent = forwarding_to(&[&upstream], "--cache-size 32Ki");
    agent.ask(WWW);
    let flooder = agent.from(loopback(0).ip());
    for n in 0..300 {
        flooder.ask(&format!("{n}.example. A"));
    }
    state.store(0, Relaxed);
    assert_eq!(agent.ask(WWW), "A 192.0.2.1");
}

/// Asks often enough for a worker to keep a copy of the reply.
fn hot(agent: &Agent) -> String {
    let answers = [(); 8].map(|()| agent.ask(WWW));
    assert!(
        answers.iter().all(|answer| *answer == answers[0]),
        "{answers:?}"
    );
    answers[0].clone()
}

#[test]
fn a_hot_name_counts_down_and_follows_a_flush_or_a_reload_at_once() {
    let (upstream, state) = switchable(60);
    let agent = Launch::new()
        .objects("")
        .config("")
        .upstream(upstream.address)
        .start();
    assert_eq!(hot(&agent), "A 192.0.2.1");
    assert_eq!(agent.metric("nodens_cache_hits_total"), 7);
    eventually("it counts down", || {
        agent.udp(&query(WWW)).answers[0].ttl < 59
    });
    // Each reply keeps its client's id and spelling, which `udp` checks.
    assert_eq!(agent.ask("WWW.example. A"), "A 192.0.2.1");

    state.store(2, Relaxed);
    assert_eq!(hot(&agent), "A 192.0.2.1");
    assert_eq!(agent.command("flush example").0, 0);
    assert_eq!(hot(&agent), "A 192.0.2.2");

    agent.rewrite("nodens.yaml", "allow: [127.0.0.1]");
    assert_eq!(hot(&agent), "A 192.0.2.2");
    assert_eq!(agent.from([127, 0, 0, 2].into()).ask(WWW), "REFUSED");
    agent.rewrite("nodens.yaml", "hosts: {www.example: 192.0.2.3}");
    assert_eq!(hot(&agent), "A 192.0.2.3");
}
