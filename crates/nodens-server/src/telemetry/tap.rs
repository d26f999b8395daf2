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
use nodens_wire::{Question, Rcode, Reason, Transport, Type};
use parking_lot::Mutex;
use tokio::sync::mpsc;

/// A subscriber that falls further behind misses queries. The workers never wait for it.
const MAX_BATCH: usize = 16_384;
/// The least time between two batches for one subscriber.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);

/// A query that was answered, or a message that was dropped. Its name is kept beside it.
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
    /// Set for a failure, a stale answer and a drop.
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
    /// Each event, with its name in wire format.
    pub fn events(&self) -> impl Iterator<Item = (&QueryEvent, &[u8])> {
        (self.events.iter()).map(|(event, name)| (event, &self.names[name.clone()]))
    }

    /// Returns whether it is the batch's first event.
    fn push(&mut self, event: QueryEvent, name: &[u8]) -> bool {
        if self.events.len() == MAX_BATCH {
            self.missed += 1;
            return false;
        }
        let start = self.names.len();
        self.names.extend_from_slice(name);
        self.events.push((event, start..self.names.len()));
        start == 0
    }
}

/// The workers' end of a subscription.
struct Outlet {
    filter: EventFilter,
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
        client: IpAddr,
        transport: Transport,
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
            reason: verdict.reason,
        };
        let event = QueryEvent { kind, ended, took };
        for outlet in self.outlets.load().iter() {
            if (outlet.filter).passes(client, kind.rcode, &question.name, took, fastrand::f64) {
                let is_first = outlet.filling.lock().push(event, question.name.as_bytes());
                if is_first {
                    // It fails only if the subscriber has gone.
                    let _ = outlet.wake.try_send(());
                }
            }
        }
    }

    pub(crate) fn subscribe(self: &Arc<Self>, filter: EventFilter) -> (Subscription, Subscriber) {
        let (wake, woken) = mpsc::channel(1);
        let filling = Arc::<Mutex<QueryBatch>>::default();
        let outlet = Arc::new(Outlet {
            filter,
            filling: Arc::clone(&filling),
            wake,
        });
        self.change(|outlets| outlets.push(Arc::clone(&outlet)));
        let subscriber = Subscriber {
            filling,
            woken,
            batch: QueryBatch::default(),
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
    next_batch_at: Instant,
}

impl Subscriber {
    /// `None` once the subscription has ended. Nothing is lost if the wait is given up.
    pub async fn next_batch(&mut self) -> Option<&QueryBatch> {
        tokio::time::sleep_until(self.next_batch_at.into()).await;
        self.woken.recv().await?;
        Some(self.swap())
    }

    /// [`Self::next_batch`] for a thread that has no runtime.
    pub fn blocking_next_batch(&mut self) -> Option<&QueryBatch> {
        std::thread::sleep(self.next_batch_at.saturating_duration_since(Instant::now()));
        self.woken.blocking_recv()?;
        Some(self.swap())
    }

    fn swap(&mut self) -> &QueryBatch {
        self.batch.events.clear();
        self.batch.names.clear();
        self.batch.missed = 0;
        std::mem::swap(&mut self.batch, &mut self.filling.lock());
        self.next_batch_at = Instant::now() + BATCH_INTERVAL;
        &self.batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_that_the_filter_rejects_takes_no_room_from_the_queries_that_pass() {
        let tap = Arc::new(Tap::default());
        let (everything, mut all) = tap.subscribe(EventFilter::default());
        let (only_rare, mut rare) = tap.subscribe(EventFilter {
            name_part: Some("rare".to_owned()),
            ..EventFilter::default()
        });
        for name in std::iter::repeat_n("flood.example", MAX_BATCH).chain(["rare.example"]) {
            let question = Question::new(name.parse().unwrap(), Type::A);
            let verdict = Verdict::new(Rcode::NOERROR, Source::Zone);
            let client = [10, 0, 0, 1].into();
            tap.offer(&question, client, Transport::Udp, verdict, Instant::now());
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
