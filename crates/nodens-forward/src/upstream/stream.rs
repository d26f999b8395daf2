//! Pooled and pipelined connections to one upstream, over TCP or TLS.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodens_wire::{Answer, Edns, Question};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::error::ExchangeError;
use crate::{Protocol, Target};

/// Many servers answer one query at a time on a connection, so a few are opened before pipelining.
const MAX_CONNECTIONS: usize = 4;
/// Queries that wait on one connection. Past it, a query fails at once.
const MAX_PENDING: usize = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that is silent for this long under a query may have been dropped on the way.
const SUSPECT_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct ConnectionPool {
    target: Target,
    max_age: Duration,
    connections: Mutex<Vec<Connection>>,
}

/// The connection closes when the pool and the last query have let go of it.
#[derive(Clone)]
struct Connection {
    outbox: mpsc::Sender<Vec<u8>>,
    state: Arc<Mutex<State>>,
    opened: Instant,
}

#[derive(Default)]
struct State {
    pending: HashMap<u16, oneshot::Sender<Vec<u8>>>,
    replies: u64,
    /// Why it takes no more queries.
    ended: Option<String>,
}

/// Takes a query off its connection when its asker stops waiting.
struct Pending<'a> {
    state: &'a Mutex<State>,
    id: u16,
    sent: Instant,
    replies_before: u64,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.pending.remove(&self.id);
        if state.replies == self.replies_before && self.sent.elapsed() >= SUSPECT_AFTER {
            state
                .ended
                .get_or_insert_with(|| "the connection went silent".to_owned());
        }
    }
}

impl ConnectionPool {
    pub(crate) fn new(target: Target, max_age: Duration) -> Self {
        Self {
            target,
            max_age,
            connections: Mutex::default(),
        }
    }

    pub(crate) async fn exchange(
        &self,
        question: &Question,
        edns: Edns,
    ) -> Result<Answer, ExchangeError> {
        loop {
            let connection = self.pick();
            let (pending, reply) = connection.send(question, edns)?;
            if let Ok(packet) = reply.await {
                return Ok(Answer::parse(&packet, pending.id, question)?);
            }
            // Servers close connections that are idle or have had their share of queries. One that
            // never answered anything would fail the same way again.
            let state = connection.state.lock();
            if state.replies == 0 {
                return Err(ExchangeError::Connection(
                    state.ended.clone().unwrap_or_default(),
                ));
            }
        }
    }

    /// The least busy connection, or a new one while all are busy and there are few.
    fn pick(&self) -> Connection {
        let mut connections = self.connections.lock();
        connections.retain(|held| {
            held.opened.elapsed() < self.max_age && held.state.lock().ended.is_none()
        });
        let loads = connections
            .iter()
            .map(|held| (held.state.lock().pending.len(), held));
        if let Some((load, held)) = loads.min_by_key(|&(load, _)| load)
            && (load == 0 || connections.len() >= MAX_CONNECTIONS)
        {
            return held.clone();
        }
        let connection = Connection::open(self.target.clone());
        connections.push(connection.clone());
        connection
    }
}

impl Connection {
    fn open(target: Target) -> Self {
        let (outbox, queries) = mpsc::channel(MAX_PENDING);
        let connection = Self {
            outbox,
            state: Arc::default(),
            opened: Instant::now(),
        };
        let state = Arc::clone(&connection.state);
        tokio::spawn(async move {
            let outcome = run(&target, queries, &state).await;
            let mut state = state.lock();
            state.ended = Some(outcome.map_or_else(
                |error| error.to_string(),
                |()| "the connection was idle".to_owned(),
            ));
            state.pending.clear();
        });
        connection
    }

    fn send(
        &self,
        question: &Question,
        edns: Edns,
    ) -> Result<(Pending<'_>, oneshot::Receiver<Vec<u8>>), ExchangeError> {
        let busy =
            || ExchangeError::Connection("too many queries wait on the connection".to_owned());
        let mut state = self.state.lock();
        if state.pending.len() >= MAX_PENDING {
            return Err(busy());
        }
        let id = std::iter::repeat_with(rand::random)
            .find(|id| !state.pending.contains_key(id))
            .ok_or_else(busy)?;
        let mut frame = question.encode(id, edns);
        let len = u16::try_from(frame.len()).map_err(io::Error::other)?;
        frame.splice(..0, len.to_be_bytes());
        self.outbox.try_send(frame).map_err(|_| busy())?;
        let (sender, reply) = oneshot::channel();
        state.pending.insert(id, sender);
        Ok((
            Pending {
                state: &self.state,
                id,
                sent: Instant::now(),
                replies_before: state.replies,
            },
            reply,
        ))
    }
}

async fn run(
    target: &Target,
    queries: mpsc::Receiver<Vec<u8>>,
    state: &Mutex<State>,
) -> io::Result<()> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(target.address)).await??;
    stream.set_nodelay(true)?;
    match &target.protocol {
        Protocol::Tls(tls) => {
            pump(
                timeout(CONNECT_TIMEOUT, tls.connect(stream)).await??,
                queries,
                state,
            )
            .await
        }
        Protocol::Udp | Protocol::Tcp => pump(stream, queries, state).await,
    }
}

async fn pump(
    stream: impl AsyncRead + AsyncWrite,
    mut queries: mpsc::Receiver<Vec<u8>>,
    state: &Mutex<State>,
) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(stream);
    let write = async {
        let mut frames = Vec::new();
        while timeout(IDLE_TIMEOUT, queries.recv_many(&mut frames, 64))
            .await
            .is_ok_and(|count| count > 0)
        {
            timeout(IDLE_TIMEOUT, async {
                writer.write_all(&frames.concat()).await?;
                writer.flush().await
            })
            .await??;
            frames.clear();
        }
        Ok(())
    };
    let read = async {
        let mut reader = BufReader::new(reader);
        loop {
            let mut packet = vec![0; reader.read_u16().await?.into()];
            reader.read_exact(&mut packet).await?;
            let mut state = state.lock();
            if let Some(asker) = packet
                .first_chunk()
                .and_then(|&id| state.pending.remove(&u16::from_be_bytes(id)))
            {
                state.replies += 1;
                // The asker may have just given up.
                let _ = asker.send(packet);
            }
        }
    };
    // Replies that have arrived count even if the next write fails.
    tokio::select! { biased; ended = read => ended, ended = write => ended }
}
