//! What real clients need of a reply, and what it tells a person with dig.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use hickory_proto::op::{Edns, Message, ResponseCode};
use hickory_proto::rr::rdata::opt::EdnsOption;
use hickory_proto::rr::rdata::{CNAME, SOA, TXT};
use hickory_proto::rr::{DNSClass, Name, RData, Record};

use crate::support::{
    Launch, Mock, address_record, alias, answer, assert_has, cluster_ip, deny, eventually,
    headless, loopback, query, slice, summary,
};

const NSID: u16 = 3;
const EXTENDED_ERROR: u16 = 15;

fn offering(size: u16, question: &str) -> Message {
    let mut message = query(question);
    message.set_edns(Edns::new().set_max_payload(size).clone());
    message
}

fn with_option(mut message: Message, code: u16, data: &[u8]) -> Message {
    let edns = message.edns.get_or_insert_with(Edns::new);
    edns.options_mut()
        .insert(EdnsOption::Unknown(code, data.to_vec()));
    message
}

fn options(reply: &Message, wanted: u16) -> Vec<Vec<u8>> {
    let all = reply.edns.as_ref().unwrap().options().as_ref().iter();
    all.filter(|(code, _)| u16::from(*code) == wanted)
        .map(|(_, option)| option.try_into().unwrap())
        .collect()
}

/// Each as its code and its text.
fn errors(reply: &Message) -> Vec<String> {
    let line = |data: Vec<u8>| {
        let (&code, text) = data.split_first_chunk().unwrap();
        format!(
            "{} {}",
            u16::from_be_bytes(code),
            str::from_utf8(text).unwrap()
        )
    };
    options(reply, EXTENDED_ERROR)
        .into_iter()
        .map(line)
        .collect()
}

fn farm(name: &str, size: u16) -> String {
    let addresses = (0..size).map(|n| format!("10.1.{}.{}", n / 250, n % 250 + 1));
    headless(name) + &slice(name, 1, addresses)
}

fn data(records: &[Record]) -> Vec<String> {
    records
        .iter()
        .map(|record| record.data.to_string())
        .collect()
}

#[test]
fn a_udp_reply_is_as_large_as_the_client_offers_up_to_the_setting() {
    let upstream = Mock::constant(1);
    let objects = farm("farm", 200) + &farm("huge", 600);
    let launch = || Launch::new().objects(&objects).upstream(upstream.address);
    let agent = launch().start();
    let capped = launch().config("max-udp-size: 1232").start();
    for (agent, offer, name, expected) in [
        (&agent, 8192, "farm", (200, false)),
        (&agent, 1232, "farm", (73, true)),
        (&agent, 65535, "huge", (508, true)),
        (&capped, 8192, "farm", (73, true)),
    ] {
        let reply = agent.udp(&offering(offer, &format!("{name}.shop.svc A")));
        assert_eq!((reply.answers.len(), reply.truncation), expected);
    }
    agent.udp(&offering(8192, "www.example. A"));
    assert_eq!(upstream.requests()[0].message.max_payload(), 1232);
    assert_has(
        &launch().config("max-udp-size: 511").refusal(),
        &["max-udp-size", "between 512 and 65507"],
    );
}

#[test]
fn a_set_that_is_cut_keeps_its_members_for_one_client() {
    // Nothing is cached, and the upstream's order is new each time.
    let turn = AtomicU8::new(0);
    let upstream = Mock::new(move |request| {
        let turn = turn.fetch_add(1, Relaxed);
        let addresses = (0..70).map(|n| [192, 0, 2, (n + turn % 70) % 70]);
        Some(answer(
            request,
            addresses.map(|address| address_record(request, 0, address)),
        ))
    });
    let agent = Launch::new()
        .objects(&(farm("farm", 300) + &farm("few", 15)))
        .upstream(upstream.address)
        .start();
    for (size, question) in [
        (512, "farm.shop.svc A"),
        (512, "farm.shop.svc SRV"),
        (8192, "farm.shop.svc ANY"),
        // Only the addresses beside the answer are cut.
        (1024, "few.shop.svc SRV"),
        (512, "www.example. A"),
        (8192, "www.example. ANY"),
    ] {
        let ask = |last| {
            agent
                .from([127, 0, 0, last].into())
                .udp(&offering(size, question))
        };
        let members = |reply: &Message| -> BTreeSet<_> {
            reply.all_sections().map(ToString::to_string).collect()
        };
        let polls = [1; 20].map(ask);
        assert!(
            polls
                .iter()
                .all(|reply| members(reply) == members(&polls[0])),
            "{question}"
        );
        assert!(
            (2..10).any(|last| members(&ask(last)) != members(&polls[0])),
            "{question}"
        );
        // The chance that 20 random rotations of some 30 records all agree is below 1 in 10^26.
        if !question.ends_with("SRV") {
            assert!(
                polls
                    .iter()
                    .any(|reply| reply.answers[0] != polls[0].answers[0]),
                "{question}"
            );
        }
        if question.ends_with("ANY") {
            for reply in [&polls[0], &agent.tcp(&query(question))] {
                assert_eq!((reply.answers.len(), reply.truncation), (64, false));
            }
        }
    }
}

#[test]
fn cached_addresses_rotate_behind_their_cname_unless_the_route_says_not() {
    let upstream = Mock::new(|request| {
        let edge = Name::from_ascii("edge.example.").unwrap();
        let address = |last: u8| {
            let mut record = address_record(request, 300 + u32::from(last), [192, 0, 2, last]);
            record.name = edge.clone();
            record
        };
        let asked = request.message.queries[0].name.clone();
        let cname = Record::from_rdata(asked, 300, RData::CNAME(CNAME(edge.clone())));
        Some(answer(request, [address(3), address(1), cname, address(2)]))
    });
    let agent = Launch::new()
        .objects("")
        .config("routes: {fixed.example: {rotate: off}}")
        .upstream(upstream.address)
        .start();
    let orders = |question| -> Vec<_> {
        // So close together that all but the first few are copies of one finished reply.
        let replies = [(); 120].map(|()| agent.udp(&query(question)).answers);
        assert!(replies.iter().all(|answers| {
            answers[1..]
                .iter()
                .all(|record| record.ttl == answers[1].ttl)
        }));
        // The chance that 100 random rotations miss one of the three orders is below 1 in 10^17.
        let orders = replies[20..]
            .iter()
            .map(|answers| data(answers).join(" ").replace("192.0.2.", ""));
        orders.collect::<BTreeSet<_>>().into_iter().collect()
    };
    assert_eq!(
        orders("www.example. A"),
        [
            "edge.example. 1 2 3",
            "edge.example. 2 3 1",
            "edge.example. 3 1 2"
        ]
    );
    assert_eq!(orders("www.fixed.example. A"), ["edge.example. 3 1 2"]);
}

#[test]
fn a_hosts_other_types_are_forwarded_and_every_negative_answers_soa_is_above_its_name() {
    let upstream = Mock::new(|request| {
        let asked = request.message.queries[0].name.clone();
        if request.name() == "pinned.example." {
            let text = RData::TXT(TXT::try_new(std::iter::once(*b"proof")).unwrap());
            return Some(answer(request, [Record::from_rdata(asked, 60, text)]));
        }
        let mut reply = deny(request, ResponseCode::NXDomain);
        let soa = RData::SOA(SOA::new(Name::root(), Name::root(), 1, 1, 1, 1, 20));
        reply.authorities = vec![Record::from_rdata(asked.trim_to(1), 60, soa)];
        Some(reply)
    });
    let settings = "
hosts: {pinned.example: 192.0.2.7, only.here.example: 192.0.2.8, mine.invalid: 192.0.2.9}
aliases: {web.corp.test: web.shop.svc.cluster.local, gone.corp.test: gone.example, x.onion: pinned.example}";
    let objects = cluster_ip("web", "10.96.0.5") + &alias("out", "gone.example");
    let agent = Launch::new()
        .objects(&objects)
        .config(settings)
        .upstream(upstream.address)
        .start();
    agent.expect(&[
        ("pinned.example. A", "A 192.0.2.7"),
        ("pinned.example. TXT", "TXT \"proof\""),
        ("mine.invalid. A", "A 192.0.2.9"),
        ("x.onion. A", "A 192.0.2.7"),
    ]);
    for (question, expected, zone) in [
        ("pinned.example. AAAA", "NODATA", "example."),
        ("pinned.example. HTTPS", "NODATA", "example."),
        ("only.here.example. MX", "NODATA", "here.example."),
        ("web.corp.test. AAAA", "NODATA", "corp.test."),
        ("gone.corp.test. A", "NXDOMAIN", "corp.test."),
        (
            "out.shop.svc A",
            "NXDOMAIN, CNAME gone.example.",
            "example.",
        ),
        ("web.shop.svc AAAA", "NODATA", "cluster.local."),
        (
            "5.0.96.10.in-addr.arpa. TXT",
            "NODATA",
            "0.96.10.in-addr.arpa.",
        ),
        ("a.b.invalid. A", "NXDOMAIN", "invalid."),
        ("mine.invalid. TXT", "NODATA", "invalid."),
        ("invalid. A", "NXDOMAIN", "."),
        ("localhost. MX", "NODATA", "localhost."),
        ("_dns.resolver.arpa. SVCB", "NODATA", "resolver.arpa."),
    ] {
        let reply = agent.udp(&query(question));
        assert_eq!(summary(&reply), expected, "{question}");
        assert_eq!(reply.authorities[0].name.to_ascii(), zone, "{question}");
    }
}

#[test]
fn special_use_names_stay_on_the_node_unless_routed_and_explain_says_so() {
    let upstream = Mock::constant(1);
    let settings = format!("routes: {{onion: [\"{}\"]}}", upstream.address);
    let agent = Launch::new()
        .objects("")
        .config(&settings)
        .upstream(upstream.address)
        .start();
    agent.expect(&[
        ("App.LocalHost. A", "A 127.0.0.1"),
        ("nothing.invalid. A", "NXDOMAIN"),
        ("hidden.onion. A", "A 192.0.2.1"),
    ]);
    assert_has(
        &agent.command("explain nothing.invalid. A").1,
        &["NXDOMAIN", "special-use name"],
    );
    assert_has(
        &agent.command("explain localhost. A").1,
        &["127.0.0.1", "special-use name"],
    );
    assert_eq!(upstream.count(), 1);
}

#[test]
fn failures_and_stale_answers_say_why_and_an_upstreams_errors_are_cached() {
    let broken = Arc::new(AtomicBool::new(false));
    let upstream = Mock::new({
        let broken = Arc::clone(&broken);
        move |request| {
            let with_error =
                |code, error: &[u8]| with_option(deny(request, code), EXTENDED_ERROR, error);
            Some(match request.name().as_str() {
                "bogus.example." => with_error(ResponseCode::ServFail, b"\0\x06bad signature"),
                "ads.example." => with_error(ResponseCode::NXDomain, b"\0\x0fon a list"),
                _ if broken.load(Relaxed) => deny(request, ResponseCode::ServFail),
                "gone.example." => deny(request, ResponseCode::NXDomain),
                _ => answer(request, [address_record(request, 1, [192, 0, 2, 1])]),
            })
        }
    });
    let settings =
        "allow: [127.0.0.1]\nfailure-ttl: 1m\nroutes: {gone.example: {max-negative-ttl: 1}}";
    let agent = Launch::new()
        .objects(&alias("ring", "ring.shop.svc.cluster.local"))
        .config(settings)
        .upstream(upstream.address)
        .start();
    let said = |question| errors(&agent.udp(&offering(1232, question)));
    let failed = "nodens: the upstream failed on this name";
    for _ in 0..2 {
        assert_eq!(
            said("bogus.example. A"),
            ["6 bad signature", &format!("0 {failed}")]
        );
        assert_eq!(said("ads.example. A"), ["15 on a list"]);
    }
    assert_eq!(upstream.count(), 2);
    assert_eq!(
        said("ring.shop.svc A"),
        ["0 nodens: the CNAMEs loop, or their chain is too long"]
    );
    assert_eq!(
        said("cluster.local. AXFR"),
        ["21 nodens: zone transfers are not served"]
    );
    let stranger =
        agent
            .from(loopback(0).ip())
            .udp(&with_option(query("old.example. A"), NSID, b""));
    assert_eq!(errors(&stranger), ["18 nodens: the client is not in allow"]);
    assert!(options(&stranger, NSID).is_empty());

    assert!(said("old.example. A").is_empty() && said("gone.example. A").is_empty());
    broken.store(true, Relaxed);
    for (question, code) in [("old.example. A", 3), ("gone.example. A", 19)] {
        eventually("the answer has expired", || !said(question).is_empty());
        assert_eq!(said(question), [format!("{code} {failed}")]);
    }
}

#[test]
fn nsid_and_id_server_name_the_version_and_the_node() {
    let agent = Launch::new()
        .objects("")
        .env("NODE_NAME", "worker-7")
        .start();
    let identity = concat!("nodens ", env!("CARGO_PKG_VERSION"), " on worker-7");
    for question in [
        "cluster.local. SOA",
        "fails.example. A",
        "cluster.local. AXFR",
    ] {
        let reply = agent.udp(&with_option(query(question), NSID, b""));
        assert_eq!(options(&reply, NSID), [identity.as_bytes()]);
        assert!(options(&agent.udp(&offering(1232, question)), NSID).is_empty());
    }
    let chaos = |question| {
        let mut message = query(question);
        message.queries[0].query_class = DNSClass::CH;
        agent.udp(&message)
    };
    let reply = chaos("ID.Server. TXT");
    assert_eq!(data(&reply.answers), [identity]);
    assert_eq!(reply.answers[0].dns_class, DNSClass::CH);
    assert_eq!(summary(&chaos("version.bind. TXT")), "REFUSED");
}

#[test]
fn a_negative_answer_under_a_service_says_why_and_a_miss_on_the_search_path_does_not() {
    let objects = [
        cluster_ip("web", "10.96.1.10"),
        headless("empty"),
        headless("down"),
        slice("down", 1, ["10.1.0.1 conditions: {ready: false}"]),
        headless("db"),
        slice(
            "db",
            1,
            [
                "10.1.0.2 hostname: db-0",
                "10.1.0.3 hostname: db-1, conditions: {ready: false}",
            ],
        ),
    ];
    let agent = Launch::new().objects(&objects.concat()).start();
    for (question, why) in [
        ("empty.shop.svc A", "the Service has no endpoints"),
        ("down.shop.svc A", "no endpoint of the Service is ready"),
        (
            "db-1.db.shop.svc A",
            "that endpoint of the Service is not ready",
        ),
        (
            "db-7.db.shop.svc A",
            "no ready endpoint of the Service has that name",
        ),
        (
            "_grpc._tcp.web.shop.svc SRV",
            "the Service has no such port",
        ),
        (
            "web.shop.svc AAAA",
            "the name has no address in this family",
        ),
        ("web.shop.svc A", ""),
        ("api.example.shop.svc A", ""),
        ("api.example.svc A", ""),
    ] {
        let expected = Vec::from_iter((!why.is_empty()).then(|| format!("0 nodens: {why}")));
        for _ in 0..3 {
            assert_eq!(
                errors(&agent.udp(&offering(1232, question))),
                expected,
                "{question}"
            );
        }
    }
}
