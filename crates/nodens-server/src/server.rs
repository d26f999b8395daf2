//! What the listeners share, and the life of a query that has to wait for an upstream.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Instant, SystemTime};

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use nodens_forward::{Forwarder, Served};
use nodens_wire::{Query, Rcode, Transport};
use nodens_zone::{Pods, Zone};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::runtime::Handle;

use crate::limiter::{ConcurrencyLimiter, Permit};
use crate::net::packet_cache::PacketCache;
use crate::resolve::respond::{Action, Context, UpstreamQuery, Verdict, reject, respond};
use crate::telemetry::metrics::StatsCollector;
use crate::telemetry::stats::Outcome;
use crate::telemetry::tap::{QueryEvent, Subscription, Tap};
use crate::{Limit, ServerConfig};

/// Far more than one query needs, unless the zone changes under it again and again.
const MAX_UPSTREAM_QUERIES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Queries that wait for an upstream.
    pub in_flight: Limit,
    pub tcp_connections: Limit,
}

pub struct Server {
    pub(crate) zone: Arc<ArcSwap<Zone>>,
    pub(crate) config: ArcSwap<ServerConfig>,
    config_changes: AtomicU64,
    pub(crate) forwarder: Arc<Forwarder>,
    pods: Arc<ArcSwapOption<Pods>>,
    tap: Arc<Tap>,
    pub(crate) in_flight: Arc<ConcurrencyLimiter>,
    pub(crate) connections: Arc<ConcurrencyLimiter>,
    pub(crate) stats: StatsCollector,
    pub(crate) runtime: Handle,
    not_allowed: Counter,
    cut_off: Gauge,
}

#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub address: IpAddr,
    pub transport: Transport,
}

/// The state of one instant, for one batch of queries. It is not held across a wait.
pub(crate) struct RequestContext<'a> {
    server: &'a Arc<Server>,
    zone: Guard<Arc<Zone>>,
    config: Guard<Arc<ServerConfig>>,
    pods: Option<Arc<Pods>>,
    pub now: Instant,
    /// When its queries arrived.
    received: Instant,
}

pub(crate) enum Handled {
    /// The reply is in the buffer.
    Replied(Outcome),
    Deferred(Deferred),
    Dropped,
}

/// A query that waits for an upstream.
pub(crate) struct Deferred {
    packet: Box<[u8]>,
    client: Client,
    upstream_query: Box<UpstreamQuery>,
    pub received: Instant,
    _permit: Permit,
}

impl Server {
    /// Call it on the runtime that is to carry TCP and the forwarder.
    pub fn new(
        zone: Arc<ArcSwap<Zone>>,
        pods: Arc<ArcSwapOption<Pods>>,
        config: ServerConfig,
        forwarder: Arc<Forwarder>,
        limits: Limits,
        registry: &mut Registry,
    ) -> Arc<Self> {
        let not_allowed = Counter::default();
        let cut_off = Gauge::default();
        registry.register(
            "dns_not_allowed",
            "Queries refused because the client is not in allow",
            not_allowed.clone(),
        );
        registry.register(
            "index_cut_off",
            "Whether the cluster's DNS is asked first, after max-stale",
            cut_off.clone(),
        );
        Arc::new(Self {
            not_allowed,
            pods,
            tap: Arc::default(),
            cut_off,
            stats: StatsCollector::new(&config.rules.domain, registry),
            zone,
            config: ArcSwap::from_pointee(config),
            config_changes: AtomicU64::new(0),
            forwarder,
            in_flight: ConcurrencyLimiter::in_flight(limits.in_flight, registry),
            connections: ConcurrencyLimiter::connections(limits.tcp_connections, registry),
            runtime: Handle::current(),
        })
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.config.load_full()
    }

    #[doc(hidden)]
    #[deprecated(note = "renamed to config")]
    pub fn policy(&self) -> Arc<ServerConfig> {
        self.config()
    }

    #[doc(hidden)]
    #[deprecated(note = "renamed to set_config")]
    pub fn set_policy(&self, config: ServerConfig) {
        self.set_config(config);
    }

    /// Every query from now on, until the subscription is dropped.
    pub fn queries(&self) -> Subscription {
        self.tap.subscribe()
    }

    pub fn set_config(&self, config: ServerConfig) {
        self.cut_off.set(config.cut_off.into());
        self.config.store(Arc::new(config));
        self.config_changes.fetch_add(1, Release);
    }

    /// Changes after the config has, or the cache has been purged. Read it before taking a request context.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.config_changes.load(Acquire) + self.forwarder.purges()
    }

    #[inline]
    pub(crate) fn context(self: &Arc<Self>) -> RequestContext<'_> {
        let now = Instant::now();
        let config = self.config.load();
        let pods = config
            .search_shortcut
            .then(|| self.pods.load_full())
            .flatten();
        RequestContext {
            server: self,
            zone: self.zone.load(),
            config,
            pods,
            now,
            received: now,
        }
    }
}

impl RequestContext<'_> {
    /// [`Self::handle`], unless a copy of the reply will do.
    #[inline]
    pub(crate) fn replay_or_handle(
        &self,
        packet_cache: &mut PacketCache,
        packet: &[u8],
        client: Client,
        out: &mut Vec<u8>,
    ) -> Handled {
        if self.server.tap.has_subscribers() || !self.config.allows(client.address) {
            return self.handle(packet, client, out);
        }
        if let Some(outcome) = packet_cache.replay(packet, self.now, out) {
            return Handled::Replied(outcome);
        }
        let handled = self.handle(packet, client, out);
        if let Handled::Replied(outcome) = handled {
            packet_cache.keep(packet, out, outcome, self.now);
        }
        handled
    }

    #[inline]
    pub(crate) fn handle(&self, packet: &[u8], client: Client, out: &mut Vec<u8>) -> Handled {
        let Some(query) = Query::parse(packet) else {
            return Handled::Dropped;
        };
        if !self.config.allows(client.address) {
            self.server.not_allowed.inc();
            return Handled::Replied(self.give_up(
                &query,
                packet.len(),
                client,
                Rcode::REFUSED,
                out,
            ));
        }
        let upstream_query = match self.attempt(&query, packet.len(), client, &[], out) {
            Ok(outcome) => return Handled::Replied(outcome),
            Err(upstream_query) => upstream_query,
        };
        if let Some(permit) = self.server.in_flight.admit(client.address) {
            return Handled::Deferred(Deferred {
                packet: packet.into(),
                client,
                upstream_query,
                received: self.now,
                _permit: permit,
            });
        }
        // There may still be a stale answer or the snapshot to give.
        let at_hand = self.server.forwarder.without_asking(
            &upstream_query.question,
            upstream_query.via,
            self.now,
        );
        let outcome = self.attempt(
            &query,
            packet.len(),
            client,
            &[(*upstream_query, at_hand)],
            out,
        );
        Handled::Replied(
            outcome.unwrap_or_else(|_| {
                self.give_up(&query, packet.len(), client, Rcode::REFUSED, out)
            }),
        )
    }

    #[inline]
    fn attempt(
        &self,
        query: &Query<'_>,
        size: usize,
        client: Client,
        fetched: &[(UpstreamQuery, Served)],
        out: &mut Vec<u8>,
    ) -> Result<Outcome, Box<UpstreamQuery>> {
        let forwarder = &self.server.forwarder;
        let context = Context {
            zone: &self.zone,
            config: &self.config,
            forwarder,
            now: self.now,
            fetched,
            pod: self.pods.as_ref().and_then(|pods| pods.at(client.address)),
            recorder: None,
        };
        match respond(context, query, client.transport, out) {
            Action::Fetch(upstream_query) => Err(upstream_query),
            Action::Reply(verdict, prefetch) => {
                if let Some(upstream_query) = prefetch {
                    let forwarder = Arc::clone(forwarder);
                    self.server.runtime.spawn(async move {
                        forwarder.prefetch(&upstream_query.question, upstream_query.via)
                    });
                }
                Ok(self.conclude(query, client, verdict, [size, out.len()]))
            }
        }
    }

    fn give_up(
        &self,
        query: &Query<'_>,
        size: usize,
        client: Client,
        rcode: Rcode,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let verdict = reject(query, rcode, client.transport, out);
        self.conclude(query, client, verdict, [size, out.len()])
    }

    #[inline]
    fn conclude(
        &self,
        query: &Query<'_>,
        client: Client,
        verdict: Verdict,
        sizes: [usize; 2],
    ) -> Outcome {
        self.server.tap.offer(|| QueryEvent {
            time: SystemTime::now(),
            client: client.address,
            transport: client.transport,
            name: query.question.name.clone(),
            qtype: query.question.qtype,
            rcode: verdict.rcode,
            source: verdict.source,
            took: self.received.elapsed(),
        });
        Outcome::new(&query.question, &self.config.rules.domain, verdict, sizes)
    }
}

impl Deferred {
    /// Runs upstream queries until there is a reply. The query counts as in flight until `self` is dropped.
    pub(crate) async fn reply(&mut self, server: &Arc<Server>) -> (Vec<u8>, Outcome) {
        let mut fetched = Vec::with_capacity(1);
        let mut out = Vec::new();
        loop {
            let answer = server
                .forwarder
                .resolve(&self.upstream_query.question, self.upstream_query.via)
                .await;
            fetched.push((*self.upstream_query.clone(), answer));
            let context = RequestContext {
                received: self.received,
                ..server.context()
            };
            let size = self.packet.len();
            let query = Query::parse(&self.packet).expect("it was parsed before");
            out.reserve(512);
            let outcome = match context.attempt(&query, size, self.client, &fetched, &mut out) {
                Ok(outcome) => outcome,
                Err(_) if fetched.len() == MAX_UPSTREAM_QUERIES => {
                    context.give_up(&query, size, self.client, Rcode::SERVFAIL, &mut out)
                }
                Err(upstream_query) => {
                    self.upstream_query = upstream_query;
                    continue;
                }
            };
            return (out, outcome);
        }
    }
}
