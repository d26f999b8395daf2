//! Which misses may wait for an upstream, or for the first list from the API server.
//!
//! A client's share counts its distinct questions, since each of those holds sockets. A repeat of
//! one holds only memory, and has a limit apart, so that one hung name cannot use up the share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher as _;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use nodens_metrics::{self as metrics, Gauge, Registry};
use nodens_wire::Question;
use parking_lot::Mutex;

use crate::limits::limiter::{ConcurrencyLimiter, Exceeded, Permit, Rejects};
use nodens_config::Limit;

const MAX_REPEATS: Limit = Limit {
    total: 4096,
    per_client: 1024,
};
/// A question's first few queries, counting its upstream lookup as one, are exempt from
/// [`MAX_REPEATS`]. So a name that two of a client's threads look up at once still resolves, even
/// while that client's repeats of a hung name are at the limit.
const FREE_REPEATS: usize = 3;

/// A client, and the hash of its question.
type Key = (IpAddr, u64);

pub(crate) struct InFlight {
    questions: Arc<ConcurrencyLimiter>,
    repeats: Arc<ConcurrencyLimiter>,
    permits: Mutex<HashMap<Key, Weak<QuestionPermit>>>,
    hasher: foldhash::quality::RandomState,
    waiting: Gauge,
}

/// One question of one client. Its queries hold it, and so does the lookup that they start.
pub(crate) struct QuestionPermit {
    in_flight: Arc<InFlight>,
    key: Key,
    _permit: Permit,
}

/// One query's permission to wait.
pub(crate) struct Admission {
    pub question: Arc<QuestionPermit>,
    _repeat: Option<Permit>,
}

impl InFlight {
    pub(crate) fn new(limit: Limit, registry: &mut Registry) -> Arc<Self> {
        let rejects = Rejects::new(&metrics::FORWARD_MAX_CONCURRENT_REJECTS, registry);
        Arc::new(Self {
            questions: ConcurrencyLimiter::new(limit, Gauge::default(), rejects.clone()),
            repeats: ConcurrencyLimiter::new(MAX_REPEATS, Gauge::default(), rejects),
            permits: Mutex::default(),
            hasher: foldhash::quality::RandomState::default(),
            waiting: metrics::DNS_REQUESTS_IN_FLIGHT.register(registry),
        })
    }

    /// `descriptors` is how many upstream sockets the process can afford.
    pub(crate) fn admit(
        self: &Arc<Self>,
        client: IpAddr,
        question: &Question,
        descriptors: usize,
    ) -> Result<Admission, Exceeded> {
        let key = (client, self.hasher.hash_one(question));
        let known = self.permits.lock().get(&key).and_then(Weak::upgrade);
        let mut repeat = None;
        let question = if let Some(question) = known {
            if Arc::strong_count(&question) > FREE_REPEATS {
                repeat = Some(self.repeats.admit(client)?);
            }
            question
        } else {
            let permit = self.questions.admit_within(client, descriptors)?;
            let question = Arc::new(QuestionPermit {
                in_flight: Arc::clone(self),
                key,
                _permit: permit,
            });
            self.permits.lock().insert(key, Arc::downgrade(&question));
            question
        };
        self.waiting.inc();
        Ok(Admission {
            question,
            _repeat: repeat,
        })
    }

    /// Whether no client waits. Lookups may still be under way.
    pub(crate) fn is_idle(&self) -> bool {
        self.waiting.get() == 0
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.question.in_flight.waiting.dec();
    }
}

impl Drop for QuestionPermit {
    fn drop(&mut self) {
        // Another thread may have put a new permit in its place.
        if let Entry::Occupied(entry) = self.in_flight.permits.lock().entry(self.key)
            && entry.get().strong_count() == 0
        {
            entry.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use nodens_wire::Type;

    use super::*;

    fn in_flight() -> Arc<InFlight> {
        let limit = Limit {
            total: 40,
            per_client: 2,
        };
        InFlight::new(limit, &mut Registry::default())
    }

    fn admit(in_flight: &Arc<InFlight>, name: &str) -> Result<Admission, Exceeded> {
        let question = Question::new(name.parse().unwrap(), Type::A);
        in_flight.admit([127, 0, 0, 1].into(), &question, usize::MAX)
    }

    #[test]
    fn repeats_have_a_limit_of_their_own_and_leave_the_share_alone() {
        let in_flight = in_flight();
        let hung: Vec<_> = std::iter::from_fn(|| admit(&in_flight, "hung").ok()).collect();
        assert_eq!(hung.len(), FREE_REPEATS + MAX_REPEATS.per_client);
        let good = [(); 2].map(|()| admit(&in_flight, "good").unwrap());
        assert_eq!(admit(&in_flight, "third").err(), Some(Exceeded::PerClient));
        drop((hung, good));
        assert!(in_flight.is_idle() && in_flight.permits.lock().is_empty());
    }

    #[test]
    fn a_lookup_that_outlives_its_query_still_counts_against_the_client() {
        let in_flight = in_flight();
        let lookups = ["a", "b"].map(|name| Arc::clone(&admit(&in_flight, name).unwrap().question));
        assert!(in_flight.is_idle() && admit(&in_flight, "c").is_err());
        drop(lookups);
        assert!(admit(&in_flight, "c").is_ok());
    }
}
