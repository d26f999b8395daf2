//! One TCP or TLS connection to a name server. Its task ends it once it is of no more use.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _, BufReader};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use crate::error::ExchangeError;
use crate::upstream::exchange::RESEND_AFTER;
use crate::upstream::name_server::NameServer;
use crate::{now, sockets};

/// With so many queries unanswered, a connection takes no more.
const MAX_PENDING: usize = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a connection that was opened beside another, since some servers take only ten from all their
/// clients. It holds for all once [`MANY_CONNECTIONS`] are open, to all upstreams together.
const SHORT_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MANY_CONNECTIONS: usize = 256;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Gets one outcome for each copy of its query.
pub(super) type Asker = mpsc::UnboundedSender<Result<Vec<u8>, Closed>>;

/// The connection ended before the reply came.
pub(super) struct Closed {
    pub error: ExchangeError,
    pub had_replied: bool,
    /// Whether it was established, and carried other queries too. If not, another would do no better.
    pub was_shared: bool,
}

pub(super) struct Connection {
    frames: mpsc::UnboundedSender<Vec<u8>>,
    opened: Instant,
    given_up: Notify,
    state: Mutex<State>,
}

struct State {
    /// By id, each with its number. A query stays after its asker has gone, as it does at the server.
    pending: HashMap<u16, (u64, Asker)>,
    sent: u64,
    replies: u64,
    /// When it last went from idle to busy.
    busy_since: Instant,
    status: Status,
}

#[derive(Clone, Copy)]
pub(super) struct Status {
    pub takes_queries: bool,
    /// Whether a reply has overtaken an earlier query's. Then no query here waits for another.
    pub overtakes: bool,
    pub has_replied: bool,
    pub load: usize,
    /// Whose query last made it busy.
    pub client: Option<IpAddr>,
    /// When it was opened, or last brought a reply.
    pub live_at: Instant,
}

impl State {
    /// Whether it has brought nothing for a while, with queries waiting.
    fn is_silent(&self, now: Instant) -> bool {
        !self.pending.is_empty() && self.status.live_at.max(self.busy_since) + RESEND_AFTER <= now
    }

    fn is_of_use(&self, idle_timeout: Duration, now: Instant) -> bool {
        let is_awaited = self.pending.values().any(|(_, asker)| !asker.is_closed());
        let is_idle = self.status.live_at + idle_timeout <= now;
        is_awaited || self.status.takes_queries && !is_idle && !self.is_silent(now)
    }
}

impl Connection {
    pub(super) fn open(server: &NameServer, is_spare: bool) -> Arc<Self> {
        let (frames, mut to_write) = mpsc::unbounded_channel();
        let opened = now();
        let state = Mutex::new(State {
            pending: HashMap::new(),
            sent: 0,
            replies: 0,
            busy_since: opened,
            status: Status {
                takes_queries: true,
                overtakes: false,
                has_replied: false,
                load: 0,
                client: None,
                live_at: opened,
            },
        });
        let connection = Arc::new(Self {
            frames,
            opened,
            given_up: Notify::new(),
            state,
        });
        let (target, all) = (server.target.clone(), server.shared.connections.clone());
        let running = Arc::clone(&connection);
        tokio::spawn(async move {
            let mut is_established = false;
            let transfer = async {
                let stream = timeout(CONNECT_TIMEOUT, sockets::connect(&target)).await??;
                is_established = true;
                let (reader, writer) = tokio::io::split(stream);
                // Replies that have arrived count even if the next write fails.
                tokio::select! {
                    biased;
                    ended = running.read_replies(reader) => ended,
                    ended = write_queries(writer, &mut to_write) => ended,
                }
            };
            tokio::select! {
                biased;
                () = running.given_up.notified() => {}
                Err(error) = transfer => running.fail(|| (&error).into(), is_established),
                () = running.until_useless(is_spare, &all) => {}
            }
        });
        connection
    }

    pub(super) fn has_ended(&self) -> bool {
        self.frames.is_closed()
    }

    /// Once it is older than `max_age`, it takes no more queries from anyone.
    pub(super) fn status(&self, max_age: Duration, now: Instant) -> Status {
        let mut state = self.state.lock();
        state.status.takes_queries &= now - self.opened < max_age;
        let load = state.pending.len();
        Status {
            takes_queries: state.status.takes_queries
                && load < MAX_PENDING
                && !state.is_silent(now),
            load,
            ..state.status
        }
    }

    /// Returns whether other queries are ahead of this one.
    pub(super) fn send(&self, packet: &[u8], client: Option<IpAddr>, asker: Asker) -> bool {
        let state = &mut *self.state.lock();
        let is_queued = !state.pending.is_empty();
        if !is_queued {
            (state.busy_since, state.status.client) = (now(), client);
        }
        let mut id: u16 = rand::random();
        while state.pending.contains_key(&id) {
            id = rand::random();
        }
        state.pending.insert(id, (state.sent, asker));
        state.sent += 1;
        let len = u16::try_from(packet.len()).expect("a query has one name");
        let frame = [&len.to_be_bytes(), &id.to_be_bytes(), &packet[2..]].concat();
        (self.frames.send(frame)).expect("the pool has dropped those that have ended");
        is_queued
    }

    /// Fails its queries, and ends it.
    pub(super) fn give_up(&self) {
        self.fail(|| ExchangeError::OverLimit, false);
        self.given_up.notify_one();
    }

    async fn read_replies(&self, reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(2048, reader);
        loop {
            let mut packet = vec![0; reader.read_u16().await?.into()];
            reader.read_exact(&mut packet).await?;
            let id = packet.first_chunk_mut().map(std::mem::take);
            let state = &mut *self.state.lock();
            if let Some((number, asker)) =
                id.and_then(|id| state.pending.remove(&u16::from_be_bytes(id)))
            {
                state.status.overtakes |= number > state.replies;
                (state.status.has_replied, state.status.live_at) = (true, now());
                state.replies += 1;
                // The asker may have given up.
                let _ = asker.send(Ok(packet));
            }
        }
    }

    async fn until_useless(&self, is_spare: bool, all: &Arc<()>) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let idle_timeout = if is_spare || Arc::strong_count(all) > MANY_CONNECTIONS {
                SHORT_IDLE_TIMEOUT
            } else {
                IDLE_TIMEOUT
            };
            if !self.state.lock().is_of_use(idle_timeout, now()) {
                return;
            }
        }
    }

    fn fail(&self, error: impl Fn() -> ExchangeError, is_established: bool) {
        let state = &mut *self.state.lock();
        for (_, (_, asker)) in state.pending.drain() {
            let _ = asker.send(Err(Closed {
                error: error(),
                had_replied: state.status.has_replied,
                was_shared: is_established && state.sent > 1,
            }));
        }
    }
}

async fn write_queries(
    mut writer: impl AsyncWrite + Unpin,
    to_write: &mut mpsc::UnboundedReceiver<Vec<u8>>,
) -> io::Result<()> {
    let mut frames = Vec::new();
    while to_write.recv_many(&mut frames, 64).await > 0 {
        writer.write_all(&frames.concat()).await?;
        writer.flush().await?;
        frames.clear();
    }
    Ok(())
}
