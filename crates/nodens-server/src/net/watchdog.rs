//! Ends an agent that hangs. It would keep its sockets, and the node could not fail open.
//!
//! The watchdog looks at each worker's own queue rather than sending a query, which `SO_REUSEPORT`
//! could hand to another worker or another agent.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::mmsg;
use crate::telemetry::stats::Count;

/// `EX_SOFTWARE`.
pub const HUNG_EXIT_STATUS: i32 = 70;

const INTERVAL: Duration = Duration::from_secs(1);
/// Checks, not seconds: a process that was frozen as a whole has not hung.
const WORKER_CHECKS: u32 = 3;
/// The runtime also applies settings.
const RUNTIME_CHECKS: u32 = 10;

struct Watched {
    socket: Arc<UdpSocket>,
    batches: Arc<Count>,
    seen: u64,
    stalled: u32,
}

#[derive(Clone, Default)]
pub(crate) struct Watchdog {
    workers: Arc<Mutex<Vec<Watched>>>,
}

impl Watchdog {
    pub(crate) fn start(runtime: Handle) -> io::Result<Self> {
        let watchdog = Self::default();
        let watching = watchdog.clone();
        std::thread::Builder::new()
            .name("watchdog".to_owned())
            .spawn(move || watching.run(&runtime))?;
        Ok(watchdog)
    }

    pub(crate) fn watch(&self, socket: &Arc<UdpSocket>, batches: &Arc<Count>) {
        self.workers.lock().push(Watched {
            socket: Arc::clone(socket),
            batches: Arc::clone(batches),
            seen: 0,
            stalled: 0,
        });
    }

    /// For workers that are about to end.
    pub(crate) fn forget(&self, address: SocketAddr) {
        let mut workers = self.workers.lock();
        workers.retain(|worker| worker.socket.local_addr().ok() != Some(address));
    }

    fn run(&self, runtime: &Handle) {
        let answered = Arc::new(AtomicBool::new(true));
        let mut unanswered = 0;
        let mut parks = 0;
        loop {
            sleep(INTERVAL);
            for worker in self.workers.lock().iter_mut() {
                let idle = std::mem::replace(&mut worker.seen, worker.batches.get()) == worker.seen;
                let waiting = mmsg::buffers(&worker.socket).is_ok_and(|held| held.received > 0);
                worker.stalled = if idle && waiting {
                    worker.stalled + 1
                } else {
                    0
                };
                if worker.stalled == WORKER_CHECKS {
                    give_up("a UDP worker");
                }
            }
            // A runtime that sleeps and wakes is alive. One that does not may only be busy, so it is asked.
            let has_parked =
                std::mem::replace(&mut parks, runtime.metrics().worker_park_unpark_count(0))
                    != parks;
            unanswered = if answered.swap(false, Relaxed) || has_parked {
                0
            } else {
                unanswered + 1
            };
            match unanswered {
                1 => {
                    let answered = Arc::clone(&answered);
                    runtime.spawn(async move { answered.store(true, Relaxed) });
                }
                RUNTIME_CHECKS => give_up("the thread for TCP and upstreams"),
                _ => {}
            }
        }
    }
}

fn give_up(what: &'static str) -> ! {
    // Logging may be the very thing that hangs. The pause lets the line get out.
    std::thread::spawn(move || {
        tracing::error!("{what} hangs; exiting");
    });
    sleep(Duration::from_millis(100));
    std::process::exit(HUNG_EXIT_STATUS)
}
