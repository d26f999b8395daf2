//! Starting and stopping the listeners.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use nodens_wire::Transport;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::net::accept::{Acceptor, DELIVERY_TIME};
use crate::net::tcp;
use crate::net::udp::Worker;
use crate::net::watchdog::Watchdog;
use crate::server::Server;

/// No client waits longer than this for a reply.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Listeners {
    server: Arc<Server>,
    open: Vec<Listener>,
    watchdog: Watchdog,
    /// Shared by all the acceptors: see [`Acceptor::sharing_position`].
    is_second: CancellationToken,
}

/// UDP and TCP at one address.
struct Listener {
    address: SocketAddr,
    workers: Vec<Worker>,
    acceptor: JoinHandle<()>,
    stop: CancellationToken,
}

impl Listener {
    fn is_finished(&self) -> bool {
        self.acceptor.is_finished() && self.workers.iter().all(Worker::is_finished)
    }
}

impl Listeners {
    /// From here on, the process exits if a worker or the runtime hangs.
    pub fn new(server: Arc<Server>) -> io::Result<Self> {
        let watchdog = Watchdog::start(server.runtime.clone())?;
        Ok(Self {
            server,
            open: Vec::new(),
            watchdog,
            is_second: CancellationToken::new(),
        })
    }

    /// Serves on a socket from `bind_tcp`, and on those from `bind_udp` at the same address, which it returns.
    pub fn serve(&mut self, tcp: OwnedFd, udp: Vec<OwnedFd>) -> io::Result<SocketAddr> {
        let stop = CancellationToken::new();
        let acceptor = Acceptor::new(tcp, stop.clone())?;
        let acceptor = acceptor.sharing_position(self.is_second.clone());
        let address = acceptor.address()?;
        let workers = udp
            .into_iter()
            .map(|socket| Worker::spawn(&self.server, socket.into(), &self.watchdog))
            .collect::<io::Result<_>>()?;
        let stats = self.server.stats.add(address, Transport::Tcp);
        let server = Arc::clone(&self.server);
        self.open.push(Listener {
            address,
            workers,
            acceptor: tokio::spawn(tcp::listen(server, acceptor, stats, stop.clone())),
            stop,
        });
        Ok(address)
    }

    /// Stops taking queries at an address that [`Self::serve`] returned. Those already taken are
    /// answered in the background.
    pub async fn close(&mut self, address: SocketAddr) {
        let closing: Vec<_> = self
            .open
            .extract_if(.., |listener| listener.address == address)
            .collect();
        self.stop(&closing).await;
    }

    async fn stop(&self, listeners: &[Listener]) {
        for listener in listeners {
            self.watchdog.forget(listener.address);
            listener.stop.cancel();
        }
        let workers = || listeners.iter().flat_map(|listener| &listener.workers);
        for error in workers().filter_map(|worker| worker.leave().err()) {
            tracing::warn!(%error, "queries that arrive while a listener closes may be lost");
        }
        sleep(DELIVERY_TIME).await;
        workers().for_each(Worker::finish);
    }

    /// Stops taking queries, and answers those already taken.
    pub async fn drain(self) {
        self.stop(&self.open).await;
        let drained = async {
            while !(self.open.iter().all(Listener::is_finished)
                && self.server.in_flight.get() == 0
                && !self.server.accounts.has_connections())
            {
                sleep(DELIVERY_TIME).await;
            }
        };
        if timeout(DRAIN_TIMEOUT, drained).await.is_err() {
            tracing::warn!("stopping with connections or queries still open");
        }
    }
}
