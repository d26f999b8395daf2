//! `query-log` and the other readers of live queries, and their filters.

use std::io::{BufRead as _, BufReader, Write as _};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use hickory_proto::op::ResponseCode;
use serde_json::{Value, json};

use crate::support::{
    Agent, Launch, Mock, address_record, answer, assert_has, deny, eventually, loopback,
};

fn upstream() -> Mock {
    Mock::new(|request| {
        if request.name().starts_with("slow") {
            std::thread::sleep(Duration::from_millis(600));
        }
        Some(if request.name().contains("bad") {
            deny(request, ResponseCode::ServFail)
        } else {
            answer(request, [address_record(request, 60, [192, 0, 2, 1])])
        })
    })
}

/// The names that the log gains by these questions. The last must be one that is logged.
fn logged(agent: &Agent, names: &[&str]) -> Vec<String> {
    let before = agent.log().len();
    for name in names {
        agent.ask(&format!("{name} A"));
    }
    agent.await_log(&format!("name=\"{}\"", names.last().unwrap()));
    let log = agent.log();
    let lines = log[before..].split("name=\"").skip(1);
    lines
        .map(|rest| rest.split('"').next().unwrap().to_owned())
        .collect()
}

#[test]
fn filters_change_while_it_runs_and_each_must_pass() {
    let upstream = upstream();
    let agent = Launch::new()
        .objects("")
        .config("{}")
        .upstream(upstream.address)
        .start();
    for (settings, asked, want) in [
        (
            "{rcodes: [servfail, REFUSED]}",
            ["a.test.", "bad1.test."],
            1,
        ),
        (
            "{Names: corp.test, rcodes: SERVFAIL}",
            ["bad2.test.", "bad.corp.test."],
            1,
        ),
        ("{slowerThan: 500ms}", ["b.test.", "slow.test."], 1),
        ("on", ["c.test.", "d.test."], 2),
    ] {
        agent.rewrite("nodens.yaml", &format!("query-log: {settings}"));
        assert_eq!(logged(&agent, &asked), asked[2 - want..], "{settings}");
    }
    assert_has(&agent.command("check-config").1, &["log every query"]);
}

#[test]
fn a_hot_name_is_logged_each_time_or_by_its_share() {
    let upstream = upstream();
    let launch = || Launch::new().objects("").upstream(upstream.address);
    let mut names = vec!["hot.test."; 400];
    names.push("last.test.");
    assert_eq!(
        logged(&launch().flags("--query-log").start(), &names),
        names
    );

    let agent = launch().flags("--query-log sample=25%").start();
    for name in names {
        agent.ask(&format!("{name} A"));
    }
    eventually("a later query is logged", || {
        agent.ask("end.test. A");
        agent.log().contains("end.test.")
    });
    // 100, give or take six standard deviations.
    assert!((48..=152).contains(&agent.log().matches("hot.test.").count()));
}

#[test]
fn a_bad_filter_is_refused_with_its_line() {
    for (filter, cause) in [
        ("rcodes: [servfial]", "\"servfial\" is not one of NOERROR"),
        ("slower: 1s", "the nearest is slower-than"),
        ("sample: 100", "such as 0.01, 1% or 1/100"),
    ] {
        let launch = Launch::new()
            .objects("")
            .config(&format!("query-log:\n  {filter}"));
        assert_has(&launch.refusal(), &["line 2", cause]);
    }
}

/// Sends the request of `tail` or `top` as 0.3.0 writes it, with `parts` set, and returns the events.
fn events(agent: &Agent, parts: &Value) -> impl Iterator<Item = Value> + use<> {
    let mut filter = json!({
        "pod": null, "clients": [], "namespace": null, "name": null, "rcode": [],
        "slower_than": null, "tally": false,
    });
    for (key, value) in parts.as_object().unwrap() {
        filter[key] = value.clone();
    }
    let mut stream = UnixStream::connect(agent.dir.path().join("socket")).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    writeln!(stream, "{}", json!({"tail": filter})).unwrap();
    let lines = BufReader::new(stream).lines();
    let mut replies = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(replies.next(), Some(json!({"Ok": null})));
    replies.map(|reply| reply["Ok"].clone())
}

#[test]
fn a_tail_gets_only_the_queries_that_pass_its_filter() {
    let upstream = upstream();
    let agent = Launch::new().objects("").upstream(upstream.address).start();
    let other = loopback(0).ip();
    let tails = [
        (json!({}), "first.test."),
        (json!({"rcode": ["servfail"]}), "bad.test."),
        (json!({"name": "d.corp"}), "good.corp.test."),
        (json!({"clients": [other]}), "other.test."),
        (json!({"pod": other}), "other.test."),
    ];
    let tails = tails.map(|(filter, first)| (events(&agent, &filter), first));
    for name in ["first.test.", "bad.test.", "good.corp.test."] {
        agent.ask(&format!("{name} A"));
    }
    agent.from(other).ask("other.test. A");
    for (mut events, first) in tails {
        assert_eq!(events.next().unwrap()["query"]["name"], first);
    }
}

#[test]
fn top_and_the_counts_by_namespace_miss_no_query() {
    const NAMES: u64 = 2500;
    let agent = Launch::new()
        .objects("")
        .flags("--namespace-metrics")
        .start();
    let events = events(&agent, &json!({"tally": true}));
    for n in (0..NAMES).flat_map(|n| [n, n]) {
        agent.ask(&format!("{n}.localhost. A"));
    }
    let mut counts = std::collections::HashMap::<_, u64>::new();
    let mut total = 0;
    for event in events {
        let count = event["queries"][1].as_u64().unwrap();
        *counts
            .entry(event["queries"][0]["name"].to_string())
            .or_default() += count;
        total += count;
        if total >= 2 * NAMES {
            break;
        }
    }
    assert!(total == 2 * NAMES && counts.values().all(|&count| count == 2));
    eventually("all are counted by namespace", || {
        let counted = agent.find_metric("nodens_namespace_responses_total rcode=\"NOERROR\"");
        counted == Some(2 * NAMES)
    });
}
