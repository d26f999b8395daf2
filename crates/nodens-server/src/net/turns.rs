//! Clients' TCP connections take turns on the thread that also carries misses and probes.
//!
//! All the connections of one address queue for one turn, so opening more gains nothing. For each
//! quantum of work that a client has had, it sits out one round of the runtime's other tasks.
//! Costly queries are also held to a share of the time, since UDP workers may need the same core.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard};

use crate::net::share::Share;

pub(crate) const QUANTUM: Duration = Duration::from_micros(250);
/// An ordinary query takes far less, with the writing of its reply.
pub(crate) const COSTLY: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct Turns {
    queues: parking_lot::Mutex<HashMap<IpAddr, Arc<Queue>>>,
}

/// One client's connections, waiting for its turn.
pub(crate) struct Queue {
    debt: Mutex<Debt>,
}

struct Debt {
    /// The work for which no round has been sat out yet.
    work: Duration,
    share: Share,
}

pub(crate) struct Turn<'a> {
    debt: MutexGuard<'a, Debt>,
}

impl Turns {
    pub(crate) fn queue(&self, client: IpAddr) -> Arc<Queue> {
        let mut queues = self.queues.lock();
        if let Some(queue) = queues.get(&client) {
            return Arc::clone(queue);
        }
        let now = Instant::now();
        if queues.len() == queues.capacity() {
            // A client must not be rid of its debt by connecting again.
            queues.retain(|_, queue| Arc::strong_count(queue) > 1 || queue.is_in_debt(now));
        }
        let debt = Mutex::new(Debt {
            work: Duration::ZERO,
            share: Share::unused(now),
        });
        let queue = Arc::new(Queue { debt });
        queues.insert(client, Arc::clone(&queue));
        queue
    }
}

impl Queue {
    fn is_in_debt(&self, now: Instant) -> bool {
        let debt = self.debt.try_lock();
        debt.is_ok_and(|debt| debt.share > Share::unused(now))
    }

    pub(crate) async fn turn(&self) -> Turn<'_> {
        let mut debt = self.debt.lock().await;
        if let Some(wait) = debt.share.wait(Instant::now()) {
            tokio::time::sleep(wait).await;
        }
        while let Some(left) = debt.work.checked_sub(QUANTUM) {
            tokio::task::yield_now().await;
            debt.work = left;
        }
        Turn { debt }
    }
}

impl Turn<'_> {
    pub(crate) fn end(mut self, worked: Duration, queries: u32) {
        self.debt.work += worked;
        if worked > COSTLY * queries {
            self.debt.share.charge(worked, Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::share::BURST;

    /// The work that each client has had by the time that 4,000 quanta are done. A client is its
    /// number of connections, and the quanta that one of its turns takes.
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
                        queue.turn().await.end(QUANTUM * cost, 100);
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
            let wait = queue.debt.lock().await.share.wait(start);
            assert!(must_wait == wait.is_some_and(|wait| wait >= BURST * 8));
        }
    }

    #[tokio::test]
    async fn a_debt_outlasts_the_clients_connections() {
        let turns = Turns::default();
        let client = [10, 0, 0, 1].into();
        turns.queue(client).turn().await.end(BURST * 1000, 1);
        for other in 0..100_u32 {
            turns.queue(other.to_be_bytes().into());
        }
        let share = turns.queue(client).debt.lock().await.share;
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
