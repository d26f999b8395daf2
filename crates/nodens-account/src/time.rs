//! The time that the agent works for a client. It holds a client back only while others wait.
//!
//! The main thread has a queue of tasks, so a client that has used much of it lets the others go
//! first. A UDP worker has one queue of datagrams in the kernel, so while it is behind it can only
//! turn such a client away.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Account, now};

/// For this much work on the main thread, a client lets every other ready task run once.
pub const TIME_SLICE: Duration = Duration::from_micros(250);
/// The work that it may have before that begins.
const MAIN_ALLOWANCE: Duration = Duration::from_millis(1);
/// While a worker is behind, a client may use one part in this many of its time.
const WORKER_SHARE: u32 = 8;
/// What it may use at once, so that a backlog after a stall is answered in full.
const WORKER_ALLOWANCE: Duration = Duration::from_millis(25);

pub(crate) struct Used {
    /// The client's tasks wait here in order, so more connections or queries win it nothing.
    queue: tokio::sync::Mutex<()>,
    main: Debt,
    worker: Debt,
}

/// Time that is owed to other clients, kept as the moment at which it will be paid.
struct Debt(Mutex<Instant>);

impl Debt {
    fn add(&self, time: Duration, now: Instant) {
        let mut paid_at = self.0.lock();
        *paid_at = now.max(*paid_at) + time;
    }

    fn left(&self, now: Instant) -> Duration {
        self.0.lock().saturating_duration_since(now)
    }
}

impl Used {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            queue: tokio::sync::Mutex::default(),
            main: Debt(Mutex::new(now)),
            worker: Debt(Mutex::new(now)),
        }
    }

    pub(crate) fn is_owed(&self, now: Instant) -> bool {
        !(self.main.left(now) + self.worker.left(now)).is_zero()
    }
}

impl Account {
    /// Returns when the main thread may work for this client. With no other task ready, that is at once.
    pub async fn turn(&self) {
        let _first = self.time.queue.lock().await;
        while self.time.main.left(now()) > MAIN_ALLOWANCE {
            tokio::task::yield_now().await;
            *self.time.main.0.lock() -= TIME_SLICE;
        }
    }

    /// Runs `work` on the main thread, and charges the client for the time that it computes.
    pub async fn measure<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        poll_fn(|context| {
            let started = now();
            let outcome = work.as_mut().poll(context);
            self.charge_main_time(now() - started, started);
            outcome
        })
        .await
    }

    fn charge_main_time(&self, worked: Duration, started: Instant) {
        // The client's own time has passed too, which leaves as much again for the others.
        self.time.main.add(2 * worked, started);
    }

    /// Charges the CPU time that a worker has spent on the client while it was behind.
    pub fn charge_worker_time(&self, worked: Duration, now: Instant) {
        self.time.worker.add(WORKER_SHARE * worked, now);
    }

    pub fn is_over_worker_share(&self, now: Instant) -> bool {
        self.time.worker.left(now) > WORKER_SHARE * WORKER_ALLOWANCE
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::tests::{accounts, client};

    /// The work that each client has had by the time that 4,000 time slices are done. A client is its
    /// number of tasks, and the time slices that one of its turns takes.
    async fn shares(clients: [(usize, u32); 2]) -> [u32; 2] {
        let accounts = accounts(1, 1);
        let done = Arc::new(Mutex::new([0; 2]));
        let mut tasks = tokio::task::JoinSet::new();
        for (number, (count, cost)) in (0..).zip(clients) {
            for _ in 0..count {
                let account = client(&accounts, number);
                let done = Arc::clone(&done);
                tasks.spawn(async move {
                    while done.lock().iter().sum::<u32>() < 4000 {
                        account.turn().await;
                        account.charge_main_time(TIME_SLICE * cost, now());
                        done.lock()[usize::from(number)] += cost;
                    }
                });
            }
        }
        tasks.join_next().await;
        *done.lock()
    }

    #[tokio::test(start_paused = true)]
    async fn neither_more_tasks_nor_longer_turns_win_more_work() {
        for greedy in [(512, 1), (1, 20), (512, 20)] {
            let [greedy, modest] = shares([greedy, (1, 1)]).await;
            assert!(modest >= 1800, "{greedy} against {modest}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_is_alone_never_waits() {
        let account = client(&accounts(1, 1), 1);
        let start = now();
        account.charge_main_time(Duration::from_secs(1), start);
        account.turn().await;
        assert_eq!(now(), start);
    }

    #[test]
    fn a_worker_that_stays_behind_gives_a_client_its_allowance_and_then_an_eighth() {
        let account = client(&accounts(1, 1), 1);
        let start = now();
        let ms = Duration::from_millis(1);
        let served = (0..1000).map(|n| start + ms * n).filter(|&now| {
            let is_served = !account.is_over_worker_share(now);
            if is_served {
                account.charge_worker_time(ms, now);
            }
            is_served
        });
        assert_eq!(served.count(), 25 + 125);
    }
}
