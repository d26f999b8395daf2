//! Live queries, for the query log, `tail`, `top` and the counts by namespace. With no subscriber,
//! it costs a query one load of a number.
//!
//! The thread that answers a query applies each subscriber's filter, and appends the query to that
//! subscriber's batch. The subscriber swaps the batch for an empty one now and then. So no query
//! pays for an allocation, and few for a wake-up.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use nodens_config::EventFilter;
use nodens_resolve::{Source, Verdict};
use nodens_wire::{Name, Question, Rcode, Reason, Transport, Type};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::clients::Clients;
use crate::request::Client;

/// A subscriber that falls further behind misses queries. The workers never wait for it.
const MAX_BATCH: usize = 16_384;
/// The least time between two batches for one subscriber.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);
/// How long a query is kept back until the API shows its pod's address, and how many may be.
const MAX_HOLD: Duration = Duration::from_secs(5);
const MAX_HELD: usize = 4096;

/// Whether a client's queries are wanted. It runs on the thread that answers them.
pub type ClientTest = Box<dyn Fn(IpAddr) -> bool + Send + Sync>;

/// A query that was answered, or a message that was dropped. Its names are kept beside it.
#[derive(Clone, Copy)]
pub struct QueryEvent {
    pub kind: QueryKind,
    pub ended: Instant,
    pub took: Duration,
}

/// All that two queries for one name can have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueryKind {
    pub client: IpAddr,
    pub transport: Transport,
    pub qtype: Type,
    /// SERVFAIL for a drop.
    pub rcode: Rcode,
    pub source: Source,
    /// Set for a failure, a stale answer, a drop, and what a DNS policy does.
    pub reason: Option<Reason>,
}

impl QueryKind {
    /// Whether no reply was sent.
    pub fn is_drop(&self) -> bool {
        self.reason.is_some_and(|reason| reason.rcode().is_none())
    }
}

#[derive(Default)]
pub struct QueryBatch {
    /// Each with the place of its name in `names`.
    events: Vec<(QueryEvent, Range<usize>)>,
    names: Vec<u8>,
    /// The queries that came after the batch was full.
    pub missed: u64,
}

impl QueryBatch {
    /// Each event, with its names in wire format: the one that was asked, and after it any that this led to.
    pub fn events(&self) -> impl Iterator<Item = (&QueryEvent, &[u8])> {
        (self.events.iter()).map(|(event, name)| (event, &self.names[name.clone()]))
    }

    /// Returns whether it is the batch's first event.
    fn push(&mut self, event: QueryEvent, names: [&[u8]; 2]) -> bool {
        if self.events.len() == MAX_BATCH {
            self.missed += 1;
            return false;
        }
        let start = self.names.len();
        for name in names {
            self.names.extend_from_slice(name);
        }
        self.events.push((event, start..self.names.len()));
        start == 0
    }
}

/// The workers' end of a subscription.
struct Outlet {
    filter: EventFilter,
    test: Option<ClientTest>,
    filling: Arc<Mutex<QueryBatch>>,
    wake: mpsc::Sender<()>,
}

#[derive(Default)]
pub(crate) struct Tap {
    /// The response codes that any filter passes.
    rcode_mask: AtomicU32,
    outlets: ArcSwap<Vec<Arc<Outlet>>>,
    /// Locked while those two change.
    changing: Mutex<()>,
}

impl Tap {
    #[inline]
    pub(crate) fn wants(&self, rcode: Rcode) -> bool {
        let mask = self.rcode_mask.load(Relaxed);
        mask != 0 && mask & (1 << rcode.index()) != 0
    }

    pub(crate) fn offer(
        &self,
        question: &Question,
        target: Option<&Name>,
        Client {
            address: client,
            transport,
        }: Client,
        verdict: Verdict,
        received: Instant,
    ) {
        let ended = Instant::now();
        let took = ended - received;
        let kind = QueryKind {
            client,
            transport,
            qtype: question.qtype,
            rcode: verdict.rcode,
            source: verdict.source,
            reason: verdict.reason.or(verdict.by_policy),
        };
        let event = QueryEvent { kind, ended, took };
        for outlet in self.outlets.load().iter() {
            let names = std::iter::once(&question.name).chain(target);
            if (outlet.filter).passes(client, kind.rcode, names, took, fastrand::f64)
                && outlet.test.as_ref().is_none_or(|test| test(client))
            {
                let names = [question.name.as_bytes(), target.map_or(&[], Name::as_bytes)];
                let is_first = outlet.filling.lock().push(event, names);
                if is_first {
                    // It fails only if the subscriber has gone.
                    let _ = outlet.wake.try_send(());
                }
            }
        }
    }

    pub(crate) fn subscribe(
        self: &Arc<Self>,
        filter: EventFilter,
        test: Option<ClientTest>,
        clients: Arc<Clients>,
    ) -> (Subscription, Subscriber) {
        let (wake, woken) = mpsc::channel(1);
        let filling = Arc::<Mutex<QueryBatch>>::default();
        let outlet = Arc::new(Outlet {
            filter,
            test,
            filling: Arc::clone(&filling),
            wake,
        });
        self.change(|outlets| outlets.push(Arc::clone(&outlet)));
        let subscriber = Subscriber {
            filling,
            woken,
            batch: QueryBatch::default(),
            held: QueryBatch::default(),
            clients,
            next_batch_at: Instant::now(),
        };
        let tap = Arc::clone(self);
        (Subscription { tap, outlet }, subscriber)
    }

    fn change(&self, edit: impl FnOnce(&mut Vec<Arc<Outlet>>)) {
        let _changing = self.changing.lock();
        let mut outlets = Vec::clone(&self.outlets.load());
        edit(&mut outlets);
        let masks = outlets.iter().map(|outlet| outlet.filter.rcode_mask());
        let mask = masks.fold(0, |all, mask| all | mask);
        self.outlets.store(Arc::new(outlets));
        self.rcode_mask.store(mask, Relaxed);
    }
}

/// Queries reach its [`Subscriber`] until this is dropped.
pub struct Subscription {
    tap: Arc<Tap>,
    outlet: Arc<Outlet>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let is_other = |outlet: &Arc<Outlet>| !Arc::ptr_eq(outlet, &self.outlet);
        self.tap.change(|outlets| outlets.retain(is_other));
    }
}

pub struct Subscriber {
    filling: Arc<Mutex<QueryBatch>>,
    woken: mpsc::Receiver<()>,
    batch: QueryBatch,
    /// Queries whose pod may yet become known.
    held: QueryBatch,
    clients: Arc<Clients>,
    next_batch_at: Instant,
}

impl Subscriber {
    /// `None` once the subscription has ended. Nothing is lost if the wait is given up.
    pub async fn next_batch(&mut self) -> Option<&QueryBatch> {
        tokio::time::sleep_until(self.next_batch_at.into()).await;
        if self.held.events.is_empty() {
            self.woken.recv().await?;
        }
        Some(self.swap())
    }

    /// [`Self::next_batch`] for a thread that has no runtime.
    pub fn blocking_next_batch(&mut self) -> Option<&QueryBatch> {
        std::thread::sleep(self.next_batch_at.saturating_duration_since(Instant::now()));
        if self.held.events.is_empty() {
            self.woken.blocking_recv()?;
        }
        Some(self.swap())
    }

    fn swap(&mut self) -> &QueryBatch {
        self.batch.events.clear();
        self.batch.names.clear();
        self.batch.missed = 0;
        std::mem::swap(&mut self.batch, &mut self.filling.lock());
        self.next_batch_at = Instant::now() + BATCH_INTERVAL;
        self.hold_back();
        &self.batch
    }

    /// A new pod's address reaches the API only after its first queries.
    fn hold_back(&mut self) {
        let (pods, node) = (self.clients.pods.load(), self.clients.node_addresses.load());
        let is_early = |QueryEvent { kind, ended, .. }: &QueryEvent| {
            (pods.as_ref()).is_some_and(|pods| pods.may_learn_of(kind.client))
                && !node.contains(&kind.client)
                && ended.elapsed() < MAX_HOLD
        };
        if self.held.events.is_empty() && !self.batch.events().any(|(event, _)| is_early(event)) {
            return;
        }
        let (held, new) = (
            std::mem::take(&mut self.held),
            std::mem::take(&mut self.batch),
        );
        self.batch.missed = new.missed;
        for (event, names) in held.events().chain(new.events()) {
            let is_held = is_early(event) && self.held.events.len() < MAX_HELD;
            let batch = if is_held {
                &mut self.held
            } else {
                &mut self.batch
            };
            batch.push(*event, [names, &[]]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_that_the_filter_rejects_takes_no_room_from_the_queries_that_pass() {
        let tap = Arc::new(Tap::default());
        let subscribe =
            |filter| tap.subscribe(filter, None, Arc::new(Clients::new(Arc::default())));
        let (everything, mut all) = subscribe(EventFilter::default());
        let (only_rare, mut rare) = subscribe(EventFilter {
            name_part: Some("rare".to_owned()),
            ..EventFilter::default()
        });
        for name in std::iter::repeat_n("flood.example", MAX_BATCH).chain(["rare.example"]) {
            let question = Question::new(name.parse().unwrap(), Type::A);
            let verdict = Verdict::new(Rcode::NOERROR, Source::Zone);
            let client = Client {
                address: [10, 0, 0, 1].into(),
                transport: Transport::Udp,
            };
            tap.offer(&question, None, client, verdict, Instant::now());
        }
        drop((everything, only_rare));
        assert!(!tap.wants(Rcode::NOERROR));
        for (subscriber, expected) in [(&mut all, (MAX_BATCH, 1)), (&mut rare, (1, 0))] {
            let batch = subscriber.blocking_next_batch().unwrap();
            assert_eq!((batch.events().count(), batch.missed), expected);
            assert!(subscriber.blocking_next_batch().is_none());
        }
    }
}
