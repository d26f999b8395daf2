use super::Freshness::{Any, Latest, NotOlder};
use super::Request::{CheckStore, CheckVersion, List};
use super::*;
use crate::proto::{Status, StatusCause};
use crate::watch::frames::BadFrame;

const TERM: Duration = Duration::from_mins(1);
const WATCH: Request = Request::Watch { term: TERM };

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn status(code: i32) -> Failure {
    Failure::Status(Status {
        code,
        ..Status::default()
    })
}

fn too_large() -> Failure {
    let mut status = Status {
        code: 504,
        ..Status::default()
    };
    let reason = "ResourceVersionTooLarge".to_owned();
    status.details.causes.push(StatusCause { reason });
    Failure::Status(status)
}

fn cut() -> Failure {
    Failure::Unreachable("connection reset".to_owned())
}

fn opened(term: Duration) -> Outcome {
    Outcome::WatchOpened {
        term,
        is_pinged: false,
    }
}

/// A watch that was accepted at `start`.
fn watching(term: Duration, start: Instant) -> WatchState {
    let mut state = WatchState::new(term);
    state.step(Outcome::Listed, start, 1.0);
    state.step(opened(term), start, 1.0);
    state
}

#[test]
fn each_failure_leads_to_the_cheapest_request_that_is_safe() {
    let cases = [
        (List(Any), cut(), List(Any)),
        (List(Any), status(410), List(Any)),
        (List(Any), BadFrame::CutShort.into(), List(Any)),
        (List(NotOlder), status(429), List(NotOlder)),
        (List(NotOlder), status(410), List(Latest)),
        (List(NotOlder), too_large(), CheckStore),
        (List(Latest), Failure::Silent, List(Latest)),
        (List(Latest), too_large(), List(Latest)),
        (CheckStore, too_large(), CheckStore),
        (CheckStore, cut(), CheckStore),
        (CheckVersion, cut(), CheckVersion),
        (CheckVersion, status(504), CheckVersion),
        (CheckVersion, status(410), List(NotOlder)),
        (CheckVersion, too_large(), CheckStore),
        (WATCH, cut(), CheckVersion),
        (WATCH, Failure::Silent, CheckVersion),
        (WATCH, status(403), CheckVersion),
        (WATCH, BadFrame::NotProtobuf.into(), CheckVersion),
        (WATCH, BadFrame::TooLarge(1 << 30).into(), List(NotOlder)),
        (WATCH, status(410), List(NotOlder)),
        (WATCH, status(404), List(Latest)),
        (CheckVersion, status(404), List(Latest)),
        (WATCH, too_large(), CheckStore),
    ];
    for (request, failure, expected) in cases {
        let case = format!("{request:?}, {failure}");
        let mut state = WatchState {
            request,
            ..WatchState::new(TERM)
        };
        let action = state
            .step(Outcome::Failed(failure), Instant::now(), 1.0)
            .action;
        let Action::Retry { failed, next, .. } = action else {
            panic!("{case}: {action:?}");
        };
        assert_eq!(failed, request, "{case}");
        assert_eq!(next, expected, "{case}");
    }
}

#[test]
fn only_a_list_an_event_or_a_full_term_is_contact() {
    // The outcome, and how many seconds into a watch it comes.
    let cases = [
        (Outcome::Listed, 0, Contact::Alive),
        (Outcome::VersionChecked, 0, Contact::None),
        (opened(TERM), 0, Contact::None),
        (Outcome::Received, 1, Contact::Watching),
        (Outcome::Fragment, 60, Contact::None),
        (Outcome::WatchEnded, 0, Contact::None),
        (Outcome::WatchEnded, 53, Contact::None),
        (Outcome::WatchEnded, 59, Contact::Watching),
        (Outcome::Failed(Failure::Silent), 70, Contact::None),
        (Outcome::Failed(status(410)), 60, Contact::None),
    ];
    let start = Instant::now();
    for (outcome, after, expected) in cases {
        let case = format!("{outcome:?} after {after} s");
        let decision = watching(TERM, start).step(outcome, start + seconds(after), 1.0);
        assert_eq!(decision.contact, expected, "{case}");
    }
}

#[test]
fn watches_are_short_until_one_has_proved_itself() {
    // Each outcome, when it comes, and the term of the watch that is then asked for.
    let story = [
        (Outcome::Failed(cut()), 20, None),
        (Outcome::VersionChecked, 21, Some(TRIAL_TERM)),
        (opened(TRIAL_TERM), 21, None),
        (Outcome::WatchEnded, 26, Some(TERM)),
        (opened(TERM), 26, None),
        // As by a load balancer that closes idle connections.
        (Outcome::WatchEnded, 56, Some(TRIAL_TERM)),
        (opened(TRIAL_TERM), 56, None),
        (Outcome::WatchEnded, 59, None),
    ];
    let start = Instant::now();
    let mut state = watching(TERM, start);
    for (outcome, at, expected) in story {
        let asked = match state.step(outcome, start + seconds(at), 1.0).action {
            Action::Send(Request::Watch { term }) => Some(term),
            _ => None,
        };
        assert_eq!(asked, expected, "at {at} s");
    }
}

#[test]
fn only_a_store_that_is_known_to_have_our_version_spares_the_list() {
    let cases = [
        ("10", "10", false),
        ("100", "99", false),
        ("99", "100", true),
        ("x", "10", true),
        ("10", "", true),
    ];
    for (in_store, ours, expected) in cases {
        let is_behind = matches!(compare_versions(in_store, ours), Outcome::StoreBehind);
        assert_eq!(is_behind, expected, "{in_store:?} and {ours:?}");
    }
}

#[test]
fn silence_is_a_fault_only_after_the_term() {
    // The term, when something last came, and the deadline.
    let cases = [(60, 0, 70), (60, 59, 70), (60, 65, 75), (2, 1, 5)];
    let start = Instant::now();
    for (term, received, expected) in cases {
        let mut state = watching(seconds(term), start);
        let action = state
            .step(Outcome::Received, start + seconds(received), 1.0)
            .action;
        let Action::Read { deadline } = action else {
            panic!("{action:?}");
        };
        assert_eq!(deadline - start, seconds(expected));
    }
}

#[test]
fn a_long_watch_is_kept_only_while_pings_or_bookmarks_vouch_for_it() {
    let term = Duration::from_mins(10);
    // Whether it is pinged, when it has a bookmark, and when and how its silence ends it.
    let cases = [
        (true, None, 610, "fails"),
        (true, Some(60), 125, "fails"),
        (false, Some(60), 125, "fails"),
        (false, None, 65, "is tried anew"),
    ];
    let start = Instant::now();
    for (is_pinged, bookmark, ends, how) in cases {
        let mut state = WatchState::new(term);
        state.step(Outcome::Listed, start, 1.0);
        let mut decision = state.step(Outcome::WatchOpened { term, is_pinged }, start, 1.0);
        let mut now = start + seconds(bookmark.unwrap_or(0));
        if bookmark.is_some() {
            decision = state.step(Outcome::Bookmark, now, 1.0);
        }
        while let Action::Read { deadline } = decision.action {
            assert!(deadline - now <= BOOKMARK_OVERDUE);
            now = deadline;
            decision = state.step(Outcome::Quiet, now, 1.0);
            let goes_on = matches!(decision.action, Action::Read { .. });
            assert_eq!(decision.contact == Contact::Alive, goes_on);
        }
        let found = match decision.action {
            Action::Retry {
                failure: Failure::Silent,
                ..
            } => "fails",
            Action::Send(Request::Watch { term: TRIAL_TERM }) => "is tried anew",
            other => panic!("{other:?}"),
        };
        assert_eq!((now - start, found), (seconds(ends), how));
    }
}

#[test]
fn a_watch_is_renewed_unless_it_ended_at_once() {
    // The term, when it ended, and whether it is renewed with no delay.
    let cases = [
        (60, 60, true),
        (60, 10, true),
        (60, 9, false),
        (4, 4, true),
        (4, 3, false),
    ];
    let start = Instant::now();
    for (term, ended, expected) in cases {
        let mut state = watching(seconds(term), start);
        let action = state
            .step(Outcome::WatchEnded, start + seconds(ended), 1.0)
            .action;
        let renewed = matches!(action, Action::Send(Request::Watch { .. }));
        assert_eq!(renewed, expected, "{ended} s of {term} s: {action:?}");
    }
}

#[test]
fn delays_grow_until_a_watch_has_lasted() {
    let mut now = Instant::now();
    let mut state = WatchState::new(TERM);
    for (lasted, expected) in [(0, 1), (0, 2), (9, 4), (10, 1), (0, 2)] {
        state.step(Outcome::Listed, now, 1.0);
        state.step(opened(TERM), now, 1.0);
        now += seconds(lasted);
        let action = state.step(Outcome::Failed(cut()), now, 1.0).action;
        let Action::Retry { delay, .. } = action else {
            panic!("{action:?}");
        };
        assert_eq!(delay, seconds(expected));
    }
}

#[test]
fn terms_are_spread_over_the_last_third_of_the_timeout() {
    let cases = [
        (60, 0.0, 40),
        (60, 0.5, 50),
        (60, 0.99, 60),
        (60, 1.0, 60),
        (4, 0.0, 3),
        (0, 0.5, 1),
    ];
    for (longest, chance, expected) in cases {
        assert_eq!(term(seconds(longest), chance), seconds(expected));
    }
}
