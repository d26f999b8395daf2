//! A watcher's decisions: what to ask next, how long to wait, and what is a sign of life.
//!
//! Nothing here reads a clock, draws a random number or touches the network.

use std::time::Duration;

use tokio::time::Instant;

use super::backoff::Backoff;
use super::failure::Failure;
use super::transport::PING_INTERVAL;

/// For a list to begin, which may mean a wait in the API server's queue, and for each further part.
const LIST_TIMEOUT: Duration = Duration::from_mins(1);
/// For a watch or a check to begin, and for a watch to end after its term.
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// A watch that lasts this long, or its whole term, resets the backoff. A watch's term is the
/// `timeoutSeconds` after which the server is asked to end it.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// The longest term while it is in doubt whether watches work. Where nothing changes, only the end
/// of a term proves that they do.
const TRIAL_TERM: Duration = Duration::from_secs(5);
/// The server sends a bookmark each minute, but only once its version has passed the watch's first.
const BOOKMARK_OVERDUE: Duration = Duration::from_secs(65);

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
    /// At least as recent as the last version seen, so that answers never go back in time.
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
        /// Whether its connection fails by itself when the server stops answering.
        is_pinged: bool,
    },
    /// Part of a watch's response, which ended with a bookmark past the watch's first version.
    Bookmark,
    /// Nothing came by the deadline, and the watch is still open.
    Quiet,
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
    /// Wait for more of the open watch. If nothing comes by `deadline`, that is [`Outcome::Quiet`].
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
    is_pinged: bool,
    last_heard: Instant,
    gets_bookmarks: bool,
}

impl OpenWatch {
    /// When silence becomes a fault: after a bookmark is due, or else after the term.
    fn deadline(self) -> Instant {
        let grace = WATCH_TIMEOUT.min(self.term + Duration::from_secs(1));
        let after_term = self.last_heard.max(self.since + self.term) + grace;
        if self.gets_bookmarks {
            after_term.min(self.last_heard + BOOKMARK_OVERDUE)
        } else {
            after_term
        }
    }

    /// Without pings or bookmarks, only a new request can tell a quiet server from a lost one.
    fn renewal(self) -> Option<Instant> {
        let at = self.last_heard + BOOKMARK_OVERDUE;
        (!self.is_pinged && !self.gets_bookmarks && at < self.since + self.term).then_some(at)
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
            Outcome::WatchOpened { term, is_pinged } => {
                self.open = Some(OpenWatch {
                    since: now,
                    term,
                    is_pinged,
                    last_heard: now,
                    gets_bookmarks: false,
                });
                self.read(now)
            }
            Outcome::Received | Outcome::Bookmark | Outcome::Fragment => {
                if let Some(watch) = &mut self.open {
                    watch.last_heard = now;
                    watch.gets_bookmarks |= matches!(outcome, Outcome::Bookmark);
                }
                self.read(now)
            }
            Outcome::Quiet => self.after_quiet(now, chance),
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
            Outcome::Received | Outcome::Bookmark => Contact::Watching,
            Outcome::Quiet
                if self
                    .open
                    .is_some_and(|watch| watch.is_pinged && now < watch.deadline())
                    && !self.in_doubt =>
            {
                Contact::Alive
            }
            Outcome::WatchEnded if ran_its_term => Contact::Watching,
            Outcome::WatchEnded
            | Outcome::VersionChecked
            | Outcome::StoreBehind
            | Outcome::WatchOpened { .. }
            | Outcome::Fragment
            | Outcome::Quiet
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
        let deadline = self.open.map_or(now, |watch| {
            // If the connection is still open by then, the server has answered a ping.
            let pong = watch
                .is_pinged
                .then(|| now + 2 * PING_INTERVAL + Duration::from_secs(1));
            let sooner = pong.into_iter().chain(watch.renewal());
            sooner.fold(watch.deadline(), Instant::min)
        });
        Action::Read { deadline }
    }

    fn after_quiet(&mut self, now: Instant, chance: f64) -> Action {
        let is_overdue = self.open.is_none_or(|watch| now >= watch.deadline());
        let renewal = self.open.and_then(OpenWatch::renewal);
        if !is_overdue && renewal.is_none_or(|at| now < at) {
            return self.read(now);
        }
        self.in_doubt = true;
        self.close_watch(now);
        if is_overdue {
            self.retry(Failure::Silent, chance)
        } else {
            self.watch(chance)
        }
    }

    /// Returns whether the watch had worked. Only that resets the backoff.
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
mod tests;
