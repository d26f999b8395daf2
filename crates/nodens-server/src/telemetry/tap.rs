//! Live queries, for whoever reads them. With no subscriber it costs one load of a number.
//!
//! A query is packed into its subscriber's queue, which that takes whole now and then. So no query
//! pays for an allocation, and few for a wake-up.

use std::hash::BuildHasher as _;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use nodens_wire::{Name, Question, Rcode, Reason, Transport, Type};
use parking_lot::Mutex;
use tokio::sync::Notify;

use nodens_config::EventFilter;
use nodens_resolve::Source;
use nodens_resolve::Verdict;

/// A subscriber that falls further behind misses queries; the workers never wait for it.
const BACKLOG: usize = 16_384;
/// Between two takings of a queue.
const PAUSE: Duration = Duration::from_millis(20);
/// The longest that like queries are gathered, while each taking brings more than a few.
const GATHER: Duration = Duration::from_millis(100);
const FEW: usize = 32;
/// The most sets in one tally. A flood of different names must not hold the reader's memory or thread.
const MAX_ROWS: usize = 2048;

/// A reply, or a message that got none.
pub struct QueryEvent {
    pub time: SystemTime,
    pub client: IpAddr,
    pub transport: Transport,
    pub name: Name,
    pub qtype: Type,
    pub rcode: Rcode,
    pub source: Source,
    /// Set for a failure, a stale answer and a drop.
    pub reason: Option<Reason>,
    pub took: Duration,
}

impl QueryEvent {
    /// Whether no reply was sent. `rcode` means nothing then.
    pub fn is_drop(&self) -> bool {
        self.reason.is_some_and(|reason| reason.rcode().is_none())
    }
}

/// All that two queries for one name can have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    client: IpAddr,
    transport: Transport,
    qtype: Type,
    rcode: Rcode,
    source: Source,
    reason: Option<Reason>,
}

#[derive(Clone, Copy)]
struct Packed {
    kind: Kind,
    ended: Instant,
    took: Duration,
    /// Where it starts and ends in [`Queue::names`].
    name: (usize, usize),
}

#[derive(Default)]
struct Queue {
    events: Vec<Packed>,
    names: Vec<u8>,
    missed: u64,
}

impl Queue {
    fn unpack(&self, packed: Packed) -> QueryEvent {
        let Packed {
            kind,
            ended,
            took,
            name,
        } = packed;
        QueryEvent {
            time: SystemTime::now() - ended.elapsed(),
            client: kind.client,
            transport: kind.transport,
            name: Name::from_wire(&self.names[name.0..]).unwrap_or(Name::ROOT),
            qtype: kind.qtype,
            rcode: kind.rcode,
            source: kind.source,
            reason: kind.reason,
            took,
        }
    }
}

struct Subscriber {
    filter: EventFilter,
    queue: Mutex<Queue>,
    has_events: Notify,
}

#[derive(Default)]
pub(crate) struct Tap {
    /// Of all the subscribers' filters.
    rcode_mask: AtomicU32,
    subscribers: ArcSwap<Vec<Arc<Subscriber>>>,
    /// Held while those two change.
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
        let kind = Kind {
            client,
            transport,
            qtype: question.qtype,
            rcode: verdict.rcode,
            source: verdict.source,
            reason: verdict.reason,
        };
        for subscriber in self.subscribers.load().iter() {
            if !(subscriber.filter).passes(kind.rcode, &question.name, took, fastrand::f64) {
                continue;
            }
            let mut queue = subscriber.queue.lock();
            if queue.events.len() == BACKLOG {
                queue.missed += 1;
                continue;
            }
            let start = queue.names.len();
            queue.names.extend_from_slice(question.name.as_bytes());
            let name = (start, queue.names.len());
            queue.events.push(Packed {
                kind,
                ended,
                took,
                name,
            });
            drop(queue);
            if start == 0 {
                subscriber.has_events.notify_one();
            }
        }
    }

    pub(crate) fn subscribe(self: &Arc<Self>, filter: EventFilter) -> Subscription {
        let subscriber = Arc::new(Subscriber {
            filter,
            queue: Mutex::default(),
            has_events: Notify::new(),
        });
        self.change(|all| all.push(Arc::clone(&subscriber)));
        Subscription {
            tap: Arc::clone(self),
            subscriber,
            taken: Queue::default(),
            read: 0,
            tally: Tally::default(),
            next_take: tokio::time::Instant::now(),
        }
    }

    fn change(&self, edit: impl FnOnce(&mut Vec<Arc<Subscriber>>)) {
        let _changing = self.changing.lock();
        let mut all = Vec::clone(&self.subscribers.load());
        edit(&mut all);
        let mask = all
            .iter()
            .fold(0, |mask, one| mask | one.filter.rcode_mask());
        self.subscribers.store(Arc::new(all));
        self.rcode_mask.store(mask, Relaxed);
    }
}

pub struct Subscription {
    tap: Arc<Tap>,
    subscriber: Arc<Subscriber>,
    taken: Queue,
    /// How many of those have been handed on.
    read: usize,
    next_take: tokio::time::Instant,
    tally: Tally,
}

/// Whether queries for different names are counted apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Names {
    Apart,
    Together,
}

#[derive(Default)]
struct Tally {
    rows: Vec<(QueryEvent, u64)>,
    /// Into `rows`, by a hash of all that makes queries alike.
    places: HashMap<u64, usize>,
    due: Option<tokio::time::Instant>,
}

impl Subscription {
    /// The next query, or how many were missed. Nothing is lost if the wait is given up.
    pub async fn next(&mut self) -> Result<Arc<QueryEvent>, u64> {
        self.fill().await?;
        tokio::task::consume_budget().await;
        self.read += 1;
        Ok(Arc::new(
            self.taken.unpack(self.taken.events[self.read - 1]),
        ))
    }

    /// The first of each set of like queries, with how many there were. However many come, a busy
    /// name is so described only ten times a second. Nothing is lost if the wait is given up.
    pub async fn next_tally(&mut self, names: Names) -> Result<Vec<(QueryEvent, u64)>, u64> {
        tokio::task::yield_now().await;
        loop {
            match self.tally.due {
                None => self.fill().await?,
                Some(due) => match tokio::time::timeout_at(due, self.fill()).await {
                    Ok(filled) => filled?,
                    Err(_) => break,
                },
            }
            let Tally { rows, places, due } = &mut self.tally;
            let events = &self.taken.events[self.read..];
            for packed in events {
                if rows.len() == MAX_ROWS {
                    break;
                }
                self.read += 1;
                let name = &self.taken.names[packed.name.0..packed.name.1];
                let name = (names == Names::Apart).then_some(name);
                let key = places.hasher().hash_one((packed.kind, name));
                let place = *places.entry(key).or_insert_with(|| {
                    rows.push((self.taken.unpack(*packed), 0));
                    rows.len() - 1
                });
                rows[place].1 += 1;
            }
            let now = tokio::time::Instant::now();
            if events.len() <= FEW
                || rows.len() == MAX_ROWS
                || *due.get_or_insert(now + GATHER) <= now
            {
                break;
            }
        }
        Ok(std::mem::take(&mut self.tally).rows)
    }

    /// Waits until some event is taken and not read.
    async fn fill(&mut self) -> Result<(), u64> {
        while self.read == self.taken.events.len() {
            if self.taken.missed > 0 {
                return Err(std::mem::take(&mut self.taken.missed));
            }
            tokio::time::sleep_until(self.next_take).await;
            self.subscriber.has_events.notified().await;
            self.taken.events.clear();
            self.taken.names.clear();
            self.read = 0;
            std::mem::swap(&mut self.taken, &mut self.subscriber.queue.lock());
            self.next_take = tokio::time::Instant::now() + PAUSE;
        }
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let own = &self.subscriber;
        self.tap
            .change(|all| all.retain(|one| !Arc::ptr_eq(one, own)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn tallies_count_every_query_and_none_is_large() {
        let tap = Arc::new(Tap::default());
        let mut subscription = tap.subscribe(EventFilter::default());
        let names = 3 * MAX_ROWS;
        for n in (0..names).flat_map(|n| [n, n]) {
            let question = Question::new(format!("n{n}.example").parse().unwrap(), Type::A);
            let verdict = Verdict::new(Rcode::NOERROR, Source::Zone);
            let client = [10, 0, 0, 1].into();
            tap.offer(&question, client, Transport::Udp, verdict, Instant::now());
        }
        let mut counts = HashMap::<String, u64>::default();
        while counts.values().sum::<u64>() < 2 * names as u64 {
            let rows = subscription.next_tally(Names::Apart).await.unwrap();
            assert!(rows.len() <= MAX_ROWS);
            for (event, count) in rows {
                *counts.entry(event.name.to_string()).or_default() += count;
            }
        }
        assert!(counts.len() == names && counts.values().all(|&count| count == 2));
    }
}
