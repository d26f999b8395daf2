//! The choice among a fresh answer, a fallback answer, a stale answer and a failure. No I/O.
//!
//! A fallback answer comes from a later upstream in a route's list, after the first one failed. The
//! first upstream may know private names that the others do not, so its answers rank higher.

use std::time::Duration;

use nodens_wire::{AnswerKind, Reason};

use crate::entry::{Freshness, Origin, Served};
use crate::store::Via;

/// How long a client waits for a refresh before it gets the stale answer (RFC 8767, 5).
const STALE_AFTER: Duration = Duration::from_millis(1800);
/// The timeout when all of a route's upstreams are down and there is something else to answer with.
/// It is long enough for an upstream that has just come back to reply.
const ALL_DOWN_TIMEOUT: Duration = Duration::from_millis(90);

/// What the caller can answer with by itself, if the upstreams fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LocalAnswer {
    #[default]
    None,
    /// Its own copy of the cluster's names.
    Snapshot,
}

/// What the cache has for one question, at one time.
#[derive(Default)]
pub struct CachedAnswers {
    /// Only this one may be given after it has expired.
    pub answer: Option<Served>,
    pub fallback: Option<Served>,
    pub failure: Option<Served>,
    /// How many times any upstream has recovered so far. A fallback answer or a failure from before
    /// the last recovery is not reused, since the first upstream may now answer.
    pub recoveries: u64,
}

/// The time limits of a miss.
#[derive(Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// How long the upstreams are given.
    pub upstream: Duration,
    /// After this the client gets a stale answer or a failure, and the lookup goes on.
    pub client: Option<Duration>,
}

fn is_positive(served: &Served) -> bool {
    served.answer().kind == AnswerKind::Positive
}

impl CachedAnswers {
    /// What can be given without asking an upstream.
    pub fn usable(&self) -> Option<Served> {
        let is_fresh = |served: &&Served| served.freshness() == Freshness::Fresh;
        if let Some(answer) = self.answer.as_ref().filter(is_fresh) {
            return Some(answer.clone());
        }
        let mut second_best = self.fallback.iter().chain(&self.failure);
        let current = second_best.find(|served| served.entry.recoveries == self.recoveries)?;
        Some(self.best_with(current.clone()))
    }

    /// The better of `outcome` and an older cached answer. `outcome` is the result of a lookup,
    /// which may have just ended or have been cached.
    pub fn best_with(&self, outcome: Served) -> Served {
        let old_records = self.answer.as_ref().filter(|old| is_positive(old));
        let (older, reason) = match outcome.entry.origin {
            _ if outcome.answer().truncated => (old_records, Reason::UpstreamBadReply),
            Origin::Upstream => return outcome,
            Origin::Fallback(_) if is_positive(&outcome) => return outcome,
            // A public resolver says NXDOMAIN for a private name that the first upstream has answered.
            Origin::Fallback(reason) => (old_records, reason),
            Origin::Failure(_) if outcome.entry.is_final => return outcome,
            Origin::Failure(reason) => (self.answer.as_ref(), reason),
        };
        older.map_or(outcome, |older| older.clone().in_place_of(reason))
    }

    /// `waited` is what earlier lookups for the same query have taken, if there were any.
    pub fn timeouts(
        &self,
        local_answer: LocalAnswer,
        route_timeout: Duration,
        is_all_down: bool,
        waited: Option<Duration>,
    ) -> Timeouts {
        let stale_after = self.answer.as_ref().map(|_| STALE_AFTER);
        let time_left = waited.map(|waited| route_timeout.saturating_sub(waited));
        let has_other_answer = self.answer.is_some() || local_answer == LocalAnswer::Snapshot;
        Timeouts {
            upstream: if is_all_down && has_other_answer {
                ALL_DOWN_TIMEOUT.min(route_timeout)
            } else {
                route_timeout
            },
            client: stale_after.into_iter().chain(time_left).min(),
        }
    }
}

/// Whether a failure is remembered for `failure-ttl` (RFC 9520). A failure that comes at once is
/// not, if trying again may succeed.
pub fn is_remembered(reason: Reason, via: Via) -> bool {
    match reason {
        // The last two are about one client, and the cache is shared.
        Reason::UpstreamUnreachable
        | Reason::NoSocket
        | Reason::UpstreamRateLimit
        | Reason::ClientLimit => false,
        // The cluster's DNS is one address with several pods, and the next try may reach another.
        Reason::UpstreamRefused => via == Via::Routes,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use nodens_wire::{Answer, Name, Question, Rcode, Type};

    use super::*;
    use crate::CachePolicy;
    use crate::entry::Entry;
    use crate::testing::{address, negative};

    /// What the cache holds, each with its age in seconds.
    type Entries = &'static [(&'static str, u64)];

    const TIMEOUT: Reason = Reason::UpstreamTimeout;

    /// Addresses and negative answers last a minute.
    fn served(what: &str, age: u64) -> Option<Served> {
        let question = Question::new(Name::ROOT, Type::A);
        let (answer, origin) = match what {
            "first's address" => (address(&question, 1, 60), Origin::Upstream),
            "first's negative" => (negative(&question, 1, 60), Origin::Upstream),
            "second's address" => (address(&question, 2, 60), Origin::Fallback(TIMEOUT)),
            "second's negative" => (negative(&question, 2, 60), Origin::Fallback(TIMEOUT)),
            "failure" => (Answer::empty(Rcode::SERVFAIL), Origin::Failure(TIMEOUT)),
            _ => panic!("{what}"),
        };
        let start = std::time::Instant::now();
        let entry = Entry::new(answer, origin, &CachePolicy::default(), start);
        Arc::new(entry).served(start + Duration::from_secs(age))
    }

    fn cached(entries: &[(&str, u64)]) -> CachedAnswers {
        let mut cached = CachedAnswers::default();
        for &(what, age) in entries {
            let Some(served) = served(what, age) else {
                continue;
            };
            let slot = match served.entry.origin {
                Origin::Upstream => &mut cached.answer,
                Origin::Fallback(_) => &mut cached.fallback,
                Origin::Failure(_) => &mut cached.failure,
            };
            *slot = Some(served);
        }
        cached
    }

    fn describe(served: &Served) -> String {
        let whose = match served.entry.origin {
            Origin::Upstream => "first's",
            Origin::Fallback(_) => "second's",
            Origin::Failure(_) => return "failure".to_owned(),
        };
        let stale = if served.reason() == Some(TIMEOUT) {
            "stale "
        } else {
            ""
        };
        let kind = if is_positive(served) {
            "address"
        } else {
            "negative"
        };
        format!("{stale}{whose} {kind}")
    }

    #[test]
    fn what_is_given_without_asking() {
        let cases: [(Entries, &str); 12] = [
            (&[], "a miss"),
            (&[("first's address", 59)], "first's address"),
            (&[("first's address", 60)], "a miss"),
            (
                &[("first's negative", 9), ("second's address", 0)],
                "first's negative",
            ),
            (&[("first's address", 9), ("failure", 0)], "first's address"),
            (&[("second's negative", 4)], "second's negative"),
            (&[("second's address", 5)], "a miss"),
            (
                &[("first's address", 90), ("second's address", 0)],
                "second's address",
            ),
            (
                &[("first's address", 90), ("second's negative", 0)],
                "stale first's address",
            ),
            (&[("failure", 1)], "failure"),
            (
                &[("first's negative", 90), ("failure", 1)],
                "stale first's negative",
            ),
            (&[("second's address", 5), ("failure", 1)], "failure"),
        ];
        for (entries, expected) in cases {
            let given = cached(entries).usable();
            let given = given.as_ref().map_or("a miss".to_owned(), describe);
            assert_eq!(given, expected, "{entries:?}");
        }
    }

    #[test]
    fn a_recovery_ends_fallbacks_and_failures_but_no_answer() {
        for (what, lasts) in [
            ("first's address", true),
            ("second's address", false),
            ("failure", false),
        ] {
            let mut cached = cached(&[(what, 0)]);
            cached.recoveries += 1;
            assert_eq!(cached.usable().is_some(), lasts, "{what}");
            let over_the_limit = cached.best_with(Served::failure(Reason::ClientLimit));
            assert_eq!(is_positive(&over_the_limit), lasts, "{what}");
        }
    }

    #[test]
    fn what_is_given_after_a_lookup() {
        let cases: [(Entries, &str, &str); 5] = [
            (
                &[("first's address", 90)],
                "first's negative",
                "first's negative",
            ),
            (
                &[("first's negative", 90)],
                "second's negative",
                "second's negative",
            ),
            (
                &[("first's address", 90)],
                "failure",
                "stale first's address",
            ),
            (
                &[("first's address", 90), ("second's negative", 9)],
                "failure",
                "stale first's address",
            ),
            (
                &[("first's negative", 90), ("second's address", 9)],
                "failure",
                "stale first's negative",
            ),
        ];
        for (entries, outcome, expected) in cases {
            let given = cached(entries).best_with(served(outcome, 0).unwrap());
            assert_eq!(describe(&given), expected, "{entries:?} and {outcome}");
        }
    }

    #[test]
    fn how_long_a_miss_waits() {
        let cases: [(Entries, LocalAnswer, bool, u128, Option<u128>); 6] = [
            (&[], LocalAnswer::None, true, 4000, None),
            (&[], LocalAnswer::Snapshot, false, 4000, None),
            (&[], LocalAnswer::Snapshot, true, 90, None),
            (
                &[("first's address", 90)],
                LocalAnswer::None,
                false,
                4000,
                Some(1800),
            ),
            (
                &[("first's address", 90)],
                LocalAnswer::None,
                true,
                90,
                Some(1800),
            ),
            (
                &[("second's address", 90)],
                LocalAnswer::None,
                false,
                4000,
                None,
            ),
        ];
        for (entries, local_answer, is_all_down, lookup, stale_after) in cases {
            let timeouts =
                cached(entries).timeouts(local_answer, Duration::from_secs(4), is_all_down, None);
            assert_eq!(
                timeouts.upstream.as_millis(),
                lookup,
                "{entries:?} {local_answer:?}"
            );
            assert_eq!(timeouts.client.map(|time| time.as_millis()), stale_after);
        }
    }
}
