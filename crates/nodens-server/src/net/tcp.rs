//! DNS over TCP: queries may be pipelined, and replies leave as they are ready (RFC 7766).

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use nodens_wire::{Reason, Transport};
use tokio::io::AsyncReadExt as _;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::limiter::descriptor_share;
use crate::net::outbox::Outbox;
use crate::net::share::Stopwatch;
use crate::net::turns::{COSTLY, QUANTUM, Queue, Turn};
use crate::net::unsent::Account;
use crate::request::{Client, Deferred, Handled, RequestContext};
use crate::telemetry::stats::WorkerStats;
use crate::{Acceptor, MAX_QUERY, Server};

/// For a whole query to arrive, and for the client to take any of its replies.
const IDLE: Duration = Duration::from_secs(10);
/// For a query, once the agent is stopping.
const IDLE_AT_STOP: Duration = Duration::from_millis(200);
/// How long a busy connection is still read then. It is closed once those queries are answered.
const BUSY_AT_STOP: Duration = Duration::from_millis(500);
/// With this many waiting for upstreams, a connection is not read.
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
        let Ok(permit) = (server.connections).admit_within(client.address, descriptor_share())
        else {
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
            outbox: Outbox::new(Arc::new(server.unsent.open(client.address))),
            waiting: JoinSet::new(),
        };
        let stop = stop.clone();
        tokio::spawn(async move {
            if let Err(error) = connection.serve(stop).await {
                tracing::debug!(%peer, %error, "a TCP connection broke");
                let _ = Outbox::discard(&connection.stream);
            }
            drop(permit);
        });
    }
}

struct Connection {
    server: Arc<Server>,
    stats: Arc<WorkerStats>,
    client: Client,
    stream: TcpStream,
    input: Vec<u8>,
    outbox: Outbox,
    /// A query stays in flight until its reply is taken from here.
    waiting: JoinSet<(Vec<u8>, Deferred)>,
}

impl Connection {
    async fn serve(&mut self, stop: CancellationToken) -> io::Result<()> {
        let queue = self.server.turns.queue(self.client.address);
        let account = Arc::clone(&self.outbox.account);
        let mut reading = true;
        let mut idle_timeout = IDLE;
        let mut last_call = None;
        // These outlive the loop, so that a query does not pay for setting them up, and the
        // connection keeps its place in the queue.
        let mut timer = pin!(sleep_until(self.outbox.moved + IDLE));
        let mut stopped = pin!(stop.cancelled());
        let mut evicted = pin!(account.evicted.cancelled());
        let mut turn = pin!(turn_with_room(&queue, &account));
        loop {
            let blocked = self.outbox.pending() > 0;
            let has_query = split_query(&self.input).is_some();
            let has_work = has_query || !self.waiting.is_empty();
            let may_go_on = !blocked && self.waiting.len() < MAX_PIPELINED;
            let closing = !reading && !has_work;
            if closing {
                self.outbox.look(&self.stream)?;
                if self.outbox.is_empty() {
                    return Ok(());
                }
            }
            if !may_go_on {
                // The client's other connections must not queue behind this one.
                turn.set(turn_with_room(&queue, &account));
            }
            let next_look = self.outbox.next_look(closing);
            if let Some(at) = next_look.filter(|at| *at < timer.deadline()) {
                timer.as_mut().reset(at);
            }
            self.input.reserve(if has_query { 0 } else { 512 });
            let (mut reader, writer) = self.stream.split();
            tokio::select! {
                biased;
                () = &mut evicted => return Err(self.give_up()),
                ready = writer.writable(), if blocked => {
                    ready?;
                    self.outbox.flush(&self.stream)?;
                }
                Some(joined) = self.waiting.join_next(), if !blocked => {
                    let (reply, _deferred) = joined?;
                    account.resize(reply.capacity(), 0);
                    self.outbox.push(&reply);
                    self.outbox.flush(&self.stream)?;
                }
                granted = &mut turn, if has_query && may_go_on => {
                    let stopwatch = Stopwatch::start(std::time::Instant::now());
                    let (queries, may_read) = self.answer_some();
                    reading &= may_read;
                    let flushed = (self.outbox.pending() > 0).then(|| self.outbox.flush(&self.stream));
                    let worked = stopwatch.worked(COSTLY * queries, std::time::Instant::now());
                    // A client that has reset the connection pays for the work all the same.
                    granted.end(worked, queries);
                    flushed.transpose()?;
                    turn.set(turn_with_room(&queue, &account));
                }
                read = reader.read_buf(&mut self.input), if reading && !has_query && may_go_on => {
                    reading = read? > 0 && last_call.is_none_or(|at| Instant::now() < at);
                }
                () = &mut stopped, if last_call.is_none() => {
                    idle_timeout = IDLE_AT_STOP;
                    last_call = Some(Instant::now() + BUSY_AT_STOP);
                    timer.as_mut().reset(Instant::now());
                }
                () = &mut timer => {
                    // A delayed acknowledgement of a small reply is no sign of life.
                    if next_look.is_some() {
                        self.outbox.look(&self.stream)?;
                    }
                    let quiet = self.outbox.moved.elapsed();
                    if quiet >= IDLE && self.outbox.next_look(closing || blocked).is_some() {
                        return Err(self.give_up());
                    }
                    reading &= has_work || blocked || quiet < idle_timeout;
                    let left = idle_timeout.checked_sub(quiet).unwrap_or(IDLE_AT_STOP);
                    timer.as_mut().reset(Instant::now() + left);
                }
            }
        }
    }

    fn give_up(&self) -> io::Error {
        let context = RequestContext::new(&self.server);
        context.report_drop(&self.stats, &[], self.client, Reason::NotReading);
        io::Error::other(Reason::NotReading.text())
    }

    /// Handles whole queries from the input, for a quantum or until there is enough to write.
    /// Returns how many, and whether the connection may be read further.
    fn answer_some(&mut self) -> (u32, bool) {
        let mut rest = self.input.as_slice();
        let context = RequestContext::new(&self.server);
        let mut reply = Vec::with_capacity(512);
        let mut oversized = false;
        let mut queries = 0;
        let mut took = Duration::ZERO;
        while took < QUANTUM
            && self.outbox.pending() < FLUSH_BYTES
            && let Some((packet, after)) = split_query(rest)
        {
            queries += 1;
            oversized = after.is_none();
            rest = after.unwrap_or_default();
            let handled = context.handle(packet, self.client, &mut reply);
            took = context.now.elapsed();
            match handled {
                Handled::Dropped(reason) => {
                    context.report_drop(&self.stats, packet, self.client, reason);
                }
                Handled::Replied(outcome) => {
                    self.outbox.push(&reply);
                    self.stats.record(&outcome, took);
                }
                Handled::Deferred(mut deferred) => {
                    let server = Arc::clone(&self.server);
                    let stats = Arc::clone(&self.stats);
                    let account = Arc::clone(&self.outbox.account);
                    self.waiting.spawn(async move {
                        let (mut reply, outcome) = deferred.reply(&server).await;
                        stats.record(&outcome, deferred.received.elapsed());
                        if account.evicted.is_cancelled() {
                            reply = Vec::new();
                        }
                        account.resize(0, reply.capacity());
                        (reply, deferred)
                    });
                }
            }
        }
        self.input.drain(..self.input.len() - rest.len());
        (queries, !oversized)
    }
}

async fn turn_with_room<'a>(queue: &'a Queue, account: &Account) -> Turn<'a> {
    let turn = queue.turn().await;
    account.room().await;
    turn
}

/// The first query, if it is all there, and what follows it. Of one that is too long there is only
/// the start, and nothing follows.
fn split_query(input: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let (&prefix, body) = input.split_first_chunk()?;
    let len = usize::from(u16::from_be_bytes(prefix));
    let (packet, after) = body.split_at_checked(len.min(MAX_QUERY))?;
    Some((packet, (len <= MAX_QUERY).then_some(after)))
}
