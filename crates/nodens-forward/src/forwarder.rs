//! The cache in front of the routes, with one flight for each question.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use nodens_wire::{Name, Question, Reason};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use crate::cache::entry::Entry;
use crate::cache::store::{Cache, Key};
use crate::metrics::{Metrics, Scrape};
use crate::route::Routes;
use crate::upstream::{hedge, loop_check};
use crate::{CachePolicy, ForwardConfig, Served, Via};

/// How long a client waits for a refresh before it gets the stale answer (RFC 8767, 5).
const STALE_AFTER: Duration = Duration::from_millis(1800);
/// The same when every upstream is down: enough for one that has just come back to show it.
const ALL_DOWN: Duration = Duration::from_millis(90);

/// A cache key and a route's id: a client that comes after a reload must not join an older flight.
type FlightId = (Arc<[u8]>, u64);
type InFlight = watch::Receiver<Option<Arc<Entry>>>;

pub struct Forwarder {
    pub(crate) cache: Cache,
    pub(crate) routes: ArcSwap<Routes>,
    pub(crate) flights: Mutex<HashMap<FlightId, InFlight>>,
    max_flights: usize,
    metrics: Metrics,
}

impl Forwarder {
    /// It has no routes until [`Forwarder::configure`].
    pub fn new(cache_bytes: u64, max_flights: usize, registry: &mut Registry) -> Arc<Self> {
        let forwarder = Arc::new(Self {
            cache: Cache::new(cache_bytes),
            routes: ArcSwap::default(),
            flights: Mutex::default(),
            max_flights,
            metrics: Metrics::new(registry),
        });
        registry.register_collector(Box::new(Scrape(Arc::clone(&forwarder))));
        forwarder
    }

    /// Changes the routes, and forgets what was learnt through those that changed.
    pub fn configure(&self, config: ForwardConfig) {
        let routes = Arc::new(self.routes.load().reconfigured(config, &self.metrics));
        self.routes.store(Arc::clone(&routes));
        self.cache.purge(|name, via, entry| {
            routes
                .find(name, via)
                .is_none_or(|route| route.id != entry.route)
        });
    }

    /// Forgets the answers at and beneath `zone`, and returns how many.
    pub fn flush(&self, zone: &Name) -> usize {
        self.cache.purge(|name, _, _| name.below(zone).is_some())
    }

    /// Changes whenever answers are forgotten, so that copies of them can be dropped too.
    #[inline]
    pub fn purges(&self) -> u64 {
        self.cache.purges()
    }

    /// What can be said at once, without an upstream.
    pub fn cached(&self, question: &Question, via: Via, now: Instant) -> Option<Served> {
        self.cache
            .served(&Key::new(question, via), now)
            .filter(Served::is_usable)
    }

    /// For a miss that may not wait, for `reason`: a stale answer, or else that failure.
    pub fn stale_or_failure(
        &self,
        question: &Question,
        via: Via,
        reason: Reason,
        now: Instant,
    ) -> Served {
        stale_or_failure(self.cache.served(&Key::new(question, via), now), reason)
    }

    #[doc(hidden)]
    #[deprecated(note = "renamed to stale_or_failure")]
    pub fn without_asking(&self, question: &Question, via: Via, now: Instant) -> Served {
        self.stale_or_failure(question, via, Reason::TooManyInFlight, now)
    }

    /// The answer after a miss. A failure is an answer with a failing code.
    pub async fn resolve(self: &Arc<Self>, question: &Question, via: Via) -> Served {
        if loop_check::may_be_probe(question)
            && self
                .routes
                .load()
                .upstreams()
                .any(|upstream| upstream.recognises(question))
        {
            return Served::failure(Reason::LoopProbe);
        }
        // Its flight may have landed since the caller looked.
        let held = self.cache.served(&Key::new(question, via), Instant::now());
        let stale = match held {
            Some(served) if served.is_usable() => return served,
            stale => stale,
        };
        // A caller that asks the cluster's DNS has the snapshot to fall back on, or nothing to lose.
        let route = self
            .routes
            .load()
            .find(&question.name, via)
            .filter(|_| stale.is_some() || via == Via::ClusterDns)
            .cloned();
        let down = route.filter(|route| {
            route
                .upstreams
                .iter()
                .all(|upstream| upstream.health().is_down())
        });
        let hopeless = down.is_some();
        // Such a flight outlives its client's place in the queue, so only the odd one may start.
        if down.is_some_and(|route| {
            !route
                .upstreams
                .iter()
                .any(|upstream| upstream.health().may_probe(Instant::now()))
        }) {
            return stale_or_failure(stale, Reason::UpstreamsDown);
        }
        let mut in_flight = match self.join(question, via) {
            Ok(flight) => flight,
            Err(reason) => return stale_or_failure(stale, reason),
        };
        let landed = async {
            in_flight
                .wait_for(Option::is_some)
                .await
                .ok()?
                .clone()
                .map(Served::just_fetched)
        };
        let timeout = if hopeless {
            Some(ALL_DOWN)
        } else {
            stale.as_ref().map(|_| STALE_AFTER)
        };
        let fresh = match timeout {
            Some(timeout) => tokio::time::timeout(timeout, landed).await.ok().flatten(),
            None => landed.await,
        };
        match fresh {
            Some(fresh) => fresh
                .reason()
                .map_or(fresh, |reason| stale_or_failure(stale, reason)),
            None if hopeless => stale_or_failure(stale, Reason::UpstreamsDown),
            None => stale_or_failure(stale, Reason::UpstreamSlow),
        }
    }

    /// Fetches a cached answer again, with nobody waiting.
    pub fn prefetch(self: &Arc<Self>, question: &Question, via: Via) {
        if self.join(question, via).is_ok() {
            self.metrics.prefetches.inc();
        }
    }

    fn join(self: &Arc<Self>, question: &Question, via: Via) -> Result<InFlight, Reason> {
        let route = Arc::clone(
            self.routes
                .load()
                .find(&question.name, via)
                .ok_or(Reason::NoUpstream)?,
        );
        let id: FlightId = (Key::new(question, via).as_bytes().into(), route.id);
        let mut flights = self.flights.lock();
        if let Some(in_flight) = flights.get(&id) {
            self.metrics.joined.inc();
            return Ok(in_flight.clone());
        }
        if flights.len() >= self.max_flights {
            self.metrics.too_many_flights.inc();
            return Err(Reason::TooManyInFlight);
        }
        let (land, in_flight) = watch::channel(None);
        flights.insert(id.clone(), in_flight.clone());
        let forwarder = Arc::clone(self);
        let question = Arc::new(question.clone());
        tokio::spawn(async move {
            let answer = hedge::ask(&route, &question, &forwarder.metrics).await;
            let mut entry = match answer {
                Ok(answer) => Entry::new(answer, route.id, &route.spec.cache, Instant::now()),
                Err(reason) => Entry::failed(reason, route.id, &route.spec.cache, Instant::now()),
            };
            entry.rotate = route.spec.rotate;
            let entry = Arc::new(entry);
            if forwarder
                .routes
                .load()
                .find(&question.name, via)
                .is_some_and(|current| current.id == route.id)
            {
                forwarder.store(&Key::new(&question, via), &entry, &route.spec.cache);
            }
            forwarder.flights.lock().remove(&id);
            land.send_replace(Some(entry));
        });
        Ok(in_flight)
    }

    fn store(&self, key: &Key, entry: &Arc<Entry>, policy: &CachePolicy) {
        let now = Instant::now();
        // A failure never replaces an answer that can still be given.
        if let Some(reason) = entry.failure()
            && let Some(held) = self.cache.served(key, now)
            && !held.answer().rcode.is_failure()
        {
            return held.entry.refresh_failed(reason, policy, now);
        }
        self.cache.set(
            key.as_bytes(),
            entry.is_cacheable().then(|| Arc::clone(entry)),
        );
    }
}

fn stale_or_failure(stale: Option<Served>, reason: Reason) -> Served {
    stale.map_or_else(
        || Served::failure(reason),
        |stale| stale.in_place_of(reason),
    )
}
