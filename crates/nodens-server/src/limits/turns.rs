//! Fair scheduling of TCP clients, on the thread that also handles cache misses and probes.
//!
//! A connection must hold its client's turn while it answers queries. All the connections from one
//! address wait for the same turn, so opening more of them gains a client nothing.
//!
//! Two rules delay a client's next turn. For every [`TIME_SLICE`] of CPU time that it has used, it
//! yields once, so that every other ready task runs first. And if its queries are expensive, it
//! sleeps until it is within its [`Share`] of the time, because UDP workers may need the same core.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard};

use crate::limits::share::Share;

/// A turn ends once it has taken this long.
pub(crate) const TIME_SLICE: Duration = Duration::from_micros(250);
/// A query that takes longer is expensive. An ordinary one takes far less, with the writing of its reply.
pub(crate) const COSTLY: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct Turns {
    queues: parking_lot::Mutex<HashMap<IpAddr, Arc<TurnQueue>>>,
}

/// One client's connections, waiting for its turn. The turn is the lock, which tokio grants in order.
pub(crate) struct TurnQueue(Mutex<Usage>);

/// The CPU time that one client has used.
struct Usage {
    /// The time of all its queries. Each yield takes one [`TIME_SLICE`] off it.
    since_yield: Duration,
    /// The time of its expensive queries alone.
    share: Share,
}

pub(crate) struct Turn<'a>(MutexGuard<'a, Usage>);

impl Turns {
    pub(crate) fn queue(&self, client: IpAddr) -> Arc<TurnQueue> {
        let mut queues = self.queues.lock();
        if let Some(queue) = queues.get(&client) {
            return Arc::clone(queue);
        }
        let now = Instant::now();
        // Before the map grows, clients with no connection are forgotten. One that has used some of
        // its share is kept, or it could reset that by connecting again.
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| Arc::strong_count(queue) > 1 || queue.has_used_share(now));
        }
        let queue = Arc::new(TurnQueue(Mutex::new(Usage {
            since_yield: Duration::ZERO,
            share: Share::unused(now),
        })));
        queues.insert(client, Arc::clone(&queue));
        queue
    }
}

impl TurnQueue {
    fn has_used_share(&self, now: Instant) -> bool {
        let usage = self.0.try_lock();
        usage.is_ok_and(|usage| usage.share > Share::unused(now))
    }

    pub(crate) async fn turn(&self) -> Turn<'_> {
        let mut usage = self.0.lock().await;
        if let Some(wait) = usage.share.wait(Instant::now()) {
            tokio::time::sleep(wait).await;
        }
        while usage.since_yield >= TIME_SLICE {
            tokio::task::yield_now().await;
            usage.since_yield -= TIME_SLICE;
        }
        Turn(usage)
    }
}

impl Turn<'_> {
    /// `worked` is the CPU time that the turn's `queries` took together.
    pub(crate) fn end(mut self, worked: Duration, queries: u32) {
        self.0.since_yield += worked;
        if worked > COSTLY * queries {
            self.0.share.charge(worked, Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::share::BURST;

    /// The work that each client has had by the time that 4,000 time slices are done. A client is its
    /// number of connections, and the time slices that one of its turns takes.
    async fn shares(clients: [(usize, u32); 2]) -> [u32; 2] {
        let turns = Turns::default();
        let done = Arc::new(parking_lot::Mutex::new([0; 2]));
        let mut connections = tokio::task::JoinSet::new();
        for (client, (count, cost)) in (0..).zip(clients) {
            for _ in 0..count {
                let queue = turns.queue([10, 0, 0, client].into());
                let done = Arc::clone(&done);
                connections.spawn(async move {
                    while done.lock().iter().sum::<u32>() < 4000 {
                        queue.turn().await.end(TIME_SLICE * cost, 100);
                        done.lock()[usize::from(client)] += cost;
                    }
                });
            }
        }
        connections.join_next().await;
        *done.lock()
    }

    #[tokio::test]
    async fn neither_more_connections_nor_longer_turns_win_more_work() {
        for greedy in [(512, 1), (1, 20), (512, 20)] {
            let [greedy, modest] = shares([greedy, (1, 1)]).await;
            assert!(modest >= 1800, "{greedy} against {modest}");
        }
    }

    #[tokio::test]
    async fn only_costly_queries_use_up_a_share() {
        let queue = Turns::default().queue([10, 0, 0, 1].into());
        let start = Instant::now();
        for (queries, must_wait) in [(1000, false), (10, true)] {
            queue.turn().await.end(BURST * 2, queries);
            let wait = queue.0.lock().await.share.wait(start);
            assert!(must_wait == wait.is_some_and(|wait| wait >= BURST * 8));
        }
    }

    #[tokio::test]
    async fn a_used_share_outlasts_the_clients_connections() {
        let turns = Turns::default();
        let client = [10, 0, 0, 1].into();
        turns.queue(client).turn().await.end(BURST * 1000, 1);
        for other in 0..100_u32 {
            turns.queue(other.to_be_bytes().into());
        }
        let share = turns.queue(client).0.lock().await.share;
        assert!(share.wait(Instant::now()).is_some());
    }

    #[test]
    fn clients_that_have_gone_are_forgotten() {
        let turns = Turns::default();
        for client in 0..10_000_u32 {
            turns.queue(client.to_be_bytes().into());
        }
        assert!(turns.queues.lock().len() < 16);
    }
}
