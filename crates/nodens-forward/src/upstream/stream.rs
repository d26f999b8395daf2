//! The TCP or TLS connections to one name server.
//!
//! Some servers take few connections and answer out of order, as unbound does (RFC 7766). Others
//! take many and answer each in order, as CoreDNS does. One rule suits both: queries share the
//! connections that there are, and one that waits in vain is sent again on a better one.

mod connection;

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep_until;

use self::connection::{Asker, Connection, Status};
use super::exchange::{MAX_SENDS, RESEND_AFTER};
use super::name_server::NameServer;
use crate::error::ExchangeError;
use crate::now;

/// To one server. One client can keep half of them busy.
pub(crate) const MAX_CONNECTIONS: usize = 128;
/// A query may be stuck behind others once it has waited so many times as long as a late one.
const BLOCKED_AFTER: u32 = 3;
/// For the rate limit: a query and the acknowledgement of its reply, and the handshakes and the close.
const QUERY_PACKETS: u32 = 2;
const CONNECTION_PACKETS: u32 = 8;

#[derive(Default)]
pub(super) struct ConnectionPool(Mutex<Vec<Arc<Connection>>>);

pub(super) struct StreamQuery<'a> {
    /// It has the id 0, and so will the reply. The connection uses one of its own.
    pub packet: &'a [u8],
    pub client: Option<IpAddr>,
    pub max_connection_age: Duration,
    pub is_probe: bool,
}

/// The kind of connection that a query needs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Any,
    /// One on which it waits for no other query.
    Unblocked,
    /// One that has been opened, or has brought a reply, since then.
    LiveSince(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    Use(usize),
    Open,
    /// Opens one in place of this one of the client's own, on which a name hangs.
    Replace(usize),
    /// Behind the queries on this one, though that is not what it needs.
    MakeDo(usize),
}

/// `None` if the client has used up its share of the connections.
fn choose(all: &[Status], client: Option<IpAddr>, need: Need) -> Option<Choice> {
    let busy = all.iter().filter(|status| status.load > 0);
    let own = busy.clone().filter(|status| status.client == client);
    // Hung names must not block every connection, so a client occupies no more than are still free.
    let may_occupy = own.count() < MAX_CONNECTIONS.saturating_sub(busy.count());
    let may_open = may_occupy && all.len() < MAX_CONNECTIONS;
    let is_usable = |(_, status): &(usize, &Status)| {
        let is_allowed =
            may_occupy || status.overtakes || status.load > 0 && status.client == client;
        let is_too_old = matches!(need, Need::LiveSince(since) if status.live_at < since);
        status.takes_queries && is_allowed && !is_too_old
    };
    // Of equals it is the latest to be heard, so that spare or dead ones fall idle and close.
    let best = (all.iter().enumerate().filter(is_usable)).min_by_key(|(_, status)| {
        let wait = (!status.overtakes, !status.has_replied, status.load);
        (wait, Reverse(status.live_at))
    });
    match best {
        Some((at, status)) if status.overtakes || status.load == 0 || need == Need::Any => {
            Some(Choice::Use(at))
        }
        _ if may_open => Some(Choice::Open),
        _ => {
            let is_hung = |status: &Status| {
                status.load > 0 && status.client == client && !status.takes_queries
            };
            let replace = all.iter().position(is_hung).map(Choice::Replace);
            let replace = replace.filter(|_| !matches!(need, Need::LiveSince(_)));
            replace.or(best.map(|(at, _)| Choice::MakeDo(at)))
        }
    }
}

impl StreamQuery<'_> {
    /// The first reply to any copy of the query.
    pub(super) async fn exchange(&self, server: &NameServer) -> Result<Vec<u8>, ExchangeError> {
        let (asker, mut outcomes) = mpsc::unbounded_channel();
        let mut need = Need::Any;
        let (mut sends, mut unanswered) = (0, 0);
        let mut latest = None;
        loop {
            if let Some(sent) = self.send(server, need, unanswered == 0, &asker) {
                (sends, unanswered) = (sends + 1, unanswered + 1);
                latest = Some(sent);
            } else if let Some(sent) = latest.as_mut().filter(|_| unanswered > 0) {
                (sent.time, sent.was_queued) = (now(), false);
            } else {
                return Err(ExchangeError::OverLimit);
            }
            let sent = latest.as_ref().expect("both branches above have one");
            need = loop {
                let outcome = tokio::select! {
                    biased;
                    Some(outcome) = outcomes.recv() => outcome,
                    need = self.until_in_doubt(server, sent), if sends < MAX_SENDS => break need,
                };
                let closed = match outcome {
                    Ok(reply) => return Ok(reply),
                    Err(closed) => closed,
                };
                // Servers close connections that are idle or have had their share of queries.
                sends -= usize::from(closed.had_replied);
                unanswered -= 1;
                match unanswered {
                    0 if closed.was_shared && sends < MAX_SENDS => break Need::Unblocked,
                    0 => return Err(closed.error),
                    _ => {}
                }
            };
            if !self.is_probe {
                server.pacer.room(self.client, Duration::MAX).await;
            }
        }
    }

    /// Unless it `must`, it sends nothing on a connection that is no better than what is needed.
    fn send(&self, server: &NameServer, need: Need, must: bool, asker: &Asker) -> Option<Sent> {
        let mut connections = server.connections.0.lock();
        let now = now();
        connections.retain(|connection| !connection.has_ended());
        let statuses: Vec<_> = (connections.iter())
            .map(|connection| connection.status(self.max_connection_age, now))
            .collect();
        let at = match choose(&statuses, self.client, need)? {
            Choice::MakeDo(_) if !must => return None,
            Choice::Use(at) | Choice::MakeDo(at) => at,
            choice @ (Choice::Open | Choice::Replace(_)) => {
                if let Choice::Replace(hung) = choice {
                    connections.swap_remove(hung).give_up();
                }
                server.pacer.sent(CONNECTION_PACKETS);
                let is_spare = statuses.iter().any(|status| status.takes_queries);
                connections.push(Connection::open(server, is_spare));
                connections.len() - 1
            }
        };
        server.pacer.sent(QUERY_PACKETS);
        Some(Sent {
            was_queued: connections[at].send(self.packet, self.client, asker.clone()),
            connection: Arc::clone(&connections[at]),
            time: now,
        })
    }

    /// Returns once the query may be stuck behind another, or its connection may be dead.
    async fn until_in_doubt(&self, server: &NameServer, sent: &Sent) -> Need {
        let late_after = server.health().late_after();
        let status = || sent.connection.status(Duration::MAX, now());
        // A probe must find a live connection before the server is taken for silent.
        let patience = if self.is_probe && status().live_at < sent.time {
            late_after
        } else {
            RESEND_AFTER
        };
        loop {
            let (status, now) = (status(), now());
            let may_be_blocked = sent.was_queued && !status.overtakes;
            let check_at = sent.time + BLOCKED_AFTER * late_after;
            // If the server answers nothing else either, more connections would only add to its trouble.
            let is_blocked = check_at <= now && !server.health().is_in_doubt();
            // A probe cannot wait, but its first copy shows whether the connection lets it overtake.
            if may_be_blocked && (is_blocked || self.is_probe) {
                return Need::Unblocked;
            }
            let silent_at = status.live_at.max(sent.time) + patience;
            if silent_at <= now {
                return Need::LiveSince(now.checked_sub(patience / 2).unwrap_or(now));
            }
            let next_check = may_be_blocked.then(|| check_at.max(now + late_after));
            sleep_until(next_check.map_or(silent_at, |at| at.min(silent_at)).into()).await;
        }
    }
}

/// One copy of a query.
struct Sent {
    connection: Arc<Connection>,
    time: Instant,
    was_queued: bool,
}

#[cfg(test)]
mod tests {
    use super::Choice::{MakeDo, Open, Replace, Use};
    use super::*;

    #[test]
    fn which_connection_a_query_goes_on() {
        let start = Instant::now();
        let later = start + RESEND_AFTER;
        let client = Some([10, 0, 0, 1].into());
        let with = |load| Status {
            takes_queries: true,
            overtakes: false,
            has_replied: true,
            load,
            client,
            live_at: start,
        };
        let edited = |load, edit: &dyn Fn(&mut Status)| {
            let mut status = with(load);
            edit(&mut status);
            status
        };
        let pipelined = edited(9, &|status| status.overtakes = true);
        let unaccepted = edited(1, &|status| status.has_replied = false);
        let retired = edited(0, &|status| status.takes_queries = false);
        let just_heard = edited(0, &|status| status.live_at = later);
        let half = vec![with(1); MAX_CONNECTIONS / 2];
        let hung = vec![edited(1, &|status| status.takes_queries = false); MAX_CONNECTIONS / 2];
        let cases: [(&[Status], Need, Option<Choice>); 12] = [
            (&[], Need::Any, Some(Open)),
            (&[retired], Need::Any, Some(Open)),
            (&[with(0), pipelined], Need::Unblocked, Some(Use(1))),
            (&[with(1), with(0)], Need::Unblocked, Some(Use(1))),
            (&[with(0), just_heard], Need::Any, Some(Use(1))),
            (&[with(3), with(2), unaccepted], Need::Any, Some(Use(1))),
            (&[with(3), with(2)], Need::Unblocked, Some(Open)),
            (&[with(0), pipelined], Need::LiveSince(later), Some(Open)),
            (&[with(0), just_heard], Need::LiveSince(later), Some(Use(1))),
            (&half, Need::Unblocked, Some(MakeDo(0))),
            (&hung, Need::Any, Some(Replace(0))),
            (&[retired; MAX_CONNECTIONS], Need::Any, None),
        ];
        for (number, (all, need, expected)) in cases.into_iter().enumerate() {
            assert_eq!(choose(all, client, need), expected, "case {number}");
        }
        assert_eq!(choose(&half, None, Need::Unblocked), Some(Open));
    }
}
