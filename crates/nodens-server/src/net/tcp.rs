//! DNS over TCP: queries may be pipelined, and replies leave as they are ready (RFC 7766).

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use nodens_account::{TIME_SLICE, Unsent};
use nodens_wire::{Reason, Transport};
use tokio::io::AsyncReadExt as _;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::MAX_QUERY;
use crate::descriptors::descriptor_share;
use crate::net::accept::Acceptor;
use crate::net::reply_queue::ReplyQueue;
use crate::request::{Client, Deferred, Handled, RequestContext};
use crate::server::Server;
use crate::telemetry::stats::WorkerStats;

/// How long a client has to send a whole query, or to read some of its replies.
const IDLE: Duration = Duration::from_secs(10);
/// How long a client has to send a query once the agent is stopping.
const IDLE_AT_STOP: Duration = Duration::from_millis(200);
/// How long a busy connection is still read once the agent is stopping. It is closed once those queries are answered.
const BUSY_AT_STOP: Duration = Duration::from_millis(500);
/// With this many queries waiting for upstreams, a connection is not read.
const MAX_PIPELINED: usize = 256;
const FLUSH_BYTES: usize = 16 << 10;

pub(crate) async fn listen(
    server: Arc<Server>,
    mut acceptor: Acceptor,
    stats: Arc<WorkerStats>,
    stop: CancellationToken,
) {
    while let Some((stream, peer)) = acceptor.accept().await {
        let client = Client {
            address: peer.ip(),
            transport: Transport::Tcp,
        };
        let account = server.accounts.of(client.address);
        let Ok(permit) = account.admit_connection(descriptor_share(Instant::now().into())) else {
            let context = RequestContext::new(&server);
            context.report_drop(&stats, &[], client, Reason::TooManyConnections);
            continue;
        };
        let mut connection = Connection {
            server: Arc::clone(&server),
            stats: Arc::clone(&stats),
            client,
            stream,
            input: Vec::new(),
            replies: ReplyQueue::new(Unsent::new(account)),
            waiting: JoinSet::new(),
            is_reading: true,
            read_until: None,
        };
        let stop = stop.clone();
        tokio::spawn(async move {
            let served = permit.account.measure(pin!(connection.serve(stop))).await;
            if let Err(error) = served {
                tracing::debug!(%peer, %error, "a TCP connection broke");
                let _ = ReplyQueue::discard(&connection.stream);
            }
            connection.replies.unsent.close();
        });
    }
}

struct Connection {
    server: Arc<Server>,
    stats: Arc<WorkerStats>,
    client: Client,
    stream: TcpStream,
    input: Vec<u8>,
    replies: ReplyQueue,
    /// A query stays in flight until its reply is taken from here.
    waiting: JoinSet<(Vec<u8>, Deferred)>,
    /// False once no more queries are accepted. Those already read are still answered.
    is_reading: bool,
    /// Set once the agent is stopping.
    read_until: Option<Instant>,
}

impl Connection {
    async fn serve(&mut self, stop: CancellationToken) -> io::Result<()> {
        let unsent = Arc::clone(&self.replies.unsent);
        // These outlive the loop, so that a query does not pay for setting them up, and the
        // connection keeps its place in the queue.
        let mut timer = pin!(sleep_until(self.replies.last_activity + IDLE));
        let mut stopped = pin!(stop.cancelled());
        let mut evicted = pin!(unsent.evicted.cancelled());
        let mut turn = pin!(unsent.account.tcp_turn());
        while !self.is_finished()? {
            if !self.can_take_queries() {
                // The client's other connections must not queue behind this one.
                turn.set(unsent.account.tcp_turn());
            }
            if self.waits_for_client() && self.replies.next_check() < timer.deadline() {
                timer.as_mut().reset(self.replies.next_check());
            }
            tokio::select! {
                biased;
                () = &mut evicted => return Err(self.give_up()),
                has_turn = self.transfer_or_take_turn(turn.as_mut()) => {
                    if has_turn? {
                        self.answer_some();
                        if self.is_write_blocked() {
                            self.replies.flush(&self.stream)?;
                        }
                        turn.set(unsent.account.tcp_turn());
                    }
                }
                () = &mut stopped, if self.read_until.is_none() => {
                    self.read_until = Some(Instant::now() + BUSY_AT_STOP);
                    timer.as_mut().reset(Instant::now());
                }
                () = &mut timer => timer.as_mut().reset(self.check_timeouts()?),
            }
        }
        Ok(())
    }

    /// Waits for one step of work: a write, an upstream's answer, a read, or the turn to answer
    /// queries that have been read, for which it returns true. Nothing is lost if the wait is given up.
    async fn transfer_or_take_turn(
        &mut self,
        turn: Pin<&mut impl Future<Output = ()>>,
    ) -> io::Result<bool> {
        if self.is_write_blocked() {
            self.stream.writable().await?;
            self.replies.flush(&self.stream)?;
            return Ok(false);
        }
        let may_answer = self.can_take_queries() && self.has_query();
        let may_read = self.can_take_queries() && !may_answer && self.is_reading;
        self.input.reserve(if may_read { 512 } else { 0 });
        tokio::select! {
            biased;
            Some(joined) = self.waiting.join_next() => {
                let (reply, _deferred) = joined?;
                self.replies.unsent.resize(reply.capacity(), 0);
                self.replies.push(&reply);
                self.replies.flush(&self.stream)?;
            }
            () = turn, if may_answer => return Ok(true),
            read = self.stream.read_buf(&mut self.input), if may_read => {
                self.is_reading = read? > 0 && self.read_until.is_none_or(|at| Instant::now() < at);
            }
            // All that is left is for the client to read, which the timer checks.
            else => std::future::pending().await,
        }
        Ok(false)
    }

    /// Fails if the client does not read its replies, and stops reading if it sends no queries.
    /// Returns when to check again.
    fn check_timeouts(&mut self) -> io::Result<Instant> {
        // Only then, because a delayed acknowledgement of a small reply is no sign of life.
        if self.waits_for_client() {
            self.replies.check_kernel(&self.stream)?;
        }
        let idle = self.replies.last_activity.elapsed();
        if idle >= IDLE && (self.waits_for_client() || self.is_write_blocked()) {
            return Err(self.give_up());
        }
        let limit = self.read_until.map_or(IDLE, |_| IDLE_AT_STOP);
        if idle >= limit && !self.has_work() && !self.is_write_blocked() {
            self.is_reading = false;
        }
        Ok(Instant::now() + limit.checked_sub(idle).unwrap_or(IDLE_AT_STOP))
    }

    fn has_query(&self) -> bool {
        split_query(&self.input).is_some()
    }

    /// Whether some query has been read and not answered.
    fn has_work(&self) -> bool {
        self.has_query() || !self.waiting.is_empty()
    }

    fn is_write_blocked(&self) -> bool {
        self.replies.pending() > 0
    }

    fn can_take_queries(&self) -> bool {
        !self.is_write_blocked() && self.waiting.len() < MAX_PIPELINED
    }

    /// Whether every reply that this connection will get has been made.
    fn is_closing(&self) -> bool {
        !self.is_reading && !self.has_work()
    }

    /// Whether closing the connection, or freeing the client's limit, waits for the client to read.
    fn waits_for_client(&self) -> bool {
        self.replies.is_counted() || self.is_closing() && !self.replies.is_empty()
    }

    /// Whether the connection is closing, and the client has acknowledged every reply.
    fn is_finished(&mut self) -> io::Result<bool> {
        if !self.is_closing() {
            return Ok(false);
        }
        self.replies.check_kernel(&self.stream)?;
        Ok(self.replies.is_empty())
    }

    fn give_up(&self) -> io::Error {
        let context = RequestContext::new(&self.server);
        context.report_drop(&self.stats, &[], self.client, Reason::NotReading);
        io::Error::other(Reason::NotReading.text())
    }

    /// Handles whole queries from the input, for a time slice or until there is enough to write.
    fn answer_some(&mut self) {
        let mut rest = self.input.as_slice();
        let context = RequestContext::new(&self.server);
        let mut reply = Vec::with_capacity(512);
        let mut took = Duration::ZERO;
        while took < TIME_SLICE
            && self.replies.pending() < FLUSH_BYTES
            && let Some((packet, after)) = split_query(rest)
        {
            self.is_reading &= after.is_some();
            rest = after.unwrap_or_default();
            let handled = context.handle(packet, self.client, &mut reply);
            took = context.now.elapsed();
            match handled {
                Handled::Dropped(reason) => {
                    context.report_drop(&self.stats, packet, self.client, reason);
                }
                Handled::Replied(outcome) => {
                    self.replies.push(&reply);
                    self.stats.record(&outcome, took);
                }
                Handled::Deferred(mut deferred) => {
                    let server = Arc::clone(&self.server);
                    let stats = Arc::clone(&self.stats);
                    let unsent = Arc::clone(&self.replies.unsent);
                    self.waiting.spawn(async move {
                        let (mut reply, outcome) = deferred.reply(&server).await;
                        stats.record(&outcome, deferred.received.elapsed());
                        if unsent.evicted.is_cancelled() {
                            reply = Vec::new();
                        }
                        unsent.resize(0, reply.capacity());
                        (reply, deferred)
                    });
                }
            }
        }
        self.input.drain(..self.input.len() - rest.len());
    }
}

/// The first query, if it is all there, and what follows it. Of one that is too long there is only
/// the start, and nothing follows.
fn split_query(input: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let (&prefix, body) = input.split_first_chunk()?;
    let len = usize::from(u16::from_be_bytes(prefix));
    let (packet, after) = body.split_at_checked(len.min(MAX_QUERY))?;
    Some((packet, (len <= MAX_QUERY).then_some(after)))
}
