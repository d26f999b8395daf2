//! Every failure, stale answer and drop says why, in the metrics, in `tail` and in `explain`.

use std::fs::{self, File};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hickory_proto::op::ResponseCode;
use nodens_wire::Reason;

use crate::support::{
    Launch, Mock, Process, address_record, alias, answer, deny, eventually, loopback, nodens, repo,
};

#[test]
fn a_reason_reaches_the_metrics_tail_and_explain() {
    let broken = Arc::new(AtomicBool::new(false));
    let upstream = Mock::new({
        let broken = Arc::clone(&broken);
        move |request| match request.name().as_str() {
            "silent.example." => None,
            "refused.example." => Some(deny(request, ResponseCode::Refused)),
            _ if broken.load(Relaxed) => Some(deny(request, ResponseCode::ServFail)),
            _ => Some(answer(
                request,
                [address_record(request, 1, [192, 0, 2, 1])],
            )),
        }
    });
    let settings = format!(
        "allow: [127.0.0.1]\nroutes: {{closed.example: [\"{}\"], silent.example: {{timeout: 500ms}}}}",
        loopback(9)
    );
    let agent = Launch::new()
        .objects(&alias("ring", "ring.shop.svc.cluster.local"))
        .config(&settings)
        .upstream(upstream.address)
        .start();
    let lines = agent.dir.path().join("tail");
    let _tail = Process::spawn(
        nodens()
            .args(["tail", "--socket", "socket"])
            .current_dir(&agent.dir)
            .stdout(File::create(&lines).unwrap()),
    );
    let tail_shows = |part: &str| fs::read_to_string(&lines).unwrap().contains(part);
    eventually("tail has started", || {
        agent.ask("old.example. A") == "A 192.0.2.1" && tail_shows("old.example.")
    });
    let expect = |family: &str, reason: &str| {
        let series = format!("nodens_dns_{family}_total reason=\"{reason}\"");
        eventually(&series, || agent.find_metric(&series) > Some(0));
        eventually(&format!("tail shows {reason}"), || {
            tail_shows(&format!("({reason})"))
        });
    };
    let explained = |name: &str| {
        let (_, json) = agent.command(&format!("explain {name} A --output json"));
        serde_json::from_str::<serde_json::Value>(&json).unwrap()["reason"].clone()
    };
    assert!(explained("old.example.").is_null());

    for (name, rcode, reason) in [
        ("refused.example.", "REFUSED", "upstream_refused"),
        ("silent.example.", "SERVFAIL", "upstream_timeout"),
        ("www.closed.example.", "SERVFAIL", "upstream_unreachable"),
        ("ring.shop.svc.cluster.local.", "SERVFAIL", "cname_loop"),
    ] {
        assert_eq!(agent.ask(&format!("{name} A")), rcode);
        assert_eq!(explained(name), reason);
        expect("failures", reason);
    }

    broken.store(true, Relaxed);
    eventually("the answer has expired", || {
        agent.ask("old.example. A") == "A 192.0.2.1" && tail_shows(" stale ")
    });
    expect("stale_answers", "upstream_failed");
    assert_eq!(explained("old.example."), "upstream_failed");

    assert_eq!(
        agent.from(loopback(0).ip()).ask("old.example. A"),
        "REFUSED"
    );
    expect("failures", "not_allowed");
    agent.socket().send(b"short").unwrap();
    expect("dropped", "not_a_query");
}

#[test]
fn the_manual_lists_every_reason() {
    let manual = fs::read_to_string(repo("docs/troubleshooting.md")).unwrap();
    for reason in Reason::ALL {
        let label = format!("`{}`", reason.label());
        assert!(manual.contains(&label), "{label}");
    }
}
