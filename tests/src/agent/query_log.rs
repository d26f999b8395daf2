//! `query-log`, and its filters.

use std::time::Duration;

use hickory_proto::op::ResponseCode;

use crate::support::{Agent, Launch, Mock, address_record, answer, assert_has, deny};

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
    crate::support::eventually("a later query is logged", || {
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
