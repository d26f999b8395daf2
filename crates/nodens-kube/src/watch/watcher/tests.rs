//! The watcher's whole loop, against a scripted API server.

use std::time::Duration;

use prost::Message as _;

use super::script::Part::{Cut, Data, Wait};
use super::script::{
    FOR_EVER, Reply, TERM, Transcript, event, list, list_bytes, namespace, ok, play, refusal,
};
use crate::proto::{Status, StatusCause};

const FIRST_LIST: &str = "resourceVersion=0";
const STORE_CHECK: &str = "fieldSelector=metadata.name%3D-";
const LATEST_LIST: &str = "";

fn relist(version: u32) -> String {
    format!("resourceVersion={version}&resourceVersionMatch=NotOlderThan")
}

fn check(version: u32) -> String {
    format!("fieldSelector=metadata.name%3D-&{}", relist(version))
}

fn watch(version: u32) -> String {
    format!("watch=true&allowWatchBookmarks=true&resourceVersion={version}&timeoutSeconds=2")
}

fn added(name: &str, version: &str) -> Vec<u8> {
    event("ADDED", namespace(name, version))
}

fn status(code: i32) -> Status {
    Status {
        code,
        ..Status::default()
    }
}

/// The first retry comes within a second of when it may.
#[track_caller]
fn assert_first_retry(gap: Duration, after_seconds: u64) {
    let earliest = Duration::from_secs(after_seconds) + Duration::from_millis(100);
    let latest = Duration::from_secs(after_seconds + 1);
    assert!((earliest..=latest).contains(&gap), "{gap:?}");
}

#[track_caller]
fn assert_metric(played: &Transcript, line: &str) {
    let found = played.metrics.lines().any(|found| found == line);
    assert!(found, "no {line} in\n{}", played.metrics);
}

#[track_caller]
fn assert_failures(played: &Transcript, reason: &str, count: u32) {
    let labels = format!("resource=\"namespaces\",reason=\"{reason}\"");
    assert_metric(
        played,
        &format!("kubernetes_watch_failures_total{{{labels}}} {count}"),
    );
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_runs_its_term_is_renewed_from_the_last_bookmark() {
    let changes = [
        added("b", "11"),
        event("MODIFIED", namespace("b", "12")),
        event("DELETED", namespace("a", "13")),
        event("BOOKMARK", namespace("", "20")),
    ];
    let mut body: Vec<_> = changes
        .concat()
        .chunks(7)
        .map(|piece| Data(piece.into()))
        .collect();
    body.push(Wait(TERM));
    let played = play([list("10", &["a"]), ok(body)]).await;

    assert_eq!(played.requests, [FIRST_LIST, &watch(10), &watch(20)]);
    assert_eq!(played.gaps, [Duration::ZERO, TERM]);
    assert_eq!(
        played.events,
        ["start", "listed a", "end", "put b", "put b", "remove a"]
    );
    assert_eq!(played.unflushed, 0);
    assert_eq!(played.connections, 1);
    assert!(played.problem.is_none());
    assert_metric(
        &played,
        "kubernetes_watch_events_total{resource=\"namespaces\"} 3",
    );
}

#[tokio::test(start_paused = true)]
async fn a_cut_watch_resumes_on_a_new_connection_without_a_list() {
    let half_an_event = added("c", "12")[..9].to_vec();
    let played = play([
        list("10", &[]),
        ok([Data(added("b", "11")), Data(half_an_event), Cut]),
        list("12", &[]),
        ok([Data(added("c", "12")), Wait(TERM)]),
    ])
    .await;

    assert_eq!(
        played.requests,
        [FIRST_LIST, &watch(10), &check(11), &watch(11), &watch(12)]
    );
    assert_eq!(
        played.events,
        ["start", "end", "put b", "disconnected", "put c"]
    );
    assert_first_retry(played.gaps[1], 0);
    assert_eq!(played.connections, 2);
    assert!(played.problem.is_none());
    assert_failures(&played, "connection", 1);
}

#[tokio::test(start_paused = true)]
async fn an_expired_version_leads_to_a_list_that_is_no_older() {
    let as_event = ok([Data(event("ERROR", status(410).encode_to_vec()))]);
    for gone in [as_event, refusal(&status(410))] {
        let played = play([list("10", &["a"]), gone, list("30", &["b"])]).await;

        assert_eq!(
            played.requests,
            [FIRST_LIST, &watch(10), &relist(10), &watch(30)]
        );
        assert_eq!(
            played.events[3..],
            ["disconnected", "start", "listed b", "end"]
        );
        assert_eq!(played.unflushed, 0);
        assert_failures(&played, "expired", 1);
    }
}

/// A watch from version 10 breaks, and the next server says that it has not come so far.
fn too_large_after_a_break() -> Vec<Reply> {
    let mut too_large = status(504);
    let reason = "ResourceVersionTooLarge".to_owned();
    too_large.details.causes.push(StatusCause { reason });
    vec![list("10", &["a"]), ok([Cut]), refusal(&too_large)]
}

#[tokio::test(start_paused = true)]
async fn a_store_that_never_had_the_version_is_listed_afresh() {
    let mut script = too_large_after_a_break();
    script.extend([list("9", &[]), list("9", &["b"])]);
    let played = play(script).await;

    assert_eq!(
        played.requests[2..],
        [&check(10), STORE_CHECK, LATEST_LIST, &watch(9)]
    );
    assert_eq!(played.events[5..], ["start", "listed b", "end"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_only_lags_is_watched_without_a_list() {
    for in_store in ["10", "100"] {
        let mut script = too_large_after_a_break();
        script.push(list(in_store, &[]));
        let played = play(script).await;

        assert_eq!(played.requests[2..], [&check(10), STORE_CHECK, &watch(10)]);
        assert_eq!(played.events[3..], ["disconnected", "disconnected"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_given_up_soon_after_its_term() {
    let played = play([list("10", &[]), ok([Wait(FOR_EVER)])]).await;

    assert_eq!(played.requests, [FIRST_LIST, &watch(10), &check(10)]);
    assert_first_retry(played.gaps[1], 5);
    assert_failures(&played, "silent", 1);
    let problem = played.problem.unwrap();
    assert_eq!(
        problem.text,
        "cannot watch namespaces: the connection went silent"
    );
    assert_eq!(problem.since_contact, played.gaps[1]);
}

#[tokio::test(start_paused = true)]
async fn watches_that_are_accepted_and_bring_nothing_do_not_reset_the_clock() {
    let bodies: [fn() -> Reply; 5] = [
        || ok([]),
        || ok([Wait(TERM / 2), Cut]),
        || ok([Wait(FOR_EVER)]),
        || ok([Data(event("ERROR", status(500).encode_to_vec()))]),
        || ok([Data(added("b", "11")[..9].to_vec()), Cut]),
    ];
    for body in bodies {
        let mut script = vec![list("10", &[])];
        for _ in 0..4 {
            script.extend([body(), list("10", &[])]);
        }
        let played = play(script).await;

        let since_the_list: Duration = played.gaps.iter().sum();
        assert_eq!(played.problem.unwrap().since_contact, since_the_list);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_a_bookmark_or_a_full_term_ends_an_outage() {
    let cut = || [list("10", &[]), ok([Cut]), list("10", &[])];
    for proof in [added("b", "11"), event("BOOKMARK", namespace("", "11"))] {
        let mut script = Vec::from(cut());
        script.push(ok([Wait(TERM / 2), Data(proof), Cut]));
        let played = play(script).await;

        let since_the_proof = played.gaps[3].checked_sub(TERM / 2).unwrap();
        assert_eq!(played.problem.unwrap().since_contact, since_the_proof);
    }
    let mut script = Vec::from(cut());
    script.push(ok([Wait(TERM)]));
    assert!(play(script).await.problem.is_none());
}

#[tokio::test(start_paused = true)]
async fn every_request_that_gets_no_reply_is_given_up() {
    let no_reply = || Reply {
        delay: FOR_EVER,
        ..ok([])
    };
    let stalled = || ok([Data(list_bytes("10", &["a"])[..8].to_vec()), Wait(FOR_EVER)]);
    let working_watch = || ok([Wait(TERM), Cut]);

    assert_first_retry(play([no_reply()]).await.gaps[0], 60);
    assert_first_retry(play([stalled()]).await.gaps[0], 60);
    assert_first_retry(play([list("10", &[]), no_reply()]).await.gaps[1], 10);
    for silence in [no_reply(), stalled()] {
        let played = play([list("10", &[]), working_watch(), silence]).await;
        assert_eq!(played.requests[2..], [check(10), check(10)]);
        assert!(
            (10..=12).contains(&played.gaps[2].as_secs()),
            "{:?}",
            played.gaps
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_up_to_five_minutes() {
    let in_header = |seconds| Reply {
        code: 429,
        retry_after: Some(seconds),
        ..ok([Data(b"Too many requests\n".to_vec())])
    };
    let mut in_status = status(429);
    in_status.details.retry_after_seconds = 30;
    for (reply, seconds) in [
        (in_header(7), 7),
        (refusal(&in_status), 30),
        (in_header(9000), 300),
    ] {
        let played = play([reply]).await;

        assert_eq!(played.requests, [FIRST_LIST, FIRST_LIST]);
        assert_first_retry(played.gaps[0], seconds);
        assert_failures(&played, "throttled", 1);
    }
}

#[tokio::test(start_paused = true)]
async fn watches_that_end_at_once_are_asked_for_ever_more_slowly() {
    let mut script = vec![list("10", &[])];
    for _ in 0..12 {
        script.extend([ok([]), list("10", &[])]);
    }
    let played = play(script).await;

    // From the sixth on, each delay is between 2 and 20 s.
    let delays = played.gaps.iter().skip(1).step_by(2);
    for delay in delays.skip(5) {
        assert!((2..=20).contains(&delay.as_secs()), "{:?}", played.gaps);
    }
    assert_failures(&played, "connection", 12);
    assert_metric(&played, "kubernetes_lists_total{resource=\"namespaces\"} 1");
}

#[tokio::test(start_paused = true)]
async fn a_bad_frame_is_got_round_and_the_events_before_it_count() {
    let undecodable = vec![0, 0, 0, 2, 0xff, 0xff];
    let oversized = vec![0x40, 0, 0, 0];
    let no_metadata = event("ADDED", vec![0xff]);
    let json = br#"{"type":"ADDED"}"#.to_vec();
    let cases = [
        (undecodable, relist(11)),
        (oversized, relist(11)),
        (no_metadata, relist(11)),
        // That is a proxy's doing, and a list would fare no better.
        (json, check(11)),
    ];
    for (frame, next) in cases {
        let body = [added("b", "11"), frame].concat();
        let played = play([list("10", &[]), ok([Data(body), Wait(FOR_EVER)])]).await;

        assert_eq!(played.requests, [FIRST_LIST, &watch(10), &next]);
        assert_eq!(played.events, ["start", "end", "put b", "disconnected"]);
        assert_eq!(played.unflushed, 0);
        assert_failures(&played, "malformed", 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cannot_be_served_is_skipped_and_the_watch_goes_on() {
    let changes = [event("MODIFIED", namespace("a.b", "11")), added("c", "12")];
    let played = play([
        list("10", &["a.b", "b"]),
        ok([Data(changes.concat()), Wait(TERM)]),
    ])
    .await;

    assert_eq!(played.requests, [FIRST_LIST, &watch(10), &watch(12)]);
    assert_eq!(
        played.events,
        ["start", "listed b", "end", "remove a.b", "put c"]
    );
    assert_metric(
        &played,
        "kubernetes_skipped_objects_total{resource=\"namespaces\"} 2",
    );
}

#[tokio::test(start_paused = true)]
async fn a_list_that_is_cut_short_never_takes_effect() {
    let whole = list_bytes("10", &["a", "b"]);
    let most = || Data(whole[..whole.len() - 1].to_vec());
    for (reply, reason) in [
        (ok([most()]), "malformed"),
        (ok([most(), Cut]), "connection"),
    ] {
        let played = play([reply]).await;

        assert_eq!(played.requests, [FIRST_LIST, FIRST_LIST]);
        assert_eq!(played.events, ["start", "listed a", "disconnected"]);
        assert_failures(&played, reason, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_the_missing_permission() {
    let played = play([refusal(&status(403))]).await;

    assert_failures(&played, "denied", 1);
    let text = played.problem.unwrap().text;
    assert!(
        text.starts_with("cannot list namespaces: the API server answered 403"),
        "{text}"
    );
    assert!(
        text.ends_with("list and watch on namespaces in the API group \"\""),
        "{text}"
    );
}
