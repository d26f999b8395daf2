//! The life of one query: from its packet to a reply, a wait, or a drop.

use std::borrow::Cow;
use std::cell::Cell;
use std::hash::BuildHasher as _;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::Guard;
use nodens_account::{Exceeded, Permit};
use nodens_cache::{Served, Via};
use nodens_forward::Caller;
use nodens_metrics::Gauge;
use nodens_wire::{Name, Query, Question, Reason, Transport, Type};
use nodens_zone::{Pods, Zone};

use crate::clients::{MAX_CLIENT_WAIT, Table};
use crate::descriptors::descriptor_share;
use crate::server::Server;
use crate::telemetry::stats::{Outcome, WorkerStats};
use nodens_resolve::{
    Action, Inputs, MAX_SYNC_WAIT, Missing, Scope, ServerConfig, Source, UpstreamQuery, Verdict,
    reject, respond,
};

/// Far more than one query needs, unless the zone changes under it again and again.
const MAX_UPSTREAM_QUERIES: usize = 48;
/// How often a query that waits to learn its pod is looked at again.
const CLIENT_POLL: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub address: IpAddr,
    pub transport: Transport,
}

/// The zone, the settings and the time for one batch of queries. It is not held across a wait.
pub(crate) struct RequestContext<'a> {
    server: &'a Arc<Server>,
    zone: Guard<Arc<Zone>>,
    config: Guard<Arc<ServerConfig>>,
    pods: Option<Arc<Pods>>,
    /// `None` without DNS policies.
    scopes: Option<Guard<Arc<Table>>>,
    pub now: Instant,
    /// When its queries arrived.
    received: Instant,
}

pub(crate) enum Handled {
    /// The reply is in the buffer.
    Replied(Outcome),
    Deferred(Deferred),
    Dropped(Reason),
}

/// A query that waits for an upstream, or for news from the API server.
pub(crate) struct Deferred {
    pub packet: Box<[u8]>,
    pub client: Client,
    pub received: Instant,
    missing: Missing,
    /// The lookup that it starts holds this too.
    permit: Arc<Permit>,
    in_flight: Gauge,
}

/// One query, as it has been read.
#[derive(Clone, Copy)]
struct Request<'a> {
    query: &'a Query<'a>,
    size: usize,
    client: Client,
}

impl<'a> RequestContext<'a> {
    #[inline]
    pub(crate) fn new(server: &'a Arc<Server>) -> Self {
        let now = Instant::now();
        let config = server.config.load();
        let pods = config
            .search_shortcut
            .then(|| server.clients.pods.load_full());
        let zone = server.zone.load();
        Self {
            server,
            scopes: (!config.policies.is_empty())
                .then(|| server.clients.table(&config.policies, &zone)),
            zone,
            config,
            pods: pods.flatten().filter(|pods| !pods.is_stale),
            now,
            received: now,
        }
    }

    #[inline]
    pub(crate) fn zone(&self) -> &Arc<Zone> {
        &self.zone
    }

    #[inline]
    fn scope(&self, client: Client) -> Option<Cow<'_, Scope>> {
        self.scopes.as_ref()?.scope(client.address, &self.zone)
    }

    /// The clients with one key may be given copies of each other's replies, unseen by [`Self::handle`].
    #[inline]
    pub(crate) fn replay_key(&self, client: Client) -> Option<u64> {
        let key = self.scope(client).map_or(Some(0), |scope| scope.key);
        key.filter(|_| self.config.is_unrestricted(client.address))
    }

    /// Passes a query to the query log, `tail` and other subscribers. `packet` may be no query at all.
    #[inline]
    pub(crate) fn show_packet(&self, packet: &[u8], client: Client, verdict: Verdict) {
        if self.server.tap.wants(verdict.rcode)
            || verdict.rcode.is_failure()
            || verdict.by_policy.is_some()
        {
            let unknown = || Question::new(Name::ROOT, Type(0));
            let question = Query::parse(packet).map_or_else(unknown, |query| query.question);
            self.show(&question, None, client, verdict);
        }
    }

    #[inline]
    fn show(&self, question: &Question, target: Option<&Name>, client: Client, verdict: Verdict) {
        let failure = verdict.reason.filter(|_| verdict.rcode.is_failure());
        for reason in [failure, verdict.by_policy].into_iter().flatten() {
            // A hidden ExternalName may have led on to a name that is not hidden.
            let is_cause = |it: &&Name| {
                reason != Reason::PolicyWouldHide || self.config.zone.domain_of(it).is_some()
            };
            let name = target.filter(is_cause).unwrap_or(&question.name);
            (self.server.failures).add(client.address, name, reason, self.received);
        }
        let tap = &self.server.tap;
        if tap.wants(verdict.rcode) {
            tap.offer(question, target, client, verdict, self.received);
        }
    }

    #[inline]
    pub(crate) fn handle(&self, packet: &[u8], client: Client, out: &mut Vec<u8>) -> Handled {
        let Some(query) = Query::parse(packet) else {
            return Handled::Dropped(Reason::NotAQuery);
        };
        let request = Request {
            query: &query,
            size: packet.len(),
            client,
        };
        if !self.config.allows(client.address) {
            self.server.not_allowed.inc();
            return Handled::Replied(self.fail(request, Reason::NotAllowed, out));
        }
        let missing = match self.decide(request, &[], out) {
            Decided::Replied(outcome) => return Handled::Replied(outcome),
            Decided::Dropped => return Handled::Dropped(Reason::AclDrops),
            Decided::Missing(missing) => missing,
        };
        let question = match &missing {
            Missing::Answer(upstream_query) => &upstream_query.question,
            Missing::List(_) | Missing::Client => &query.question,
        };
        let question = self.server.question_hasher.hash_one(question);
        let account = self.server.accounts.of(client.address);
        match account.admit_query(question, descriptor_share(self.now)) {
            Ok(permit) => {
                self.server.in_flight.inc();
                Handled::Deferred(Deferred {
                    packet: packet.into(),
                    client,
                    received: self.now,
                    missing,
                    permit: Arc::new(permit),
                    in_flight: self.server.in_flight.clone(),
                })
            }
            Err(exceeded) => Handled::Replied(self.over_limit(request, missing, exceeded, out)),
        }
    }

    /// Counts and shows a message that gets no reply. `packet` is what has been read of it.
    #[cold]
    pub(crate) fn report_drop(
        &self,
        stats: &WorkerStats,
        packet: &[u8],
        client: Client,
        reason: Reason,
    ) {
        stats.dropped.add(reason);
        self.show_packet(packet, client, Verdict::failed(reason, Source::Rejected));
    }

    /// For a miss that may not wait. There may still be a stale answer or the snapshot to give.
    fn over_limit(
        &self,
        request: Request<'_>,
        missing: Missing,
        exceeded: Exceeded,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let reason = match exceeded {
            Exceeded::Total => Reason::TooManyInFlight,
            Exceeded::PerClient => Reason::ClientLimit,
        };
        let Missing::Answer(missing) = missing else {
            return self.fail(request, reason, out);
        };
        let forwarder = &self.server.forwarder;
        let at_hand = forwarder.stale_or_failure(&missing.question, missing.via, reason, self.now);
        match self.decide(request, &[(*missing, at_hand)], out) {
            Decided::Replied(outcome) => outcome,
            Decided::Missing(_) | Decided::Dropped => self.fail(request, reason, out),
        }
    }

    #[inline]
    fn decide(
        &self,
        request: Request<'_>,
        fetched: &[(UpstreamQuery, Served)],
        out: &mut Vec<u8>,
    ) -> Decided {
        let forwarder = &self.server.forwarder;
        let pods = self.pods.as_ref();
        let cache = |question: &Question, via: Via| {
            let served = forwarder.cached(question, via, self.now);
            served.inspect(|served| served.mark_used(request.client.address))
        };
        let scope = self.scope(request.client);
        let mut target = Cell::new(None);
        let inputs = Inputs {
            scope: scope.as_deref(),
            is_overdue: scope.is_some() && self.now >= self.received + MAX_CLIENT_WAIT,
            target: Some(&target),
            zone: &self.zone,
            config: &self.config,
            cache: &cache,
            fetched,
            rotation: fastrand::u32(..),
            client: request.client.address,
            pod: pods.and_then(|pods| pods.at(request.client.address)),
            recorder: None,
        };
        match respond(inputs, request.query, request.client.transport, out) {
            Action::Fetch(missing) => Decided::Missing(missing),
            Action::Reply { verdict, .. } if verdict.reason == Some(Reason::AclDrops) => {
                out.clear();
                Decided::Dropped
            }
            Action::Reply { verdict, prefetch } => {
                if let Some(due) = prefetch {
                    let forwarder = Arc::clone(forwarder);
                    let prefetch = async move { forwarder.prefetch(&due.question, due.via) };
                    self.server.runtime.spawn(prefetch);
                }
                Decided::Replied(self.conclude(request, target.get_mut().as_ref(), verdict, out))
            }
        }
    }

    fn fail(&self, request: Request<'_>, reason: Reason, out: &mut Vec<u8>) -> Outcome {
        let verdict = reject(
            &self.config,
            request.query,
            reason,
            request.client.transport,
            out,
        );
        self.conclude(request, None, verdict, out)
    }

    #[inline]
    fn conclude(
        &self,
        request: Request<'_>,
        target: Option<&Name>,
        verdict: Verdict,
        reply: &[u8],
    ) -> Outcome {
        let question = &request.query.question;
        self.show(question, target, request.client, verdict);
        let domain = &self.config.zone.domain;
        Outcome::new(question, domain, verdict, request.size, reply.len())
    }
}

enum Decided {
    Replied(Outcome),
    Missing(Missing),
    /// By an `acl`.
    Dropped,
}

impl Drop for Deferred {
    fn drop(&mut self) {
        self.in_flight.dec();
    }
}

impl Deferred {
    /// Waits for what is missing until there is a reply. The query counts as in flight until `self`
    /// is dropped.
    pub(crate) async fn reply(&mut self, server: &Arc<Server>) -> (Vec<u8>, Outcome) {
        let account = Arc::clone(&self.permit.account);
        account.measure(pin!(self.wait_and_decide(server))).await
    }

    async fn wait_and_decide(&mut self, server: &Arc<Server>) -> (Vec<u8>, Outcome) {
        self.permit.account.turn().await;
        let mut fetched = Vec::with_capacity(1);
        let mut out = Vec::new();
        let mut is_first_wait = true;
        loop {
            let mut is_overdue = false;
            match &self.missing {
                Missing::Answer(query) => {
                    let caller = Caller {
                        local_answer: query.local_answer,
                        waited: (!is_first_wait).then(|| self.received.elapsed()),
                        permit: Some(Arc::clone(&self.permit)),
                    };
                    let forwarder = &server.forwarder;
                    let answer = forwarder.resolve(&query.question, query.via, caller).await;
                    answer.mark_used(self.client.address);
                    fetched.push((*query.clone(), answer));
                }
                Missing::Client => tokio::time::sleep(CLIENT_POLL).await,
                Missing::List(list) => {
                    let deadline = self.received + MAX_SYNC_WAIT;
                    is_overdue = !server.sync_wait.until(&server.zone, *list, deadline).await;
                }
            }
            is_first_wait = false;
            let context = RequestContext {
                received: self.received,
                ..RequestContext::new(server)
            };
            let request = Request {
                query: &Query::parse(&self.packet).expect("it was parsed before"),
                size: self.packet.len(),
                client: self.client,
            };
            out.reserve(512);
            let outcome = match context.decide(request, &fetched, &mut out) {
                Decided::Replied(outcome) => outcome,
                // The Corefile has changed while the query waited.
                Decided::Dropped => context.fail(request, Reason::AclBlocks, &mut out),
                Decided::Missing(_) if is_overdue => {
                    context.fail(request, Reason::SyncTimeout, &mut out)
                }
                Decided::Missing(_) if fetched.len() == MAX_UPSTREAM_QUERIES => {
                    context.fail(request, Reason::TooManyLookups, &mut out)
                }
                Decided::Missing(missing) => {
                    self.missing = missing;
                    continue;
                }
            };
            return (out, outcome);
        }
    }
}
