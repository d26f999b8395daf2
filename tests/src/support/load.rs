//! A steady stream of one question, with no retries.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::{Duration, Instant};

use hickory_proto::op::Message;

use super::{Client, eventually, query, summary};

/// Each keeps its source port, which is the hard case for conntrack.
const SOCKETS: usize = 20;

pub(crate) struct Load {
    stop: Arc<AtomicBool>,
    sent: Arc<AtomicUsize>,
    thread: JoinHandle<Vec<usize>>,
}

impl Load {
    /// 1,000 queries a second, from the caller's network namespace. An answer is right if its
    /// [`summary`] is `want`.
    pub(crate) fn start(client: Client, question: &str, want: &str) -> Self {
        Self::accepting(client, question, &[want])
    }

    /// Like [`Self::start`], where any one of several answers is right.
    pub(crate) fn accepting(client: Client, question: &str, right: &[&str]) -> Self {
        Self::paced(client, question, right, Duration::from_millis(1))
    }

    pub(crate) fn paced(
        client: Client,
        question: &str,
        right: &[&str],
        interval: Duration,
    ) -> Self {
        let sockets: Vec<_> = (0..SOCKETS).map(|_| client.socket()).collect();
        let stop = Arc::new(AtomicBool::new(false));
        let sent = Arc::new(AtomicUsize::new(0));
        let mut packet = query(question).to_vec().unwrap();
        let right: Vec<_> = right.iter().map(ToString::to_string).collect();
        let stopped = Arc::clone(&stop);
        let count = Arc::clone(&sent);
        let thread = spawn(move || {
            let mut due = Instant::now();
            let mut waiting = HashSet::new();
            let mut buffer = [0; 1232];
            let mut collect = |at: usize, waiting: &mut HashSet<(usize, u16)>| {
                sockets[at].set_nonblocking(true).unwrap();
                while let Ok(len) = sockets[at].recv(&mut buffer) {
                    let reply = Message::from_vec(&buffer[..len]).unwrap();
                    // An agent that has fallen behind, as a debug build on a busy machine can, sends
                    // its client to TCP with an empty reply. That query is not lost.
                    if reply.truncation || right.contains(&summary(&reply)) {
                        waiting.remove(&(at, reply.metadata.id));
                    }
                }
            };
            while !stopped.load(Relaxed) {
                let n = count.fetch_add(1, Relaxed);
                let at = n % SOCKETS;
                let id = u16::try_from(n / SOCKETS).unwrap();
                sleep(due.saturating_duration_since(Instant::now()));
                // After a wait for the CPU, catching up would overflow the server's socket.
                due = (due + interval).max(Instant::now());
                collect(at, &mut waiting);
                packet[..2].copy_from_slice(&id.to_be_bytes());
                waiting.insert((at, id));
                // A refusal of an earlier query shows here, and this one then counts as lost too.
                let _ = sockets[at].send(&packet);
            }
            super::within(Duration::from_secs(2), || {
                (0..SOCKETS).for_each(|at| collect(at, &mut waiting));
                waiting.is_empty()
            });
            let number = |(at, id)| usize::from(id) * SOCKETS + at;
            waiting.into_iter().map(number).collect()
        });
        let load = Self { stop, sent, thread };
        load.run_for(100);
        load
    }

    /// Waits until that many more have been sent.
    pub(crate) fn run_for(&self, queries: usize) {
        let goal = self.sent.load(Relaxed) + queries;
        eventually("the load has run", || self.sent.load(Relaxed) >= goal);
    }

    /// The number of the next query.
    pub(crate) fn position(&self) -> usize {
        self.sent.load(Relaxed)
    }

    /// How many got a wrong answer, or no reply.
    pub(crate) fn lost(self) -> usize {
        self.lost_queries().len()
    }

    /// The number of each.
    pub(crate) fn lost_queries(self) -> Vec<usize> {
        self.run_for(100);
        self.stop.store(true, Relaxed);
        let lost = self.thread.join().unwrap();
        println!("lost {} of {}", lost.len(), self.sent.load(Relaxed));
        lost
    }
}
