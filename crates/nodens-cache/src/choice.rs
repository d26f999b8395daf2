//! The choice among a fresh answer, a stand-in, a stale answer and a failure. No I/O.

use std::time::Duration;

use nodens_wire::{AnswerKind, Reason};

use crate::entry::Origin;
use crate::{Freshness, Served, Via};

/// How long a client waits for a refresh before it gets the stale answer (RFC 8767, 5).
const STALE_AFTER: Duration = Duration::from_millis(1800);
/// How long upstreams that are all down are given, where there is something else to answer with.
/// It is enough for one that has just come back to show it.
const ALL_DOWN_TIMEOUT: Duration = Duration::from_millis(90);

/// What the caller can answer with if the upstreams fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    None,
    /// Its own copy of the cluster's names.
    Snapshot,
}

/// What the cache has for one question, at one time.
#[derive(Default)]
pub struct Held {
    pub answer: Option<Served>,
    pub stand_in: Option<Served>,
    pub failure: Option<Served>,
    /// How often an upstream has recovered. What was learnt before the last time is asked again.
    pub recoveries: u64,
}

/// The time limits of a miss.
#[derive(Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// For the upstreams.
    pub flight: Duration,
    /// After this the client gets a stale answer or a failure, and the flight goes on.
    pub client: Option<Duration>,
}

fn is_positive(served: &Served) -> bool {
    served.answer().kind == AnswerKind::Positive
}

impl Held {
    /// What can be given without asking an upstream.
    pub fn usable(&self) -> Option<Served> {
        let is_fresh = |served: &&Served| served.freshness() == Freshness::Fresh;
        if let Some(answer) = self.answer.as_ref().filter(is_fresh) {
            return Some(answer.clone());
        }
        let mut lesser = self.stand_in.iter().chain(&self.failure).filter(is_fresh);
        let current = lesser.find(|served| served.entry.recoveries == self.recoveries)?;
        Some(self.best_with(current.clone()))
    }

    /// What to give for the outcome of a flight, whether it has just come or was cached.
    pub fn best_with(&self, outcome: Served) -> Served {
        let (older, reason) = match outcome.entry.origin {
            Origin::Upstream => return outcome,
            Origin::StandIn(_) if is_positive(&outcome) => return outcome,
            // A public resolver denies private names, which the first upstream has shown to exist.
            Origin::StandIn(reason) => {
                (self.answer.as_ref().filter(|old| is_positive(old)), reason)
            }
            Origin::Failure(reason) => (self.stale(), reason),
        };
        older.map_or(outcome, |older| older.clone().in_place_of(reason))
    }

    /// The best to fall back on.
    pub fn stale(&self) -> Option<&Served> {
        match (&self.answer, &self.stand_in) {
            // A stand-in is always the later of the two.
            (Some(answer), Some(stand_in)) if is_positive(answer) && !is_positive(stand_in) => {
                Some(answer)
            }
            (answer, stand_in) => stand_in.as_ref().or(answer.as_ref()),
        }
    }

    /// `waited` is what earlier lookups for the same query have taken, if there were any.
    pub fn timeouts(
        &self,
        fallback: Fallback,
        route_timeout: Duration,
        is_all_down: bool,
        waited: Option<Duration>,
    ) -> Timeouts {
        // An old stand-in is no reason to stop waiting for the first upstream.
        let stale_after = self.answer.as_ref().map(|_| STALE_AFTER);
        let time_left = waited.map(|waited| route_timeout.saturating_sub(waited));
        let has_fallback = self.stale().is_some() || fallback == Fallback::Snapshot;
        Timeouts {
            flight: if is_all_down && has_fallback {
                ALL_DOWN_TIMEOUT.min(route_timeout)
            } else {
                route_timeout
            },
            client: stale_after.into_iter().chain(time_left).min(),
        }
    }
}

/// Whether a failure is remembered for `failure-ttl` (RFC 9520). One that came at once, and that
/// another try may not meet, is not.
pub fn is_remembered(reason: Reason, via: Via) -> bool {
    match reason {
        Reason::UpstreamUnreachable | Reason::NoSocket => false,
        // It has several pods, and no second upstream.
        Reason::UpstreamRefused => via != Via::ClusterDns,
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
    use crate::testing::{address, denial};

    /// What the cache holds, each with its age in seconds.
    type Entries = &'static [(&'static str, u64)];

    const TIMEOUT: Reason = Reason::UpstreamTimeout;

    /// Addresses and denials last a minute.
    fn served(what: &str, age: u64) -> Served {
        let question = Question::new(Name::ROOT, Type::A);
        let (answer, origin) = match what {
            "first's address" => (address(&question, 1, 60), Origin::Upstream),
            "first's denial" => (denial(&question, 1, 60), Origin::Upstream),
            "second's address" => (address(&question, 2, 60), Origin::StandIn(TIMEOUT)),
            "second's denial" => (denial(&question, 2, 60), Origin::StandIn(TIMEOUT)),
            "failure" => (Answer::empty(Rcode::SERVFAIL), Origin::Failure(TIMEOUT)),
            _ => panic!("{what}"),
        };
        let start = std::time::Instant::now();
        let entry = Entry::new(answer, origin, &CachePolicy::default(), start);
        Arc::new(entry)
            .served(start + Duration::from_secs(age))
            .unwrap()
    }

    fn held(entries: &[(&str, u64)]) -> Held {
        let mut held = Held::default();
        for &(what, age) in entries {
            let served = served(what, age);
            let slot = match served.entry.origin {
                Origin::Upstream => &mut held.answer,
                Origin::StandIn(_) => &mut held.stand_in,
                Origin::Failure(_) => &mut held.failure,
            };
            *slot = Some(served);
        }
        held
    }

    fn describe(served: &Served) -> String {
        let whose = match served.entry.origin {
            Origin::Upstream => "first's",
            Origin::StandIn(_) => "second's",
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
            "denial"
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
                &[("first's denial", 9), ("second's address", 0)],
                "first's denial",
            ),
            (&[("first's address", 9), ("failure", 0)], "first's address"),
            (&[("second's denial", 4)], "second's denial"),
            (&[("second's address", 5)], "a miss"),
            (
                &[("first's address", 90), ("second's address", 0)],
                "second's address",
            ),
            (
                &[("first's address", 90), ("second's denial", 0)],
                "stale first's address",
            ),
            (&[("failure", 1)], "failure"),
            (
                &[("first's denial", 90), ("failure", 1)],
                "stale first's denial",
            ),
            (
                &[("second's address", 90), ("failure", 1)],
                "stale second's address",
            ),
        ];
        for (entries, expected) in cases {
            let given = held(entries).usable();
            let given = given.as_ref().map_or("a miss".to_owned(), describe);
            assert_eq!(given, expected, "{entries:?}");
        }
    }

    #[test]
    fn a_recovery_ends_stand_ins_and_failures_but_no_answer() {
        for (what, lasts) in [
            ("first's address", true),
            ("second's address", false),
            ("failure", false),
        ] {
            let mut held = held(&[(what, 0)]);
            held.recoveries += 1;
            assert_eq!(held.usable().is_some(), lasts, "{what}");
        }
    }

    #[test]
    fn what_is_given_after_a_flight() {
        let cases: [(Entries, &str, &str); 5] = [
            (
                &[("first's address", 90)],
                "first's denial",
                "first's denial",
            ),
            (
                &[("first's denial", 90)],
                "second's denial",
                "second's denial",
            ),
            (
                &[("first's address", 90)],
                "failure",
                "stale first's address",
            ),
            (
                &[("first's address", 90), ("second's denial", 9)],
                "failure",
                "stale first's address",
            ),
            (
                &[("first's denial", 90), ("second's address", 9)],
                "failure",
                "stale second's address",
            ),
        ];
        for (entries, outcome, expected) in cases {
            let given = held(entries).best_with(served(outcome, 0));
            assert_eq!(describe(&given), expected, "{entries:?} and {outcome}");
        }
    }

    #[test]
    fn how_long_a_miss_waits() {
        let cases: [(Entries, Fallback, bool, u128, Option<u128>); 6] = [
            (&[], Fallback::None, true, 4000, None),
            (&[], Fallback::Snapshot, false, 4000, None),
            (&[], Fallback::Snapshot, true, 90, None),
            (
                &[("first's address", 90)],
                Fallback::None,
                false,
                4000,
                Some(1800),
            ),
            (
                &[("first's address", 90)],
                Fallback::None,
                true,
                90,
                Some(1800),
            ),
            (
                &[("second's address", 90)],
                Fallback::None,
                false,
                4000,
                None,
            ),
        ];
        for (entries, fallback, is_all_down, flight, stale_after) in cases {
            let timeouts =
                held(entries).timeouts(fallback, Duration::from_secs(4), is_all_down, None);
            assert_eq!(
                timeouts.flight.as_millis(),
                flight,
                "{entries:?} {fallback:?}"
            );
            assert_eq!(timeouts.client.map(|time| time.as_millis()), stale_after);
        }
    }
}
