//! The events that the agent sends to `nodens tail` and `nodens top`.

use std::hash::BuildHasher as _;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use nodens_control::query_line::{QueryFilter, QueryLine, TailEvent};
use nodens_server::{ClientTest, Subscriber};
use tokio::io::{AsyncWrite, AsyncWriteExt as _};
use tokio::time::{Instant, timeout_at};

use super::observer::QueryObserver;

/// For `top`, queries that are alike are counted for this long, and then sent as one event.
const TALLY_INTERVAL: Duration = Duration::from_millis(100);
/// A flood of different names must not hold much memory.
const MAX_ROWS: usize = 2048;

/// The queries that have not been sent yet.
#[derive(Default)]
struct Unsent {
    /// The first of each set of queries that are alike, and how many there were.
    rows: Vec<(QueryLine, u64)>,
    /// Indexes into `rows`, by a hash of all that makes queries alike.
    places: HashMap<u64, usize>,
    missed: u64,
    unattributed: u64,
}

/// Keeps the queries of other pods out of the queue, and counts those whose pod will never be known.
pub(crate) fn client_test(
    observer: QueryObserver,
    filter: QueryFilter,
    unattributed: Arc<AtomicU64>,
) -> ClientTest {
    Box::new(move |client| {
        let pods = observer.server.clients.pods.load();
        if (pods.as_ref()).is_some_and(|pods| pods.may_learn_of(client)) {
            return true;
        }
        let pod = observer.sender(client, std::time::Instant::now()).pod;
        let is_wanted = filter.wants_client(client, pod.as_deref());
        unattributed.fetch_add(is_wanted.is_none().into(), Relaxed);
        is_wanted == Some(true)
    })
}

/// Writes events to `out`, one JSON object to a line, until that fails.
pub(crate) async fn send_events(
    mut queries: Subscriber,
    observer: QueryObserver,
    filter: &QueryFilter,
    unattributed: &AtomicU64,
    mut out: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut unsent = Unsent::default();
    loop {
        let send_at = Instant::now() + TALLY_INTERVAL;
        while let Ok(Some(batch)) = timeout_at(send_at, queries.next_batch()).await {
            for (event, name) in batch.events() {
                let key = filter
                    .tally
                    .then(|| unsent.places.hasher().hash_one((event.kind, name)));
                unsent.add(key, || observer.describe(event, name));
                if unsent.rows.len() == MAX_ROWS {
                    unsent.send(filter, &mut out).await?;
                }
                // This thread also serves TCP and upstreams.
                tokio::task::consume_budget().await;
            }
            unsent.missed += batch.missed;
            if !filter.tally || Instant::now() >= send_at {
                break;
            }
        }
        unsent.unattributed += unattributed.swap(0, Relaxed);
        unsent.send(filter, &mut out).await?;
    }
}

impl Unsent {
    /// Queries with the same `key` share a row. One with no key gets a row of its own.
    fn add(&mut self, key: Option<u64>, describe: impl FnOnce() -> QueryLine) {
        let new = self.rows.len();
        let place = key.map_or(new, |key| *self.places.entry(key).or_insert(new));
        if place == new {
            self.rows.push((describe(), 0));
        }
        self.rows[place].1 += 1;
    }

    async fn send(
        &mut self,
        filter: &QueryFilter,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let Self {
            rows,
            missed,
            mut unattributed,
            ..
        } = std::mem::take(self);
        let unknown = rows.iter().filter(|(line, _)| filter.wants(line).is_none());
        unattributed += unknown.map(|(_, count)| count).sum::<u64>();
        let counts = [
            (missed > 0).then_some(TailEvent::Missed(missed)),
            (unattributed > 0 && filter.counts_unknown)
                .then_some(TailEvent::Unattributed(unattributed)),
        ];
        let wanted = rows
            .into_iter()
            .filter(|(line, _)| filter.wants(line) == Some(true));
        let events = wanted.map(|(line, count)| {
            if filter.tally {
                TailEvent::Queries(Box::new(line), count)
            } else {
                TailEvent::Query(Box::new(line))
            }
        });
        let mut lines = Vec::new();
        for event in events.chain(counts.into_iter().flatten()) {
            serde_json::to_writer(&mut lines, &Ok::<_, String>(event))?;
            lines.push(b'\n');
        }
        out.write_all(&lines).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(name: &str) -> QueryLine {
        let line = serde_json::json!({
            "time": "", "client": "10.0.0.1", "name": name, "type": "A", "rcode": "NOERROR",
            "source": "zone", "protocol": "udp", "ms": 0.0, "search_miss": false,
        });
        serde_json::from_value(line).unwrap()
    }

    #[tokio::test]
    async fn queries_that_are_alike_are_described_once_and_all_are_counted() {
        let mut filter = QueryFilter::default();
        filter.tally = true;
        let mut unsent = Unsent::default();
        unsent.add(Some(1), || line("a."));
        unsent.add(Some(2), || line("b."));
        unsent.add(Some(1), || unreachable!("it has a row"));
        unsent.missed = 7;
        let mut out = Vec::new();
        for _ in 0..2 {
            unsent.send(&filter, &mut out).await.unwrap();
        }
        let events = serde_json::Deserializer::from_slice(&out).into_iter::<Result<_, String>>();
        let summary = events.map(|event| match event.unwrap().unwrap() {
            TailEvent::Queries(line, count) => format!("{count} {}", line.name),
            TailEvent::Missed(count) | TailEvent::Unattributed(count) => format!("{count} missed"),
            TailEvent::Query(line) => line.name,
        });
        assert_eq!(summary.collect::<Vec<_>>(), ["2 a.", "1 b.", "7 missed"]);
    }
}
