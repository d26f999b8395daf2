//! One TCP or TLS connection to an upstream. It closes when its pool and the last query have let go.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nodens_wire::{Name, Question, Type};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::error::ExchangeError;
use crate::now;
use nodens_config::{Protocol, Target};

/// With so many queries unanswered, a connection takes no more.
const MAX_PENDING: usize = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// With more than `MANY_CONNECTIONS` connections open, to all upstreams together, they are idle this briefly.
const SHORT_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MANY_CONNECTIONS: usize = 256;
/// A connection that is silent for this long under a query may have been dropped on the way.
const SUSPECT_AFTER: Duration = Duration::from_secs(2);
/// What a question that needs no recursion may take, beside two round trips.
const PROMPT_REPLY_TIME: Duration = Duration::from_millis(20);
const ORDER_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How many connections are open, to all upstreams together.
#[derive(Clone, Default)]
pub(crate) struct Open(Arc<AtomicUsize>);

/// One connection's part in [`Open`].
struct Counted(Arc<AtomicUsize>);

impl Open {
    fn add_one(&self) -> Counted {
        self.0.fetch_add(1, Relaxed);
        Counted(Arc::clone(&self.0))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

type Pool = Weak<Mutex<Vec<Arc<Connection>>>>;

pub(super) struct Connection {
    to_send: mpsc::UnboundedSender<Vec<u8>>,
    state: Arc<Mutex<State>>,
    opened: Instant,
    task: AbortHandle,
    pool: Pool,
}

#[derive(Default)]
struct State {
    /// By id, each with its number. A query stays after its asker has gone, as it does at the server.
    pending: HashMap<u16, (u64, oneshot::Sender<Vec<u8>>)>,
    /// Queries are numbered from 1.
    sent: u64,
    highest_answered: u64,
    replies: u64,
    /// The time of TCP's handshake, once TLS's is done too.
    round_trip: Option<Duration>,
    /// The number and time of the last query that was sent only to see whether it overtakes.
    order_check: Option<(u64, Instant)>,
    ended: Option<io::Error>,
}

/// A query on a connection.
pub(super) struct Sent {
    connection: Arc<Connection>,
    reply: oneshot::Receiver<Vec<u8>>,
    number: u64,
    time: Instant,
    was_queued: bool,
    replies_before: u64,
    is_over: bool,
}

impl Connection {
    pub(super) fn open(target: Target, open: &Open, pool: Pool) -> Arc<Self> {
        let counted = open.add_one();
        let (to_send, queries) = mpsc::unbounded_channel();
        let state = Arc::new(Mutex::new(State::default()));
        Arc::new_cyclic(|connection: &Weak<Self>| {
            let connection = connection.clone();
            let shared = Arc::clone(&state);
            let task = tokio::spawn(async move {
                let outcome = run(&target, queries, &shared, &counted).await;
                let mut state = shared.lock();
                state.ended = outcome.err();
                state.pending.clear();
                drop(state);
                if let Some(connection) = connection.upgrade() {
                    connection.retire();
                }
            });
            Self {
                to_send,
                state,
                opened: now(),
                task: task.abort_handle(),
                pool,
            }
        })
    }

    pub(super) fn is_usable(&self, max_age: Duration, now: Instant) -> bool {
        now - self.opened < max_age && self.load() < MAX_PENDING
    }

    pub(super) fn load(&self) -> usize {
        self.state.lock().pending.len()
    }

    pub(super) fn send(self: &Arc<Self>, packet: &[u8]) -> Sent {
        let mut state = self.state.lock();
        let was_queued = !state.pending.is_empty();
        Sent {
            connection: Arc::clone(self),
            reply: self.write(&mut state, packet),
            number: state.sent,
            time: now(),
            was_queued,
            replies_before: state.replies,
            is_over: false,
        }
    }

    fn write(&self, state: &mut State, packet: &[u8]) -> oneshot::Receiver<Vec<u8>> {
        let mut id: u16 = rand::random();
        while state.pending.contains_key(&id) {
            id = rand::random();
        }
        let len = u16::try_from(packet.len()).expect("a query has one name");
        let frame = [&len.to_be_bytes(), &id.to_be_bytes(), &packet[2..]].concat();
        let (asker, reply) = oneshot::channel();
        state.sent += 1;
        if self.to_send.send(frame).is_ok() {
            state.pending.insert(id, (state.sent, asker));
        }
        reply
    }

    /// Whether the server has left a question that needs no recursion waiting, behind query `number`
    /// or before it. It sends that question if it is time to.
    fn is_blocked(&self, number: u64, prompt: Duration) -> bool {
        let mut state = self.state.lock();
        let now = now();
        match state.order_check {
            Some((check, sent)) if state.highest_answered < check => {
                return state.highest_answered < number && sent + prompt <= now;
            }
            Some((_, sent)) if now < sent + ORDER_CHECK_INTERVAL => {}
            _ => {
                let check = Question::new(Name::ROOT, Type::NS).encode_without_recursion(0);
                self.write(&mut state, &check);
                state.order_check = Some((state.sent, now));
            }
        }
        false
    }

    /// It gets no more queries.
    fn retire(self: &Arc<Self>) {
        if let Some(pool) = self.pool.upgrade() {
            pool.lock().retain(|other| !Arc::ptr_eq(other, self));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Sent {
    /// It may be dropped and called again, but not after it has returned.
    pub(super) async fn reply(&mut self) -> Result<Vec<u8>, ExchangeError> {
        let reply = (&mut self.reply).await;
        self.is_over = true;
        reply.map_err(|_| match &self.connection.state.lock().ended {
            Some(error) => error.into(),
            None => ExchangeError::Unreachable("the connection was idle".to_owned()),
        })
    }

    /// Ends once it is clear that the query waits for an earlier one, and else never.
    pub(super) fn until_held_up(&self) -> impl Future<Output = ()> + use<> {
        let connection = Arc::clone(&self.connection);
        let number = self.number;
        let was_queued = self.was_queued;
        async move {
            // A reply to a later query shows that the server does not keep to their order.
            let is_in_doubt = || was_queued && connection.state.lock().highest_answered < number;
            while is_in_doubt() {
                let round_trip = connection.state.lock().round_trip;
                let prompt = PROMPT_REPLY_TIME + 2 * round_trip.unwrap_or_default();
                sleep(prompt).await;
                if round_trip.is_some() && is_in_doubt() && connection.is_blocked(number, prompt) {
                    return connection.retire();
                }
            }
            std::future::pending::<()>().await;
        }
    }

    pub(super) fn was_queued(&self) -> bool {
        self.was_queued
    }

    pub(super) fn replies_on_its_connection(&self) -> u64 {
        self.connection.state.lock().replies
    }

    /// Whether another connection might succeed. It would not if connecting failed, or if this query
    /// had a new connection to itself.
    pub(super) fn may_fare_better_elsewhere(&self) -> bool {
        let state = self.connection.state.lock();
        state.round_trip.is_some() && state.sent > 1
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        if self.is_over {
            return;
        }
        // The asker has given up. The connection is kept only if it has been delivering replies.
        let replies = self.replies_on_its_connection();
        let is_suspect = replies == self.replies_before && self.time + SUSPECT_AFTER <= now();
        if replies == 0 || is_suspect {
            self.connection.retire();
        }
    }
}

async fn run(
    target: &Target,
    queries: mpsc::UnboundedReceiver<Vec<u8>>,
    state: &Mutex<State>,
    counted: &Counted,
) -> io::Result<()> {
    let start = now();
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(target.address)).await??;
    let round_trip = Some(now() - start);
    stream.set_nodelay(true)?;
    if let Protocol::Tls(tls) = &target.protocol {
        // Boxed, so that a plain connection does not carry TLS's state.
        let over_tls = async {
            let handshake =
                TlsConnector::from(tls.client_config()).connect(tls.server_name(), stream);
            let stream = timeout(CONNECT_TIMEOUT, handshake).await??;
            state.lock().round_trip = round_trip;
            pump(stream, queries, state, counted).await
        };
        return Box::pin(over_tls).await;
    }
    state.lock().round_trip = round_trip;
    pump(stream, queries, state, counted).await
}

async fn pump(
    stream: impl AsyncRead + AsyncWrite,
    queries: mpsc::UnboundedReceiver<Vec<u8>>,
    state: &Mutex<State>,
    counted: &Counted,
) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    // Replies that have arrived count even if the next write fails.
    tokio::select! {
        biased;
        ended = read_replies(reader, state) => ended,
        ended = write_queries(writer, queries, state, counted) => ended,
    }
}

async fn read_replies(reader: impl AsyncRead + Unpin, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(2048, reader);
    loop {
        let mut packet = vec![0; reader.read_u16().await?.into()];
        reader.read_exact(&mut packet).await?;
        let id = packet.first_chunk_mut().map(std::mem::take);
        let mut state = state.lock();
        if let Some((number, asker)) =
            id.and_then(|id| state.pending.remove(&u16::from_be_bytes(id)))
        {
            state.replies += 1;
            state.highest_answered = state.highest_answered.max(number);
            // The asker may have given up.
            let _ = asker.send(packet);
        }
    }
}

/// Ends when the connection is idle.
async fn write_queries(
    mut writer: impl AsyncWrite + Unpin,
    mut queries: mpsc::UnboundedReceiver<Vec<u8>>,
    state: &Mutex<State>,
    counted: &Counted,
) -> io::Result<()> {
    let mut frames = Vec::new();
    let mut last_query = now();
    loop {
        match timeout(SHORT_IDLE_TIMEOUT, queries.recv_many(&mut frames, 64)).await {
            Ok(0) => return Ok(()),
            Ok(_) => {
                timeout(WRITE_TIMEOUT, writer.write_all(&frames.concat())).await??;
                timeout(WRITE_TIMEOUT, writer.flush()).await??;
                frames.clear();
                last_query = now();
            }
            Err(_) => {
                let is_awaited = state
                    .lock()
                    .pending
                    .values()
                    .any(|(_, asker)| !asker.is_closed());
                let are_many = counted.0.load(Relaxed) > MANY_CONNECTIONS;
                if !is_awaited && (are_many || last_query + IDLE_TIMEOUT <= now()) {
                    return Ok(());
                }
            }
        }
    }
}
