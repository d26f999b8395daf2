//! A watcher's decisions: what to ask next, how long to wait, and what is a sign of life.
//!
//! Nothing here reads a clock, draws a random number or touches the network.

use std::time::Duration;

use tokio::time::Instant;

use super::backoff::Backoff;
use super::failure::Failure;

/// For a list to begin, which may mean a wait in the API server's queue, and for each further part.
const LIST_TIMEOUT: Duration = Duration::from_mins(1);
/// For a watch or a check to begin, and for a watch to end after its term.
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// A watch that lasts this long, or its term, makes the delays short again.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// The longest term while it is in doubt whether watches work. Where nothing changes, only the end
/// of a term proves that they do.
const TRIAL_TERM: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    List(Freshness),
    /// An empty list that the server refuses if it has never had our version.
    ///
    /// After a break, the server may have been restored from a backup. A watch from a version in
    /// its future would be accepted, and then hide every change until that version came round.
    CheckVersion,
    /// An empty list that gives etcd's own version, for the cost of reading one key.
    ///
    /// "Too large" comes from a restored etcd, but also from one API server whose cache lags. Only
    /// the first is worth a full list from every node.
    CheckStore,
    /// The server is asked to end it after `term`.
    Watch {
        term: Duration,
    },
}

/// How recent a list must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// The API server's cache can answer.
    Any,
    /// Than what was seen, so that answers never go back in time.
    NotOlder,
    /// For when our version is of no use. The server may have to ask etcd.
    Latest,
}

impl Request {
    /// The longest wait for the response to begin, and for each part of a list.
    pub(crate) fn timeout(self) -> Duration {
        match self {
            Self::List(_) => LIST_TIMEOUT,
            Self::CheckVersion | Self::CheckStore | Self::Watch { .. } => WATCH_TIMEOUT,
        }
    }

    /// For a metric's label.
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::List(_) => "list",
            Self::CheckVersion | Self::CheckStore => "check",
            Self::Watch { .. } => "watch",
        }
    }
}

/// What came of the last [`Action`].
#[derive(Debug)]
pub(crate) enum Outcome {
    Listed,
    /// The server or its store has had our version, so a watch from it misses nothing.
    VersionChecked,
    /// The store has never had our version.
    StoreBehind,
    WatchOpened {
        term: Duration,
    },
    /// Part of a watch's response, which held or completed an event or a bookmark.
    Received,
    /// Part of a watch's response, which completed nothing.
    Fragment,
    /// The server ended the watch's response in good order.
    WatchEnded,
    Failed(Failure),
}

#[derive(Debug)]
pub(crate) enum Action {
    Send(Request),
    /// Wait for more of the open watch. If nothing comes by `deadline`, it has gone silent.
    Read {
        deadline: Instant,
    },
    /// Drop the connection, wait for `delay`, and send `next` on a new one.
    Retry {
        failed: Request,
        failure: Failure,
        delay: Duration,
        next: Request,
    },
}

/// What an outcome proves about the API server. The age of the zone is counted from the last proof.
///
/// That a watch is accepted proves nothing: a proxy can do that with no server behind it. Nor does a
/// check, which brings no change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contact {
    None,
    Alive,
    /// It is alive, and the last failure is over.
    Watching,
}

#[derive(Debug)]
pub(crate) struct Decision {
    pub contact: Contact,
    pub action: Action,
}

pub(crate) struct WatchState {
    longest_term: Duration,
    /// The request under way.
    request: Request,
    /// Set once that request is a watch that the server has accepted.
    open: Option<OpenWatch>,
    /// No watch has made contact since one failed or ended before its time.
    in_doubt: bool,
    backoff: Backoff,
}

#[derive(Clone, Copy)]
struct OpenWatch {
    since: Instant,
    term: Duration,
}

impl OpenWatch {
    /// A watch with no changes is silent for its whole term, so only silence after that is a fault.
    fn deadline(self, now: Instant) -> Instant {
        let grace = WATCH_TIMEOUT.min(self.term + Duration::from_secs(1));
        now.max(self.since + self.term) + grace
    }

    /// The server's clock starts before its response arrives here, so a tenth may be missing.
    fn ran_its_term(self, now: Instant) -> bool {
        now - self.since >= self.term * 9 / 10
    }

    fn was_stable(self, now: Instant) -> bool {
        now - self.since >= STABLE_AFTER || self.ran_its_term(now)
    }
}

impl WatchState {
    pub(crate) const FIRST_REQUEST: Request = Request::List(Freshness::Any);

    pub(crate) fn new(longest_term: Duration) -> Self {
        Self {
            longest_term,
            request: Self::FIRST_REQUEST,
            open: None,
            in_doubt: false,
            backoff: Backoff::default(),
        }
    }

    /// `chance` is a random number from 0 to 1, which keeps the nodes from acting in step.
    pub(crate) fn step(&mut self, outcome: Outcome, now: Instant, chance: f64) -> Decision {
        let contact = self.contact(&outcome, now);
        if contact == Contact::Watching {
            self.in_doubt = false;
        } else if matches!(outcome, Outcome::WatchEnded | Outcome::Failed(_)) {
            self.in_doubt = true;
        }
        let action = match outcome {
            Outcome::Listed | Outcome::VersionChecked => self.watch(chance),
            Outcome::StoreBehind => {
                self.request = Request::List(Freshness::Latest);
                Action::Send(self.request)
            }
            Outcome::WatchOpened { term } => {
                self.open = Some(OpenWatch { since: now, term });
                self.read(now)
            }
            Outcome::Received | Outcome::Fragment => self.read(now),
            Outcome::WatchEnded => {
                if self.close_watch(now) {
                    self.watch(chance)
                } else {
                    // A server that ends every watch at once must not be asked in a tight loop.
                    self.retry(Failure::EndedEarly, chance)
                }
            }
            Outcome::Failed(failure) => {
                self.close_watch(now);
                self.retry(failure, chance)
            }
        };
        Decision { contact, action }
    }

    fn contact(&self, outcome: &Outcome, now: Instant) -> Contact {
        let ran_its_term = self.open.is_some_and(|watch| watch.ran_its_term(now));
        match outcome {
            Outcome::Listed => Contact::Alive,
            Outcome::Received => Contact::Watching,
            Outcome::WatchEnded if ran_its_term => Contact::Watching,
            Outcome::WatchEnded
            | Outcome::VersionChecked
            | Outcome::StoreBehind
            | Outcome::WatchOpened { .. }
            | Outcome::Fragment
            | Outcome::Failed(_) => Contact::None,
        }
    }

    fn watch(&mut self, chance: f64) -> Action {
        let mut term = term(self.longest_term, chance);
        if self.in_doubt {
            term = term.min(TRIAL_TERM);
        }
        self.request = Request::Watch { term };
        Action::Send(self.request)
    }

    fn read(&self, now: Instant) -> Action {
        let deadline = self.open.map_or(now, |watch| watch.deadline(now));
        Action::Read { deadline }
    }

    /// Returns whether the watch had worked. Only that makes the delays short again.
    fn close_watch(&mut self, now: Instant) -> bool {
        let was_stable = self.open.take().is_some_and(|watch| watch.was_stable(now));
        if was_stable {
            self.backoff.reset();
        }
        was_stable
    }

    fn retry(&mut self, failure: Failure, chance: f64) -> Action {
        let failed = self.request;
        self.request = request_after(failed, &failure);
        Action::Retry {
            failed,
            delay: self.backoff.next(failure.retry_after(), chance),
            failure,
            next: self.request,
        }
    }
}

fn request_after(failed: Request, failure: &Failure) -> Request {
    use Request::{CheckStore, CheckVersion, List, Watch};
    match failed {
        List(Freshness::NotOlder) | Watch { .. } | CheckVersion if failure.is_too_large() => {
            CheckStore
        }
        List(Freshness::NotOlder) if failure.is_expired() => List(Freshness::Latest),
        Watch { .. } | CheckVersion if failure.is_expired() => List(Freshness::NotOlder),
        // A CRD has gone, and its objects with it.
        Watch { .. } | CheckVersion | CheckStore if failure.is_not_found() => {
            List(Freshness::Latest)
        }
        Watch { .. } if failure.is_bad_event() => List(Freshness::NotOlder),
        Watch { .. } => CheckVersion,
        List(_) | CheckVersion | CheckStore => failed,
    }
}

/// What came of [`Request::CheckStore`]. A version is etcd's revision; where it is no number, only a
/// list is safe.
pub(crate) fn compare_versions(in_store: &str, ours: &str) -> Outcome {
    match (in_store.parse::<u128>(), ours.parse::<u128>()) {
        (Ok(in_store), Ok(ours)) if in_store >= ours => Outcome::VersionChecked,
        _ => Outcome::StoreBehind,
    }
}

/// Whole seconds, from two thirds of `longest` to all of it.
fn term(longest: Duration, chance: f64) -> Duration {
    let longest = longest.as_secs().max(1);
    let shortest = longest - longest / 3;
    let choices = Duration::from_secs(longest - shortest + 1);
    let seconds = shortest + choices.mul_f64(chance).as_secs();
    Duration::from_secs(seconds.min(longest))
}

#[cfg(test)]
mod tests {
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

    /// A watch that was accepted at `start`.
    fn watching(term: Duration, start: Instant) -> WatchState {
        let mut state = WatchState::new(term);
        state.step(Outcome::Listed, start, 1.0);
        state.step(Outcome::WatchOpened { term }, start, 1.0);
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
            (Outcome::WatchOpened { term: TERM }, 0, Contact::None),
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
        let opened = |term| Outcome::WatchOpened { term };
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
            state.step(Outcome::WatchOpened { term: TERM }, now, 1.0);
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
}
