//! The cache in front of the routes. Queries that miss it with the same question share one lookup.

mod scrape;

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use nodens_metrics::{Counter, Registry, on_scrape};
use nodens_wire::{Name, Question, Reason};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::metrics::Metrics;
use crate::now;
use crate::route::{Route, Routes};
use crate::upstream::client::{Client, Network};
use crate::upstream::lookup::{self, Fetched};
use crate::upstream::loop_check;
use crate::upstream::name_server::NameServer;
use nodens_cache::{
    Cache, CachedAnswers, Entry, Freshness, Key, LocalAnswer, Origin, Served, Via, is_remembered,
};
use nodens_config::{ForwardConfig, Target};

/// Between the first probes of two servers, so that thousands of them hold few sockets at a time.
const FIRST_PROBE_SPACING: Duration = Duration::from_millis(50);

/// A cache key and a route's id: a client that comes after a reload must not join an older lookup.
type LookupId = (Arc<[u8]>, u64);
/// It holds the outcome once the lookup has ended.
type PendingLookup = watch::Receiver<Option<Arc<Entry>>>;
pub(crate) type MakeClient = Box<dyn Fn(&Target, Counter) -> Box<dyn Client> + Send + Sync>;

/// What a lookup needs to know of the query that it is for. The agent's own lookups use the default.
#[derive(Default)]
pub struct Caller {
    pub local_answer: LocalAnswer,
    /// What earlier lookups for the same query have taken. It counts against the route's timeout.
    pub waited: Option<Duration>,
    /// A lookup that this call starts keeps this until it ends, which can be after the call has
    /// returned. So the lookup goes on counting against its client's limit.
    pub permit: Option<Permit>,
}

type Permit = Arc<dyn Any + Send + Sync>;

pub struct Forwarder {
    cache: Cache,
    pub(crate) routes: ArcSwap<Routes>,
    lookups: Mutex<HashMap<LookupId, PendingLookup>>,
    /// Limits the lookups for clients. Prefetches count against no client, so they have a limit apart.
    lookup_slots: Arc<Semaphore>,
    prefetch_slots: Arc<Semaphore>,
    recoveries: Arc<AtomicU64>,
    make_client: MakeClient,
    metrics: Metrics,
}

impl Forwarder {
    /// It has no routes until [`Forwarder::configure`].
    pub fn new(cache_bytes: u64, max_lookups: usize, registry: &mut Registry) -> Arc<Self> {
        let network = Network::default();
        let make_client = move |target: &Target, bad_replies| network.client(target, bad_replies);
        Self::with_clients(cache_bytes, max_lookups, Box::new(make_client), registry)
    }

    pub(crate) fn with_clients(
        cache_bytes: u64,
        max_lookups: usize,
        make_client: MakeClient,
        registry: &mut Registry,
    ) -> Arc<Self> {
        let max_lookups = max_lookups.min(Semaphore::MAX_PERMITS);
        let forwarder = Arc::new(Self {
            cache: Cache::new(cache_bytes),
            routes: ArcSwap::default(),
            lookups: Mutex::default(),
            lookup_slots: Arc::new(Semaphore::new(max_lookups)),
            prefetch_slots: Arc::new(Semaphore::new(max_lookups.div_ceil(32))),
            recoveries: Arc::default(),
            make_client,
            metrics: Metrics::new(registry),
        });
        let scraped = Arc::clone(&forwarder);
        on_scrape(registry, move |out| scraped.write_metrics(out));
        forwarder
    }

    /// Changes the routes, and forgets what was learnt through those that changed.
    pub fn configure(&self, config: &ForwardConfig) {
        self.retire(self.install(self.prepare(config)));
    }

    /// The first step of [`Self::configure`]. It and the last may take long, and can run on any thread.
    pub fn prepare(&self, config: &ForwardConfig) -> Routes {
        let make_server = |target: &Target| {
            let metrics = self.metrics.upstream(target.address);
            let client = (self.make_client)(target, metrics.bad_replies.clone());
            NameServer::new(
                target.clone(),
                client,
                metrics,
                Arc::clone(&self.recoveries),
            )
        };
        self.routes.load_full().reconfigured(config, make_server)
    }

    /// Returns the routes that were in use.
    pub fn install(&self, routes: Routes) -> Arc<Routes> {
        self.routes.swap(Arc::new(routes))
    }

    /// Frees the routes that were replaced, and forgets the answers that came through them.
    pub fn retire(&self, replaced: Arc<Routes>) {
        let routes = self.routes.load_full();
        self.cache.purge(|name, via, entry| {
            routes
                .find(name, via)
                .is_none_or(|route| route.id != entry.route)
        });
        drop(replaced);
    }

    /// Sends a first probe to each upstream that has had none. Without this, an upstream hears
    /// nothing until it is needed.
    pub fn probe_upstreams(&self) {
        let routes = self.routes.load();
        let mut upstreams: Vec<_> = routes
            .upstreams()
            .filter(|upstream| !upstream.is_looping())
            .collect();
        // The root's come first.
        upstreams.sort_by_key(|upstream| upstream.zone.as_bytes().len());
        let mut at = now();
        for upstream in upstreams {
            if upstream.server.start(at) && upstream.zone != Name::ROOT {
                at += FIRST_PROBE_SPACING;
            }
        }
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
        let key = Key::new(question, via);
        match self.cache.answers.served(&key, now) {
            Some(answer) if answer.freshness() == Freshness::Fresh => Some(answer),
            answer => self.cached_answers_with(answer, &key, now).usable(),
        }
    }

    /// For a miss that is not allowed to wait for an upstream: a stale answer if there is one, or
    /// else a failure with `reason`.
    pub fn stale_or_failure(
        &self,
        question: &Question,
        via: Via,
        reason: Reason,
        now: Instant,
    ) -> Served {
        let cached = self.cached_answers(&Key::new(question, via), now);
        cached.best_with(Served::failure(reason))
    }

    /// The answer after a miss. A failure is an answer with a failing code.
    pub async fn resolve(
        self: &Arc<Self>,
        question: &Question,
        via: Via,
        caller: Caller,
    ) -> Served {
        let Caller {
            local_answer,
            waited,
            permit,
        } = caller;
        if self.is_own_loop_check(question) {
            return Served::failure(Reason::LoopProbe);
        }
        // Its lookup may have ended since the caller looked.
        let cached = self.cached_answers(&Key::new(question, via), now());
        if let Some(served) = cached.usable() {
            return served;
        }
        let Some(route) = self.routes.load().find(&question.name, via).cloned() else {
            return Served::failure(Reason::NoUpstream);
        };
        let timeouts = cached.timeouts(local_answer, route.spec.timeout, route.is_down(), waited);
        let slots = &self.lookup_slots;
        let Some(mut lookup) = self.join(route, question, via, timeouts.upstream, slots, permit)
        else {
            self.metrics.too_many_lookups.inc();
            return cached.best_with(Served::failure(Reason::TooManyInFlight));
        };
        let outcome = async {
            let entry = lookup.wait_for(Option::is_some).await.ok()?.clone();
            entry.map(Served::just_fetched)
        };
        let outcome = match timeouts.client {
            Some(limit) => tokio::time::timeout(limit, outcome).await.ok().flatten(),
            None => outcome.await,
        };
        match (outcome, &cached.answer) {
            (Some(outcome), _) => cached.best_with(outcome),
            (None, Some(stale)) => stale.clone().in_place_of(Reason::UpstreamSlow),
            (None, None) => cached.best_with(Served::failure(Reason::UpstreamSlow)),
        }
    }

    /// Fetches a cached answer again, with nobody waiting.
    pub fn prefetch(self: &Arc<Self>, question: &Question, via: Via) {
        let Some(route) = self.routes.load().find(&question.name, via).cloned() else {
            return;
        };
        let timeout = route.spec.timeout;
        let lookup = self.join(route, question, via, timeout, &self.prefetch_slots, None);
        if lookup.is_some() {
            self.metrics.prefetches.inc();
        }
    }

    pub(crate) fn cached_answers(&self, key: &Key, now: Instant) -> CachedAnswers {
        self.cached_answers_with(self.cache.answers.served(key, now), key, now)
    }

    fn cached_answers_with(
        &self,
        answer: Option<Served>,
        key: &Key,
        now: Instant,
    ) -> CachedAnswers {
        CachedAnswers {
            answer,
            fallback: self.cache.fallbacks.served(key, now),
            failure: self.cache.failures.served(key, now),
            recoveries: self.recoveries.load(Relaxed),
        }
    }

    fn is_own_loop_check(&self, question: &Question) -> bool {
        loop_check::may_be_check(question)
            && (self.routes.load().upstreams()).any(|upstream| upstream.recognises(question))
    }

    /// Joins the lookup that is in flight for the question, or starts one. `None` if `slots` has no
    /// room for a new one.
    fn join(
        self: &Arc<Self>,
        route: Arc<Route>,
        question: &Question,
        via: Via,
        timeout: Duration,
        slots: &Arc<Semaphore>,
        permit: Option<Permit>,
    ) -> Option<PendingLookup> {
        let id: LookupId = (Key::new(question, via).as_bytes().into(), route.id);
        let mut lookups = self.lookups.lock();
        if let Some(lookup) = lookups.get(&id) {
            self.metrics.joined.inc();
            return Some(lookup.clone());
        }
        let slot = Arc::clone(slots).try_acquire_owned().ok()?;
        let (outcome, lookup) = watch::channel(None);
        lookups.insert(id.clone(), lookup.clone());
        let forwarder = Arc::clone(self);
        let question = Arc::new(question.clone());
        let deadline = now() + timeout;
        tokio::spawn(async move {
            let entry = forwarder.fetch(&route, &question, deadline).await;
            forwarder.store(&question, via, &entry);
            forwarder.lookups.lock().remove(&id);
            drop((slot, permit));
            outcome.send_replace(Some(entry));
        });
        Some(lookup)
    }

    async fn fetch(
        &self,
        route: &Route,
        question: &Arc<Question>,
        deadline: Instant,
    ) -> Arc<Entry> {
        let recoveries = self.recoveries.load(Relaxed);
        let was_down = route.is_down();
        if was_down {
            self.metrics.all_down.inc();
        }
        let order = route.spec.order;
        let fetched = lookup::ask(&route.upstreams, order, question, deadline, &self.metrics).await;
        let (answer, origin) = match fetched {
            Fetched::Answer(answer) => (answer, Origin::Upstream),
            Fetched::Fallback(answer, reason) => (answer, Origin::Fallback(reason)),
            Fetched::Failure(failure) if was_down && failure.reason == Reason::UpstreamTimeout => {
                (failure.answer, Origin::Failure(Reason::UpstreamsDown))
            }
            Fetched::Failure(failure) => (failure.answer, Origin::Failure(failure.reason)),
        };
        let mut entry = Entry::new(answer, origin, &route.spec.cache, now());
        entry.rotate = route.spec.rotate;
        entry.route = route.id;
        entry.recoveries = recoveries;
        Arc::new(entry)
    }

    fn store(&self, question: &Question, via: Via, entry: &Arc<Entry>) {
        let routes = self.routes.load();
        let route = routes.find(&question.name, via);
        let is_worth_keeping = match entry.origin {
            Origin::Upstream | Origin::Fallback(_) => true,
            Origin::Failure(reason) => is_remembered(reason, via),
        };
        if is_worth_keeping && route.is_some_and(|route| route.id == entry.route) {
            self.cache.put(&Key::new(question, via), entry);
        }
    }
}
