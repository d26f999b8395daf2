//! One answer, and how long it may be given.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nodens_wire::{Answer, AnswerKind, Name, Rcode, Reason, Record, Section};

use crate::eviction::Usage;

/// RFC 8767, 4.
const STALE_TTL: u32 = 30;
/// The longest TTL of a fallback answer, so that clients soon ask the first upstream again.
const FALLBACK_TTL: u32 = 5;
/// Hits that make a name popular enough to fetch again before it expires.
const POPULAR: u32 = 3;
/// A prefetch happens in the last tenth of the TTL. Below this TTL, that is too short to be useful.
const MIN_PREFETCH_TTL: u32 = 5;

/// All in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CachePolicy {
    pub min_ttl: u32,
    pub max_ttl: u32,
    /// This is also how long a negative answer is kept if it has no SOA to give it a TTL.
    pub min_negative_ttl: u32,
    pub max_negative_ttl: u32,
    /// How long a failure is remembered (RFC 9520).
    pub failure_ttl: u32,
    /// How long after it expires an answer may be given in place of a failure (RFC 8767).
    pub serve_stale: u32,
    pub prefetch: bool,
}

impl Default for CachePolicy {
    fn default() -> Self {
        Self {
            min_ttl: 0,
            max_ttl: 3600,
            min_negative_ttl: 0,
            max_negative_ttl: 1800,
            failure_ttl: 2,
            serve_stale: 3600,
            prefetch: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Fresh,
    Stale,
}

/// Who gave an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The route's first upstream, or any of them if the route has no order.
    Upstream,
    /// A later upstream, because the first failed for this reason.
    Fallback(Reason),
    /// No upstream gave a usable answer.
    Failure(Reason),
}

pub struct Entry {
    pub answer: Answer,
    pub origin: Origin,
    /// The id of the route that gave it.
    pub route: u64,
    /// [`CachedAnswers::recoveries`](crate::CachedAnswers::recoveries) when its lookup began.
    pub recoveries: u64,
    pub rotate: bool,
    /// Set for a failure that is an answer in its own right, so that no older answer may replace it.
    pub is_final: bool,
    stored: Instant,
    ttl: u32,
    ttl_bounds: (u32, u32),
    serve_stale: u32,
    /// Counts down to 0, which makes the entry due for a prefetch. `u32::MAX` is never.
    hits_to_go: AtomicU32,
    pub(crate) usage: Usage,
}

impl Entry {
    pub fn new(answer: Answer, origin: Origin, policy: &CachePolicy, now: Instant) -> Self {
        let mut max = match answer.kind {
            AnswerKind::Positive => policy.max_ttl,
            AnswerKind::Negative | AnswerKind::Incomplete => policy.max_negative_ttl,
        };
        if let Origin::Fallback(_) = origin {
            max = max.min(FALLBACK_TTL);
        }
        let mut min = policy.min_ttl.min(max);
        let min_negative = policy.min_negative_ttl.min(max);
        if answer.kind != AnswerKind::Positive {
            min = min.max(min_negative);
        }
        let (ttl, serve_stale) = match (origin, answer.kind) {
            (Origin::Failure(_), _) => (policy.failure_ttl, 0),
            (_, AnswerKind::Incomplete) if is_negative(&answer) => (min_negative, 0),
            (_, AnswerKind::Incomplete) => (0, 0),
            (Origin::Fallback(_), _) => (answer.ttl().clamp(min, max), 0),
            (Origin::Upstream, _) => (answer.ttl().clamp(min, max), policy.serve_stale),
        };
        let prefetch = policy.prefetch && ttl >= MIN_PREFETCH_TTL && origin == Origin::Upstream;
        Self {
            answer,
            origin,
            route: 0,
            recoveries: 0,
            rotate: true,
            is_final: false,
            stored: now,
            ttl,
            ttl_bounds: (min, max),
            serve_stale,
            hits_to_go: AtomicU32::new(if prefetch { POPULAR } else { u32::MAX }),
            usage: Usage::default(),
        }
    }

    pub(crate) fn is_cacheable(&self) -> bool {
        self.ttl > 0
    }

    #[inline]
    pub(crate) fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.stored)
    }

    /// What it is at this age. `None` once it may not be given at all.
    #[inline]
    pub(crate) fn freshness(&self, age: Duration) -> Option<Freshness> {
        match age.as_secs().checked_sub(self.ttl.into()) {
            None => Some(Freshness::Fresh),
            Some(over) => (over < self.serve_stale.into()).then_some(Freshness::Stale),
        }
    }

    /// The entry as it may be given at `now`, if at all.
    #[inline]
    pub fn served(self: Arc<Self>, now: Instant) -> Option<Served> {
        let age = self.age(now);
        self.freshness(age).map(|_| Served {
            entry: self,
            age,
            reason: None,
        })
    }
}

/// For an answer that is not positive. With NOERROR, CNAMEs may just be a chain that is unfinished.
fn is_negative(answer: &Answer) -> bool {
    let mut records = answer.records(&Name::ROOT);
    answer.rcode == Rcode::NXDOMAIN || records.all(|(section, _)| section != Section::Answer)
}

/// An answer on its way to one client.
#[derive(Clone)]
pub struct Served {
    pub entry: Arc<Entry>,
    age: Duration,
    reason: Option<Reason>,
}

impl Served {
    /// For those who waited for it: they get it even if it may not be kept.
    pub fn just_fetched(entry: Arc<Entry>) -> Self {
        Self {
            entry,
            age: Duration::ZERO,
            reason: None,
        }
    }

    pub fn failure(reason: Reason) -> Self {
        let answer = Answer::empty(reason.rcode().unwrap_or(Rcode::SERVFAIL));
        let policy = CachePolicy::default();
        let entry = Entry::new(answer, Origin::Failure(reason), &policy, Instant::now());
        Self::just_fetched(Arc::new(entry))
    }

    /// `answer` as it is given `age` after it was fetched, for tests of those who pass it on.
    #[cfg(feature = "testing")]
    pub fn aged(answer: Answer, age: Duration) -> Self {
        let entry = Entry::new(
            answer,
            Origin::Upstream,
            &CachePolicy::default(),
            Instant::now(),
        );
        let served = Self {
            age,
            ..Self::just_fetched(Arc::new(entry))
        };
        served.in_place_of(Reason::UpstreamTimeout)
    }

    /// Marks a stale answer with the failure that it replaces.
    #[must_use]
    pub fn in_place_of(self, reason: Reason) -> Self {
        Self {
            reason: Some(reason),
            ..self
        }
    }

    /// Why it is a failure, or stale.
    #[inline]
    pub fn reason(&self) -> Option<Reason> {
        match self.entry.origin {
            Origin::Failure(reason) => Some(reason),
            _ => self.reason.filter(|_| self.freshness() == Freshness::Stale),
        }
    }

    /// Whether its route lets the order of addresses vary.
    #[inline]
    pub fn rotates(&self) -> bool {
        self.entry.rotate
    }

    pub fn answer(&self) -> &Answer {
        &self.entry.answer
    }

    #[inline]
    pub fn freshness(&self) -> Freshness {
        if self.age.as_secs() < self.entry.ttl.max(1).into() {
            Freshness::Fresh
        } else {
            Freshness::Stale
        }
    }

    /// The seconds until it is stale.
    pub fn seconds_left(&self) -> u32 {
        let age = u32::try_from(self.age.as_secs()).unwrap_or(u32::MAX);
        self.entry.ttl.saturating_sub(age)
    }

    /// The records, with their TTLs counted down.
    #[inline]
    pub fn records<'a>(
        &'a self,
        asked: &'a Name,
    ) -> impl Iterator<Item = (Section, Record<'a>)> + Clone {
        let (min, max) = self.entry.ttl_bounds;
        let age = u32::try_from(self.age.as_secs()).unwrap_or(u32::MAX);
        let freshness = self.freshness();
        self.answer().records(asked).map(move |(section, record)| {
            let ttl = match freshness {
                Freshness::Fresh => record.ttl.clamp(min, max).saturating_sub(age),
                Freshness::Stale => STALE_TTL.min(max),
            };
            (section, Record { ttl, ..record })
        })
    }

    /// Records that `client` is given it, which decides what is evicted.
    #[inline]
    pub fn mark_used(&self, client: IpAddr) {
        self.entry.usage.mark(client, self.age);
    }

    /// Counts a hit. True once, for a popular entry near its end.
    #[inline]
    pub fn is_due_for_prefetch(&self) -> bool {
        let hits_to_go = &self.entry.hits_to_go;
        match hits_to_go.load(Relaxed) {
            u32::MAX => false,
            0 => self.is_ending() && hits_to_go.swap(u32::MAX, Relaxed) == 0,
            left => {
                hits_to_go.store(left - 1, Relaxed);
                false
            }
        }
    }

    /// For how long another hit would get the same records, and need no counting.
    #[inline]
    pub fn cacheable_for(&self) -> Duration {
        let counted = match self.entry.hits_to_go.load(Relaxed) {
            u32::MAX => true,
            left => left == 0 && !self.is_ending(),
        };
        // The others end when an upstream recovers.
        let is_settled = self.entry.origin == Origin::Upstream;
        if counted && is_settled && self.freshness() == Freshness::Fresh {
            Duration::from_millis((999 - self.age.subsec_millis()).into())
        } else {
            Duration::ZERO
        }
    }

    /// In the last tenth of its life, or its last second.
    #[inline]
    fn is_ending(&self) -> bool {
        self.age.as_secs() >= (self.entry.ttl - self.entry.ttl.div_ceil(10)).into()
    }
}

#[cfg(test)]
mod tests {
    use nodens_wire::{Question, Type};

    use super::*;

    fn answer(ttl: u32) -> Answer {
        crate::testing::address(&Question::new(Name::ROOT, Type::A), 1, ttl)
    }

    fn at(answer: Answer, policy: CachePolicy) -> impl Fn(u64) -> Option<Served> {
        let start = Instant::now();
        let origin = if answer.rcode.is_failure() {
            Origin::Failure(Reason::UpstreamFailed)
        } else {
            Origin::Upstream
        };
        let entry = Arc::new(Entry::new(answer, origin, &policy, start));
        move |seconds| Arc::clone(&entry).served(start + Duration::from_secs(seconds))
    }

    fn ttl(served: Option<Served>) -> Option<(u32, Freshness)> {
        served.map(|served| {
            (
                served.records(&Name::ROOT).next().unwrap().1.ttl,
                served.freshness(),
            )
        })
    }

    #[test]
    fn the_ttl_counts_down_then_the_answer_is_stale_for_an_hour() {
        let after = at(answer(60), CachePolicy::default());
        assert_eq!(ttl(after(0)), Some((60, Freshness::Fresh)));
        assert_eq!(ttl(after(59)), Some((1, Freshness::Fresh)));
        assert_eq!(ttl(after(60)), Some((30, Freshness::Stale)));
        assert_eq!(ttl(after(3659)), Some((30, Freshness::Stale)));
        assert_eq!(ttl(after(3660)), None);
    }

    #[test]
    fn the_ttl_is_kept_between_the_floor_and_the_cap() {
        let policy = CachePolicy {
            min_ttl: 10,
            max_ttl: 100,
            serve_stale: 0,
            ..CachePolicy::default()
        };
        assert_eq!(ttl(at(answer(0), policy)(4)), Some((6, Freshness::Fresh)));
        assert_eq!(
            ttl(at(answer(999), policy)(4)),
            Some((96, Freshness::Fresh))
        );
        assert_eq!(ttl(at(answer(999), policy)(100)), None);
    }

    #[test]
    fn min_negative_ttl_holds_negative_answers_with_or_without_an_soa_and_nothing_else() {
        let brief = crate::testing::negative(&Question::new(Name::ROOT, Type::A), 1, 2);
        for (answer, floor, lasts) in [
            (Answer::empty(Rcode::NXDOMAIN), 0, 1),
            (Answer::empty(Rcode::NXDOMAIN), 10, 10),
            (Answer::empty(Rcode::NOERROR), 10, 10),
            (Answer::empty(Rcode::NXDOMAIN), 99, 20),
            (brief, 10, 10),
            (answer(2), 10, 2),
        ] {
            let policy = CachePolicy {
                min_negative_ttl: floor,
                max_negative_ttl: 20,
                serve_stale: 0,
                ..CachePolicy::default()
            };
            let after = at(answer, policy);
            assert_eq!((1..100).find(|&age| after(age).is_none()), Some(lasts));
        }
    }

    #[test]
    fn a_failure_is_brief_and_never_stale() {
        let after = at(Answer::empty(Rcode::SERVFAIL), CachePolicy::default());
        assert!(after(1).is_some() && after(2).is_none());
    }

    #[test]
    fn only_a_popular_entry_near_its_end_is_prefetched_and_only_once() {
        let due = |ages: &[u64]| {
            let after = at(answer(100), CachePolicy::default());
            ages.iter()
                .map(|&age| after(age).unwrap().is_due_for_prefetch())
                .collect::<Vec<_>>()
        };
        assert_eq!(due(&[95, 96]), [false, false]);
        assert_eq!(
            due(&[1, 2, 3, 89, 90, 91]),
            [false, false, false, false, true, false]
        );
    }
}
