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

use crate::limiter::{Gate, Permit};
use crate::net::packet_cache::Repeats;
use crate::resolve::respond::{Action, Context, Errand, Verdict, reject, respond};
use crate::telemetry::metrics::Tallies;
use crate::telemetry::stats::Outcome;
use crate::telemetry::tap::{Reader, Seen, Tap};
use crate::{Limit, Policy};

/// Far more than one query needs, unless the zone changes under it again and again.
const MAX_ERRANDS: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Queries that wait for an upstream.
    pub in_flight: Limit,
    pub tcp_connections: Limit,
}

pub struct Server {
    pub(crate) zone: Arc<ArcSwap<Zone>>,
    pub(crate) policy: ArcSwap<Policy>,
    policy_changes: AtomicU64,
    pub(crate) forwarder: Arc<Forwarder>,
    pods: Arc<ArcSwapOption<Pods>>,
    tap: Arc<Tap>,
    pub(crate) in_flight: Arc<Gate>,
    pub(crate) connections: Arc<Gate>,
    pub(crate) tallies: Tallies,
    pub(crate) runtime: Handle,
    not_allowed: Counter,
    cut_off: Gauge,
}

#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub address: IpAddr,
    pub transport: Transport,
}

/// The state of one moment, for one batch of queries. It is not held across a wait.
pub(crate) struct Moment<'a> {
    server: &'a Arc<Server>,
    zone: Guard<Arc<Zone>>,
    policy: Guard<Arc<Policy>>,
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
    errand: Box<Errand>,
    pub received: Instant,
    _permit: Permit,
}

impl Server {
    /// Call it on the runtime that is to carry TCP and the forwarder.
    pub fn new(
        zone: Arc<ArcSwap<Zone>>,
        pods: Arc<ArcSwapOption<Pods>>,
        policy: Policy,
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
            tallies: Tallies::new(&policy.rules.domain, registry),
            zone,
            policy: ArcSwap::from_pointee(policy),
            policy_changes: AtomicU64::new(0),
            forwarder,
            in_flight: Gate::in_flight(limits.in_flight, registry),
            connections: Gate::connections(limits.tcp_connections, registry),
            runtime: Handle::current(),
        })
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    /// Every query from now on, until the reader is dropped.
    pub fn queries(&self) -> Reader {
        self.tap.attach()
    }

    pub fn set_policy(&self, policy: Policy) {
        self.cut_off.set(policy.cut_off.into());
        self.policy.store(Arc::new(policy));
        self.policy_changes.fetch_add(1, Release);
    }

    /// Changes after the policy has, or the cache has been purged. Read it before taking a moment.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.policy_changes.load(Acquire) + self.forwarder.purges()
    }

    #[inline]
    pub(crate) fn moment(self: &Arc<Self>) -> Moment<'_> {
        let now = Instant::now();
        let policy = self.policy.load();
        let pods = policy
            .search_shortcut
            .then(|| self.pods.load_full())
            .flatten();
        Moment {
            server: self,
            zone: self.zone.load(),
            policy,
            pods,
            now,
            received: now,
        }
    }
}

impl Moment<'_> {
    /// [`Self::handle`], unless a copy of the reply will do.
    #[inline]
    pub(crate) fn handle_or_repeat(
        &self,
        repeats: &mut Repeats,
        packet: &[u8],
        client: Client,
        out: &mut Vec<u8>,
    ) -> Handled {
        if self.server.tap.is_read() || !self.policy.allows(client.address) {
            return self.handle(packet, client, out);
        }
        if let Some(outcome) = repeats.replay(packet, self.now, out) {
            return Handled::Replied(outcome);
        }
        let handled = self.handle(packet, client, out);
        if let Handled::Replied(outcome) = handled {
            repeats.keep(packet, out, outcome, self.now);
        }
        handled
    }

    #[inline]
    pub(crate) fn handle(&self, packet: &[u8], client: Client, out: &mut Vec<u8>) -> Handled {
        let Some(query) = Query::parse(packet) else {
            return Handled::Dropped;
        };
        if !self.policy.allows(client.address) {
            self.server.not_allowed.inc();
            return Handled::Replied(self.give_up(
                &query,
                packet.len(),
                client,
                Rcode::REFUSED,
                out,
            ));
        }
        let errand = match self.attempt(&query, packet.len(), client, &[], out) {
            Ok(outcome) => return Handled::Replied(outcome),
            Err(errand) => errand,
        };
        if let Some(permit) = self.server.in_flight.admit(client.address) {
            return Handled::Deferred(Deferred {
                packet: packet.into(),
                client,
                errand,
                received: self.now,
                _permit: permit,
            });
        }
        // There may still be a stale answer or the snapshot to give.
        let at_hand = self
            .server
            .forwarder
            .without_asking(&errand.question, errand.via, self.now);
        let outcome = self.attempt(&query, packet.len(), client, &[(*errand, at_hand)], out);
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
        fetched: &[(Errand, Served)],
        out: &mut Vec<u8>,
    ) -> Result<Outcome, Box<Errand>> {
        let forwarder = &self.server.forwarder;
        let context = Context {
            zone: &self.zone,
            policy: &self.policy,
            forwarder,
            now: self.now,
            fetched,
            pod: self.pods.as_ref().and_then(|pods| pods.at(client.address)),
            recorder: None,
        };
        match respond(context, query, client.transport, out) {
            Action::Fetch(errand) => Err(errand),
            Action::Reply(verdict, prefetch) => {
                if let Some(errand) = prefetch {
                    let forwarder = Arc::clone(forwarder);
                    self.server
                        .runtime
                        .spawn(async move { forwarder.prefetch(&errand.question, errand.via) });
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
        self.server.tap.offer(|| Seen {
            time: SystemTime::now(),
            client: client.address,
            transport: client.transport,
            name: query.question.name.clone(),
            qtype: query.question.qtype,
            rcode: verdict.rcode,
            source: verdict.source,
            took: self.received.elapsed(),
        });
        Outcome::new(&query.question, &self.policy.rules.domain, verdict, sizes)
    }
}

impl Deferred {
    /// Runs errands until there is a reply. The query counts as in flight until `self` is dropped.
    pub(crate) async fn reply(&mut self, server: &Arc<Server>) -> (Vec<u8>, Outcome) {
        let mut fetched = Vec::with_capacity(1);
        let mut out = Vec::new();
        loop {
            let answer = server
                .forwarder
                .resolve(&self.errand.question, self.errand.via)
                .await;
            fetched.push((*self.errand.clone(), answer));
            let moment = Moment {
                received: self.received,
                ..server.moment()
            };
            let size = self.packet.len();
            let query = Query::parse(&self.packet).expect("it was parsed before");
            out.reserve(512);
            let outcome = match moment.attempt(&query, size, self.client, &fetched, &mut out) {
                Ok(outcome) => outcome,
                Err(_) if fetched.len() == MAX_ERRANDS => {
                    moment.give_up(&query, size, self.client, Rcode::SERVFAIL, &mut out)
                }
                Err(errand) => {
                    self.errand = errand;
                    continue;
                }
            };
            return (out, outcome);
        }
    }
}
