//! One server, shared by every route that names it. This does what its `Health` decides.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nodens_wire::{Answer, Question};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{sleep_until, timeout};

use super::client::{Client, QueryOptions};
use super::health::{Change, Event, Health};
use crate::error::{ExchangeError, Failure};
use crate::metrics::UpstreamMetrics;
use crate::now;
use nodens_config::{Protocol, Target};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A server that flaps is logged no more often.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct NameServer {
    pub target: Target,
    pub metrics: UpstreamMetrics,
    client: Box<dyn Client>,
    health: Mutex<Health>,
    log: Mutex<Logged>,
    /// How many times any server has replied again after being silent or down.
    recoveries: Arc<AtomicU64>,
}

#[derive(Default)]
struct Logged {
    went_down: Option<Instant>,
    is_down: bool,
}

impl NameServer {
    pub(crate) fn new(
        target: Target,
        client: Box<dyn Client>,
        metrics: UpstreamMetrics,
        recoveries: Arc<AtomicU64>,
    ) -> Arc<Self> {
        // A probe may have to open a connection first, where the last one did not.
        let probe_margin = match target.protocol {
            Protocol::Udp => 2,
            Protocol::Tcp | Protocol::Tls(_) => 4,
        };
        Arc::new(Self {
            target,
            metrics,
            client,
            health: Mutex::new(Health::new(probe_margin, now())),
            log: Mutex::default(),
            recoveries,
        })
    }

    pub(crate) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock()
    }

    /// Schedules the server's first probe for `at`. Returns false if it already has had one, or one is planned.
    pub(crate) fn start(self: &Arc<Self>, at: Instant) -> bool {
        let is_new = self.health().is_new();
        if is_new {
            self.tell(Event::Start(at));
        }
        is_new
    }

    /// Asks, and learns from the outcome. It has no time limit of its own.
    pub(super) async fn ask(
        self: &Arc<Self>,
        question: &Question,
        options: QueryOptions,
    ) -> Result<Answer, Failure> {
        let sent = now();
        match self.client.ask(question, options).await {
            Ok(answer) => {
                self.metrics.replied(answer.rcode, now() - sent);
                self.tell(Event::Replied { sent });
                Failure::check(answer)
            }
            Err(error) => {
                self.metrics.failures.inc();
                self.tell(Event::Unanswered { sent });
                Err(error.into())
            }
        }
    }

    pub(super) fn tell(self: &Arc<Self>, event: Event) {
        let now = now();
        let actions = self.health().step(event, now);
        if actions.probe {
            tokio::spawn(Arc::clone(self).probe(now));
        }
        if let Some(at) = actions.tick_at {
            // A server that no route names any more is not kept alive by its timer.
            let server = Arc::downgrade(self);
            tokio::spawn(async move {
                sleep_until(at.into()).await;
                if let Some(server) = server.upgrade() {
                    server.tell(Event::Tick);
                }
            });
        }
        if let Some(change) = actions.change {
            if change != Change::WentDown {
                self.recoveries.fetch_add(1, Relaxed);
            }
            self.log(change, now);
        }
    }

    async fn probe(self: Arc<Self>, sent: Instant) {
        let outcome = timeout(PROBE_TIMEOUT, self.client.probe()).await;
        if !matches!(outcome, Ok(Ok(()))) {
            self.metrics.failures.inc();
        }
        match outcome {
            Ok(Ok(())) => self.tell(Event::ProbeAnswered { sent }),
            Ok(Err(ExchangeError::NoSocket(_))) => self.tell(Event::ProbeNotSent),
            Ok(Err(error)) => self.tell(Event::ProbeFailed {
                sent,
                cause: error.to_string(),
            }),
            // Silence has been judged by the clock already.
            Err(_) => {}
        }
    }

    fn log(&self, change: Change, now: Instant) {
        let mut logged = self.log.lock();
        let may_log = logged.went_down.is_none_or(|at| at + LOG_INTERVAL <= now);
        match change {
            Change::WentDown if may_log => {
                logged.went_down = Some(now);
                logged.is_down = true;
                let cause = self.health().fault().unwrap_or_default().to_owned();
                tracing::warn!(upstream = %self.target, %cause, "the upstream is down");
            }
            Change::CameBack if logged.is_down => {
                logged.is_down = false;
                tracing::info!(upstream = %self.target, "the upstream answers again");
            }
            _ => {}
        }
    }
}
