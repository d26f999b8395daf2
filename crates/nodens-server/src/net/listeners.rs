//! Starting and stopping the listeners.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use nodens_wire::Transport;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::net::accept::SETTLE;
use crate::net::tcp;
use crate::net::udp::{self, Worker};
use crate::net::watchdog::Watchdog;
use crate::{Acceptor, Server};

/// No client waits longer than this for a reply.
const DRAIN: Duration = Duration::from_secs(5);

pub struct Listeners {
    server: Arc<Server>,
    workers: Vec<Worker>,
    acceptors: JoinSet<()>,
    stop: CancellationToken,
    watchdog: Watchdog,
}

impl Listeners {
    /// From here on, the process exits if a worker or the runtime hangs.
    pub fn new(server: Arc<Server>) -> io::Result<Self> {
        let watchdog = Watchdog::start(server.runtime.clone())?;
        Ok(Self {
            server,
            workers: Vec::new(),
            acceptors: JoinSet::new(),
            stop: CancellationToken::new(),
            watchdog,
        })
    }

    /// Serves UDP and TCP at `address`, and returns it with the port that 0 stood for.
    pub fn bind(&mut self, address: SocketAddr, workers: NonZeroUsize) -> io::Result<SocketAddr> {
        let acceptor = Acceptor::bind(address, self.stop.clone())?;
        let address = acceptor.address()?;
        for _ in 0..workers.get() {
            self.workers.push(Worker::spawn(
                &self.server,
                udp::bind(address)?,
                &self.watchdog,
            )?);
        }
        let stats = self.server.stats.add(address, Transport::Tcp);
        self.acceptors.spawn(tcp::listen(
            Arc::clone(&self.server),
            acceptor,
            stats,
            self.stop.clone(),
        ));
        Ok(address)
    }

    /// Stops taking queries, and answers those already taken.
    pub async fn drain(self) {
        let Self {
            server,
            workers,
            acceptors,
            stop,
            watchdog,
        } = self;
        watchdog.forget();
        stop.cancel();
        for error in workers.iter().filter_map(|worker| worker.leave().err()) {
            tracing::warn!(%error, "queries that arrive while the agent stops may be lost");
        }
        sleep(SETTLE).await;
        workers.iter().for_each(Worker::finish);
        let drained = async {
            acceptors.join_all().await;
            while !(workers.iter().all(Worker::is_finished)
                && server.in_flight.is_idle()
                && server.connections.is_idle())
            {
                sleep(SETTLE).await;
            }
        };
        if timeout(DRAIN, drained).await.is_err() {
            tracing::warn!("stopping with connections or queries still open");
        }
    }
}
