//! The cache in front of the routes. Queries that miss it with the same question share one lookup.

mod scrape;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use nodens_account::Permit;
use nodens_metrics::{Registry, on_scrape};
use nodens_wire::{Name, Question, Reason};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::metrics::Metrics;
use crate::now;
use crate::route::{Route, Routes};
use crate::upstream::lookup::{self, Fetched};
use crate::upstream::name_server::Shared;
use crate::upstream::{Query, loop_check};
use nodens_cache::{
    Cache, CachedAnswers, Entry, Freshness, Key, LocalAnswer, Origin, Served, Via, is_remembered,
};
use nodens_config::ForwardConfig;

/// After so many servers, the first probes are spaced out, so that thousands hold few sockets at a time.
const PROBED_AT_ONCE: usize = 16;
const FIRST_PROBE_SPACING: Duration = Duration::from_millis(50);

/// A cache key and a route's id: a client that comes after a reload must not join an older lookup.
/// While some client is held back at the route's upstreams, it has the client too, so that no other shares that fate.
type LookupId = (Arc<[u8]>, u64, Option<IpAddr>);
/// It holds the outcome once the lookup has ended.
type PendingLookup = watch::Receiver<Option<Arc<Entry>>>;

/// What a lookup needs to know of the query that it is for. The agent's own lookups use the default.
#[derive(Default)]
pub struct Caller {
    pub local_answer: LocalAnswer,
    /// What earlier lookups for the same query have taken. It counts against the route's timeout.
    pub waited: Option<Duration>,
    /// A lookup that this call starts keeps this until it ends, which can be after the call has
    /// returned. So the lookup goes on counting against its client's limit.
    pub permit: Option<Arc<Permit>>,
}

pub struct Forwarder {
    cache: Cache,
    pub(crate) routes: ArcSwap<Routes>,
    lookups: Mutex<HashMap<LookupId, PendingLookup>>,
    /// Limits the lookups for clients. Prefetches count against no client, so they have a limit apart.
    lookup_slots: Arc<Semaphore>,
    prefetch_slots: Arc<Semaphore>,
    shared: Arc<Shared>,
    metrics: Metrics,
}

impl Forwarder {
    /// It has no routes until [`Forwarder::configure`].
    pub fn new(cache_bytes: u64, max_lookups: usize, registry: &mut Registry) -> Arc<Self> {
        let max_lookups = max_lookups.min(Semaphore::MAX_PERMITS);
        let forwarder = Arc::new(Self {
            cache: Cache::new(cache_bytes),
            routes: ArcSwap::default(),
            lookups: Mutex::default(),
            lookup_slots: Arc::new(Semaphore::new(max_lookups)),
            prefetch_slots: Arc::new(Semaphore::new(max_lookups.div_ceil(32))),
            shared: Arc::default(),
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
        self.routes.load_full().reconfigured(config, &self.shared)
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
        let looping = routes.upstreams().filter(|upstream| upstream.is_looping());
        let looping: HashSet<_> = looping
            .map(|upstream| upstream.server.target.address)
            .collect();
        let servers = routes.servers.iter();
        let servers = servers.filter(|server| !looping.contains(&server.target.address));
        let servers: Vec<_> = servers.map(Arc::downgrade).collect();
        tokio::spawn(async move {
            for (number, server) in servers.iter().enumerate() {
                if let Some(server) = server.upgrade()
                    && { server.health().is_new() }
                {
                    server.doubt(now());
                    if number >= PROBED_AT_ONCE {
                        tokio::time::sleep(FIRST_PROBE_SPACING).await;
                    }
                }
            }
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
            recoveries: self.shared.recoveries.load(Relaxed),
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
        permit: Option<Arc<Permit>>,
    ) -> Option<PendingLookup> {
        let account = permit.as_ref().map(|permit| Arc::clone(&permit.account));
        let client = account.as_ref().map(|account| account.address);
        let key = Key::new(question, via).as_bytes().into();
        let id: LookupId = (key, route.id, client.filter(|_| route.has_queue()));
        let mut lookups = self.lookups.lock();
        if let Some(lookup) = lookups.get(&id) {
            self.metrics.joined.inc();
            return Some(lookup.clone());
        }
        let slot = Arc::clone(slots).try_acquire_owned().ok()?;
        let (outcome, lookup) = watch::channel(None);
        lookups.insert(id.clone(), lookup.clone());
        let forwarder = Arc::clone(self);
        let question = question.clone();
        let query = Arc::new(Query { question, account });
        let deadline = now() + timeout;
        tokio::spawn(async move {
            let work = pin!(async {
                let entry = forwarder.fetch(&route, &query, via, deadline).await;
                forwarder.store(&query, via, &entry);
                entry
            });
            let entry = match &query.account {
                Some(account) => account.measure(work).await,
                None => work.await,
            };
            forwarder.lookups.lock().remove(&id);
            drop((slot, permit));
            outcome.send_replace(Some(entry));
        });
        Some(lookup)
    }

    async fn fetch(
        &self,
        route: &Route,
        query: &Arc<Query>,
        via: Via,
        deadline: Instant,
    ) -> Arc<Entry> {
        let recoveries = self.shared.recoveries.load(Relaxed);
        let was_down = route.is_down();
        if was_down {
            self.metrics.all_down.inc();
        }
        let order = route.spec.order;
        let fetched = lookup::ask(&route.upstreams, order, query, deadline, &self.metrics).await;
        let (answer, origin) = match fetched {
            Fetched::Answer(answer) => (answer, Origin::Upstream),
            Fetched::Fallback(answer, reason) => (answer, Origin::Fallback(reason)),
            Fetched::Failure(failure) if was_down && failure.reason == Reason::UpstreamTimeout => {
                (failure.answer, Origin::Failure(Reason::UpstreamsDown))
            }
            Fetched::Failure(failure) => (failure.answer, Origin::Failure(failure.reason)),
        };
        let policy = match via {
            Via::Corefile => self.routes.load().corefile_policy(&query.question.name),
            Via::Routes | Via::ClusterDns => route.spec.cache,
        };
        let mut entry = Entry::new(answer, origin, &policy, now());
        // A Corefile can say SERVFAIL or REFUSED on purpose.
        entry.is_final = via == Via::Corefile
            && matches!(origin, Origin::Failure(reason) if reason.is_upstreams_reply());
        entry.rotate = route.spec.rotate;
        entry.route = route.id;
        entry.recoveries = recoveries;
        Arc::new(entry)
    }

    fn store(&self, query: &Query, via: Via, entry: &Arc<Entry>) {
        let routes = self.routes.load();
        let route = routes.find(&query.question.name, via);
        let is_worth_keeping = match entry.origin {
            // A part of a set must not pass for the whole, nor replace it (RFC 2181, 9).
            Origin::Upstream | Origin::Fallback(_) => !entry.answer.truncated,
            Origin::Failure(reason) => is_remembered(reason, via),
        };
        if (is_worth_keeping || entry.is_final)
            && route.is_some_and(|route| route.id == entry.route)
        {
            let key = Key::new(&query.question, via);
            self.cache.put(&key, entry, query.client(), now());
        }
    }
}
