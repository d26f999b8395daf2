//! DNS over TCP: queries may be pipelined, and replies leave as they are ready (RFC 7766).

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nodens_wire::{Reason, Transport};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::request::{Client, Deferred, Handled, RequestContext};
use crate::telemetry::stats::WorkerStats;
use crate::{Acceptor, MAX_QUERY, Server};

/// For a whole query to arrive, and for the client to take a reply. Single bytes do not renew it.
const IDLE: Duration = Duration::from_secs(10);
/// The same, once the agent is stopping.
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
        let Ok(permit) = server.connections.admit(client.address) else {
            let context = RequestContext::new(&server);
            context.report_drop(&stats, &[], client, Reason::TooManyConnections);
            continue;
        };
        let connection = Connection {
            server: Arc::clone(&server),
            stats: Arc::clone(&stats),
            client,
            stream,
            input: Vec::new(),
            output: Vec::new(),
            waiting: JoinSet::new(),
        };
        let stop = stop.clone();
        tokio::spawn(async move {
            if let Err(error) = connection.serve(stop).await {
                tracing::debug!(%peer, %error, "a TCP connection broke");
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
    output: Vec<u8>,
    /// A query stays in flight until its reply is taken, which bounds what a client that does not read can hold.
    waiting: JoinSet<(Vec<u8>, Deferred)>,
}

impl Connection {
    async fn serve(mut self, stop: CancellationToken) -> io::Result<()> {
        let mut reading = true;
        let mut idle_timeout = IDLE;
        let mut active = Instant::now();
        let mut last_call = None;
        // Both outlive the loop, so that a query does not pay for setting them up.
        let mut idle = std::pin::pin!(sleep_until(active + IDLE));
        let mut stopped = std::pin::pin!(stop.cancelled());
        while reading || !self.waiting.is_empty() {
            self.input.reserve(512);
            tokio::select! {
                biased;
                Some(reply) = self.waiting.join_next() => frame(&mut self.output, &reply?.0),
                read = self.stream.read_buf(&mut self.input), if reading && self.waiting.len() < MAX_PIPELINED => {
                    reading = read? > 0 && last_call.is_none_or(|at| Instant::now() < at);
                }
                () = &mut stopped, if idle_timeout == IDLE => {
                    idle_timeout = IDLE_AT_STOP;
                    last_call = Some(Instant::now() + BUSY_AT_STOP);
                    idle.as_mut().reset(active + idle_timeout);
                }
                () = &mut idle, if self.waiting.is_empty() => {
                    if active.elapsed() >= idle_timeout {
                        break;
                    }
                    idle.as_mut().reset(active + idle_timeout);
                }
            }
            loop {
                reading &= self.answer_some();
                if self.output.is_empty() {
                    break;
                }
                timeout(IDLE, self.stream.write_all(&self.output)).await??;
                self.output.clear();
                self.output.shrink_to(FLUSH_BYTES);
                active = Instant::now();
            }
        }
        Ok(())
    }

    /// Handles whole queries from the input, until there is enough to write. Returns whether the
    /// connection may be read further.
    fn answer_some(&mut self) -> bool {
        let mut rest = self.input.as_slice();
        if rest.is_empty() {
            return true;
        }
        let context = RequestContext::new(&self.server);
        let mut reply = Vec::with_capacity(512);
        let mut oversized = false;
        while self.output.len() < FLUSH_BYTES
            && let Some((&prefix, body)) = rest.split_first_chunk()
            && let len = usize::from(u16::from_be_bytes(prefix))
            && let Some((packet, after)) = body.split_at_checked(len.min(MAX_QUERY))
        {
            oversized = len > MAX_QUERY;
            rest = if oversized { &[] } else { after };
            match context.handle(packet, self.client, &mut reply) {
                Handled::Dropped(reason) => {
                    context.report_drop(&self.stats, packet, self.client, reason);
                }
                Handled::Replied(outcome) => {
                    frame(&mut self.output, &reply);
                    self.stats.record(&outcome, context.now.elapsed());
                }
                Handled::Deferred(mut deferred) => {
                    let server = Arc::clone(&self.server);
                    let stats = Arc::clone(&self.stats);
                    self.waiting.spawn(async move {
                        let (reply, outcome) = deferred.reply(&server).await;
                        stats.record(&outcome, deferred.received.elapsed());
                        (reply, deferred)
                    });
                }
            }
        }
        self.input.drain(..self.input.len() - rest.len());
        !oversized
    }
}

fn frame(output: &mut Vec<u8>, reply: &[u8]) {
    output.extend(
        u16::try_from(reply.len())
            .expect("a reply fits its transport")
            .to_be_bytes(),
    );
    output.extend(reply);
}
