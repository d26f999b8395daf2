//! The TCP or TLS connections to one upstream.
//!
//! Queries are pipelined on a few connections (RFC 7766). But some servers, CoreDNS among them,
//! answer a connection's queries in order, and some close it after one reply. A query that is held
//! up so is sent again on a connection of its own, and for a while every query gets one.

mod connection;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(super) use self::connection::Open;
use self::connection::{Connection, Sent};
use crate::error::ExchangeError;
use crate::now;
use nodens_config::Target;

/// So many are opened before queries are pipelined.
const PIPELINED_CONNECTIONS: usize = 4;
/// For how long a server that has held up a query is sent one at a time on a connection.
const ONE_AT_A_TIME_FOR: Duration = Duration::from_mins(1);

pub(super) struct ConnectionPool {
    target: Target,
    open: Open,
    connections: Arc<Mutex<Vec<Arc<Connection>>>>,
    one_at_a_time_until: Mutex<Option<Instant>>,
}

/// Which connections a query may go on, beside a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reuse {
    Any,
    Idle,
    None,
}

/// The least busy connection, by its place in `loads`, or `None` for a new one. Of equals it is the
/// first, so that the others fall idle and close.
fn choose(loads: impl ExactSizeIterator<Item = usize>, reuse: Reuse) -> Option<usize> {
    let may_pipeline = reuse == Reuse::Any && loads.len() >= PIPELINED_CONNECTIONS;
    let (at, load) = loads.enumerate().min_by_key(|&(_, load)| load)?;
    (may_pipeline || load == 0 && reuse != Reuse::None).then_some(at)
}

impl ConnectionPool {
    pub(super) fn new(target: Target, open: Open) -> Self {
        Self {
            target,
            open,
            connections: Arc::default(),
            one_at_a_time_until: Mutex::default(),
        }
    }

    /// The reply to `packet`. Both have the id 0; the connection uses one of its own.
    pub(super) async fn exchange(
        &self,
        packet: &[u8],
        max_age: Duration,
        sends_left: &mut u8,
    ) -> Result<Vec<u8>, ExchangeError> {
        let mut reuse = if self.is_one_at_a_time() {
            Reuse::Idle
        } else {
            Reuse::Any
        };
        loop {
            *sends_left = sends_left.saturating_sub(1);
            let mut sent = self.send(packet, max_age, reuse);
            let is_held_up = sent.until_held_up();
            let may_send_again = *sends_left > 0;
            let outcome = tokio::select! {
                biased;
                outcome = sent.reply() => outcome,
                () = is_held_up, if may_send_again => {
                    *sends_left -= 1;
                    self.overtake(&mut sent, packet, max_age).await
                }
            };
            // Servers close connections that are idle or have had their share of queries.
            if outcome.is_ok() || !sent.may_fare_better_elsewhere() || *sends_left == 0 {
                return outcome;
            }
            if sent.was_queued() && sent.replies_on_its_connection() <= 1 {
                self.stop_pipelining();
            }
            if self.is_one_at_a_time() || *sends_left == 1 {
                reuse = Reuse::None;
            }
        }
    }

    /// Races a query that is held up against a copy of it on a connection of its own.
    async fn overtake(
        &self,
        held_up: &mut Sent,
        packet: &[u8],
        max_age: Duration,
    ) -> Result<Vec<u8>, ExchangeError> {
        let mut copy = self.send(packet, max_age, Reuse::Idle);
        tokio::select! {
            biased;
            outcome = held_up.reply() => match outcome {
                Ok(reply) => Ok(reply),
                Err(_) => copy.reply().await,
            },
            outcome = copy.reply() => match outcome {
                Ok(reply) => {
                    self.stop_pipelining();
                    Ok(reply)
                }
                Err(_) => held_up.reply().await,
            },
        }
    }

    fn send(&self, packet: &[u8], max_age: Duration, reuse: Reuse) -> Sent {
        let mut connections = self.connections.lock();
        let now = now();
        connections.retain(|connection| connection.is_usable(max_age, now));
        let loads = connections.iter().map(|connection| connection.load());
        let at = choose(loads, reuse).unwrap_or_else(|| {
            let pool = Arc::downgrade(&self.connections);
            connections.push(Connection::open(self.target.clone(), &self.open, pool));
            connections.len() - 1
        });
        connections[at].send(packet)
    }

    fn is_one_at_a_time(&self) -> bool {
        self.one_at_a_time_until
            .lock()
            .is_some_and(|until| now() < until)
    }

    fn stop_pipelining(&self) {
        *self.one_at_a_time_until.lock() = Some(now() + ONE_AT_A_TIME_FOR);
    }
}
