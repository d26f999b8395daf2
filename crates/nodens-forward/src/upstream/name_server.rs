//! One server, shared by every route that names it. This does what its `Health` decides.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::exchange;
use super::health::Health;
use super::pacer::Pacer;
use super::stream::ConnectionPool;
use crate::error::ExchangeError;
use crate::metrics::UpstreamMetrics;
use crate::now;
use crate::sockets::SocketPool;
use nodens_config::{Protocol, Target};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A server that flaps is logged no more often.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// What all servers share.
#[derive(Default)]
pub(crate) struct Shared {
    pub sockets: Arc<SocketPool>,
    /// Each open connection holds a clone.
    pub connections: Arc<()>,
    /// How many times any server has replied again after being silent or down.
    pub recoveries: AtomicU64,
}

pub(crate) struct NameServer {
    pub target: Target,
    pub metrics: UpstreamMetrics,
    pub(super) shared: Arc<Shared>,
    pub(super) connections: ConnectionPool,
    pub(super) pacer: Pacer,
    health: Mutex<Health>,
    log: Mutex<Logged>,
}

#[derive(Default)]
struct Logged {
    went_down: Option<Instant>,
    is_down: bool,
}

impl NameServer {
    pub(crate) fn new(target: Target, shared: Arc<Shared>) -> Arc<Self> {
        // A probe may have to leave a dead connection and open another, where the last one did not.
        let probe_margin = match target.protocol {
            Protocol::Udp => 2,
            Protocol::Tcp | Protocol::Tls(_) => 5,
        };
        Arc::new(Self {
            target,
            metrics: UpstreamMetrics::default(),
            shared,
            connections: ConnectionPool::default(),
            pacer: Pacer::new(),
            health: Mutex::new(Health::new(probe_margin, now())),
            log: Mutex::default(),
        })
    }

    pub(crate) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock()
    }

    pub(crate) fn is_down(&self) -> bool {
        self.health().fault(now()).is_some()
    }

    pub(crate) fn set_max_rate(&self, max: Option<u32>) {
        self.pacer.rate.lock().max = max;
    }

    /// The packets a second that it may be sent now, if there is a limit.
    pub(crate) fn rate_limit(&self) -> Option<f64> {
        self.pacer.rate.lock().limit(now())
    }

    pub(crate) fn has_queue(&self) -> bool {
        self.pacer.rate.lock().has_queue(now())
    }

    /// Probes the server, unless it has replied to something that was sent since `sent`.
    pub(crate) fn doubt(self: &Arc<Self>, sent: Instant) {
        let now = now();
        if self.health().doubt(sent, now) {
            tokio::spawn(probe_until_heard(Arc::downgrade(self), now));
        }
    }

    /// Learns from a reply to something that was sent at `sent`.
    pub(super) fn hear(&self, sent: Instant) {
        let now = now();
        if !self.health().hear(sent, now) {
            return;
        }
        self.shared.recoveries.fetch_add(1, Relaxed);
        self.pacer.rate.lock().learn(None, now);
        if std::mem::take(&mut self.log.lock().is_down) {
            tracing::info!(upstream = %self.target, "the upstream answers again");
        }
    }

    pub(super) async fn probe(self: Arc<Self>) {
        let sent = now();
        let outcome = timeout(PROBE_TIMEOUT, exchange::probe(&self)).await;
        match outcome {
            Ok(Ok(())) => {
                self.hear(sent);
                return self.health().time_probe(now() - sent);
            }
            Ok(Err(ExchangeError::Unreachable(cause))) => {
                self.health().probe_failed(sent, Some(cause));
            }
            Ok(Err(ExchangeError::NoSocket(_))) => self.health().probe_failed(sent, None),
            // Silence is judged by the clock.
            Ok(Err(_)) | Err(_) => {}
        }
        self.metrics.failures.inc();
        self.log_if_down();
    }

    fn log_if_down(&self) {
        let now = now();
        let mut logged = self.log.lock();
        if !logged.is_down
            && logged.went_down.is_none_or(|at| at + LOG_INTERVAL <= now)
            && let Some(cause) = self.health().fault(now)
        {
            logged.went_down = Some(now);
            logged.is_down = true;
            tracing::warn!(upstream = %self.target, %cause, "the upstream is down");
        }
    }
}

/// A server that no route names any more is not kept alive by its probes.
async fn probe_until_heard(server: Weak<NameServer>, since: Instant) {
    while let Some(server) = server.upgrade()
        && let Some(pause) = { server.health().probe_pause(since, now()) }
    {
        server.log_if_down();
        tokio::spawn(server.probe());
        sleep(pause).await;
    }
}
