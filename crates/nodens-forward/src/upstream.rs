//! One upstream of one route.

mod health;
pub(crate) mod hedge;
pub(crate) mod loop_check;
mod stream;
pub(crate) mod tls;
mod udp;

use std::net::SocketAddr;
use std::time::Instant;

use nodens_wire::{Answer, Edns, Name, Question, Rcode, Reason};
use parking_lot::{Mutex, MutexGuard};

use crate::error::ExchangeError;
use crate::metrics::{Metrics, UpstreamMetrics};
use crate::upstream::health::Health;
use crate::upstream::loop_check::LoopCheck;
use crate::upstream::stream::ConnectionPool;
use crate::{Protocol, RouteSpec, Target};

pub(crate) struct Upstream {
    pub target: Target,
    pub zone: Name,
    pub loops: LoopCheck,
    pub pool: ConnectionPool,
    pub sockets: udp::SocketPool,
    pub metrics: UpstreamMetrics,
    health: Mutex<Health>,
}

impl Upstream {
    pub(crate) fn new(
        target: &Target,
        route: &RouteSpec,
        own: &[SocketAddr],
        metrics: &Metrics,
    ) -> Self {
        let upstream = Self {
            target: target.clone(),
            zone: route.zone.clone(),
            loops: LoopCheck::new(target.address, &route.zone, own),
            pool: ConnectionPool::new(target.clone(), route.max_connection_age),
            sockets: udp::SocketPool::default(),
            metrics: metrics.upstream(target.address),
            health: Mutex::default(),
        };
        if upstream.loops.is_looping() {
            upstream.report_loop();
        }
        upstream
    }

    pub(crate) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock()
    }

    /// Asks, and learns from the outcome.
    pub(crate) async fn ask(
        &self,
        question: &Question,
        deadline: Instant,
    ) -> Result<Answer, Reason> {
        let sent = Instant::now();
        let outcome = tokio::time::timeout_at(deadline.into(), self.exchange(question)).await;
        match outcome.unwrap_or(Err(ExchangeError::Timeout)) {
            Ok(answer) => {
                let now = Instant::now();
                self.metrics.replied(answer.rcode, now - sent);
                if self.health().replied(sent, now) {
                    tracing::info!(upstream = %self.target, zone = %self.zone, "the upstream answers again");
                }
                Ok(answer)
            }
            Err(failure) => {
                self.metrics.failures.inc();
                if self.health().failed(sent, &failure) {
                    tracing::warn!(upstream = %self.target, zone = %self.zone, cause = %failure, "the upstream is down");
                }
                Err(failure.reason())
            }
        }
    }

    pub(crate) async fn exchange(&self, question: &Question) -> Result<Answer, ExchangeError> {
        let mut edns = Edns::On;
        loop {
            let answer = match self.target.protocol {
                Protocol::Udp => udp::exchange(self, question, edns).await?,
                Protocol::Tcp | Protocol::Tls(_) => self.pool.exchange(question, edns).await?,
            };
            // RFC 6891, 7: that is how a server from before EDNS says so.
            if answer.rcode != Rcode::FORMERR || edns == Edns::Off {
                return Ok(answer);
            }
            edns = Edns::Off;
        }
    }
}
