//! The summary of failures in the log, and what `tail` and `top` say of who asked for what.

use std::fs::{self, File};

use hickory_proto::op::ResponseCode;
use nix::sys::signal::Signal;
use nodens_wire::{Edns, Name, Question, Type};

use crate::support::{
    Agent, Launch, Mock, Process, alias, assert_has, deny, eventually, headless, loopback, slice,
};

fn summary_lines(agent: &Agent) -> Vec<String> {
    let log = agent.log();
    log.lines()
        .filter(|line| line.contains(" workload="))
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_flood_of_failures_is_counted_in_few_lines_and_takes_none_from_a_neighbour() {
    let upstream = Mock::new(|request| {
        let fails = request.name().ends_with("broken.example.");
        Some(deny(
            request,
            if fails {
                ResponseCode::ServFail
            } else {
                ResponseCode::NXDomain
            },
        ))
    });
    let (noisy, quiet) = (loopback(0).ip(), loopback(0).ip());
    let mut agent = Launch::new()
        .objects(&headless("db"))
        .upstream(upstream.address)
        .start();
    agent.expect(&[
        ("gone.example. A", "NXDOMAIN"),
        ("gone.shop.svc A", "NXDOMAIN"),
    ]);
    for n in 0..1000 {
        assert_eq!(
            agent.from(noisy).ask(&format!("{n}.broken.example. A")),
            "SERVFAIL"
        );
    }
    let name = Name::from_wire(b"\x09db\nforged\x06broken\x07example\0").unwrap();
    let forged = Question::new(name, Type::A).encode(1, Edns::Off);
    for _ in 0..3 {
        agent.from(quiet).raw(&forged).unwrap();
    }
    // What has not been written yet is written as the agent stops.
    agent.signal(Signal::SIGTERM);
    agent.wait();

    let lines = summary_lines(&agent);
    let of = |client| {
        lines
            .iter()
            .filter(move |line| line.contains(&format!("workload=\"{client}\"")))
    };
    let count = |line: &String| {
        line.rsplit_once("count=")
            .unwrap()
            .1
            .parse::<u64>()
            .unwrap()
    };
    assert_eq!(
        (
            of(noisy).map(count).sum::<u64>(),
            of(quiet).map(count).sum::<u64>()
        ),
        (1000, 3)
    );
    assert_has(
        of(quiet).next().unwrap(),
        &["forged.broken.example.", "upstream_failed"],
    );
    assert!(
        lines.len() < 80 && lines.iter().all(|line| !line.contains("gone")),
        "{lines:#?}"
    );
}

#[test]
fn a_filter_matches_the_target_of_an_alias_and_says_how_many_queries_had_no_known_pod() {
    let upstream = Mock::constant(1);
    let known = loopback(0).ip();
    let endpoint = format!("{known} targetRef: {{kind: Pod, name: web-0, namespace: shop}}");
    let objects =
        alias("pay", "api.vendor.example") + &headless("web") + &slice("web", 1, [endpoint]);
    let agent = Launch::new()
        .objects(&objects)
        .upstream(upstream.address)
        .start();
    let watch = |tool: &str, name: &str| {
        let path = agent.dir.path().join(name);
        let file = File::create(&path).unwrap();
        let process = Process::spawn(
            agent
                .tool(tool)
                .stdout(file.try_clone().unwrap())
                .stderr(file),
        );
        let printed = move || fs::read_to_string(&path).unwrap();
        eventually("it has started", || printed().contains("watching"));
        (process, printed)
    };
    let (_tail, tail) = watch("tail --name api.vendor.example", "tail");
    let (_top, top) = watch("top -n shop --outside --for 3s", "top");
    agent.from(known).ask("pay.shop.svc A");
    agent.from(known).ask("web.shop.svc A");
    agent
        .from(loopback(0).ip())
        .expect(&[("www.example. A", "A 192.0.2.1"); 4]);
    eventually("top has ended", || top().contains("NAME"));
    assert_has(&tail(), &["shop/web-0", "pay.shop.svc.cluster.local."]);
    assert_eq!(tail().matches("NOERROR").count(), 1, "{}", tail());
    assert_has(
        &top(),
        &[
            "1 queries in",
            "4 queries are left out",
            "api.vendor.example.",
        ],
    );
}
