//! A UDP worker: one thread, blocked on one socket. It never waits for anything else.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use nix::time::ClockId;
use nodens_wire::{MAX_UDP, Query, Rcode, Reason, Reply, Transport};
use socket2::{SockRef, Type};

use crate::mmsg::{self, BATCH, Batch, Peer};
use crate::net::accept::shared_socket;
use crate::net::backlog::{Backlog, Refusal};
use crate::net::packet_cache::PacketCache;
use crate::net::scheduling::ask_for_short_slices;
use crate::net::send_buffer::SendBuffer;
use crate::net::watchdog::Watchdog;
use crate::request::{Client, Deferred, Handled, RequestContext};
use crate::server::Server;
use crate::telemetry::stats::{Count, WorkerStats};

/// Holds a burst, and what arrives during a handover.
const BUFFER_BYTES: usize = 4 << 20;

pub(crate) struct Worker {
    socket: Arc<UdpSocket>,
    thread: JoinHandle<()>,
}

pub fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = shared_socket(address, Type::DGRAM)?;
    // Going past the system's maximum needs CAP_NET_ADMIN.
    if setsockopt(&socket, sockopt::RcvBufForce, &BUFFER_BYTES)
        .and(setsockopt(&socket, sockopt::SndBufForce, &BUFFER_BYTES))
        .is_err()
    {
        socket.set_recv_buffer_size(BUFFER_BYTES)?;
        socket.set_send_buffer_size(BUFFER_BYTES)?;
    }
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
        SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
    }
    socket.bind(&address.into())?;
    Ok(socket.into())
}

impl Worker {
    pub(crate) fn spawn(
        server: &Arc<Server>,
        socket: UdpSocket,
        watchdog: &Watchdog,
    ) -> io::Result<Self> {
        let address = socket.local_addr()?;
        let socket = Arc::new(socket);
        server.stats.watch(address, &socket);
        let stats = server.stats.add(address, Transport::Udp);
        let sender = Arc::new(DeferredSender {
            server: Arc::clone(server),
            socket: Arc::clone(&socket),
            send_buffer: SendBuffer::new(Arc::clone(&socket)),
            stats: server.stats.add(address, Transport::Udp),
        });
        let batches = Arc::default();
        watchdog.watch(&socket, &batches);
        let thread = std::thread::Builder::new()
            .name("udp".to_owned())
            .spawn(move || work(&stats, &batches, &sender))?;
        Ok(Self { socket, thread })
    }

    /// Makes the kernel give new queries to the other sockets at this address. Closing would do
    /// that too, but drop the queue; a socket that is connected to itself keeps it, and can reply.
    pub(crate) fn leave(&self) -> io::Result<()> {
        self.socket.connect(self.socket.local_addr()?)
    }

    /// Ends the thread once it has emptied the queue.
    pub(crate) fn finish(&self) {
        // This wakes the reader even where it reports that the socket is not connected.
        let _ = SockRef::from(&*self.socket).shutdown(std::net::Shutdown::Read);
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }
}

/// What the runtime needs to send a reply that the worker could not.
struct DeferredSender {
    server: Arc<Server>,
    socket: Arc<UdpSocket>,
    send_buffer: SendBuffer,
    /// Separate from the worker's, since each set of counters has one writing thread.
    stats: Arc<WorkerStats>,
}

fn work(stats: &WorkerStats, batches: &Count, sender: &Arc<DeferredSender>) {
    let DeferredSender { server, socket, .. } = &**sender;
    ask_for_short_slices();
    let mut batch = Batch::new();
    let mut outcomes = Vec::with_capacity(BATCH);
    let mut ended = false;
    let mut packet_cache = PacketCache::default();
    let mut backlog = Backlog::new(Instant::now());
    while !ended {
        // An error here is a signal, or the echo of an earlier datagram's failure.
        let Ok(slots) = batch.receive(socket) else {
            continue;
        };
        let epoch = server.epoch();
        let context = RequestContext::new(server);
        packet_cache.enter(epoch, context.zone());
        let mut misses = Vec::new();
        batches.add(1);
        let count = slots.len();
        let mut so_far = Duration::ZERO;
        for slot in slots {
            if slot.is_end() {
                ended = true;
                break;
            }
            let peer = slot.peer;
            let client = client(&peer);
            let (query, reply) = slot.query_and_reply();
            let refusal = backlog.refusal(client.address, context.now, so_far);
            let account = refusal.map(|_| server.accounts.of(client.address));
            let timed = account
                .filter(|account| !account.is_over_worker_share(Instant::now()))
                .map(|account| (account, cpu_time()));
            let handled = if refusal.is_some() && timed.is_none() {
                backlog.turned_away(context.now, so_far);
                if refusal == Some(Refusal::Truncate) {
                    truncate(query, reply);
                }
                Handled::Dropped(Reason::OverShare)
            } else {
                replay_or_handle(
                    &context,
                    &mut packet_cache,
                    query,
                    client,
                    reply,
                    &mut so_far,
                )
            };
            match handled {
                Handled::Replied(outcome) => outcomes.push(outcome),
                Handled::Dropped(reason) => context.report_drop(stats, query, client, reason),
                Handled::Deferred(deferred) => {
                    reply.clear();
                    misses.push((deferred, peer));
                }
            }
            // Sending is most of the cost of an ordinary query, so a timed one is sent by itself.
            if !reply.is_empty() && (timed.is_some() || !sender.send_buffer.take_room(reply)) {
                if let Err(reason) = sender.send_buffer.send(&peer, reply, &server.accounts) {
                    context.report_drop(stats, query, client, reason);
                }
                reply.clear();
            }
            if let Some((account, started)) = timed {
                account.charge_worker_time(cpu_time().saturating_sub(started), Instant::now());
            }
        }
        batch.send(socket, |query, peer| {
            context.report_drop(stats, query, client(peer), Reason::SendFailed);
        });
        if let Some((last, last_peer)) = misses.pop() {
            // One wake-up for the whole batch.
            let sender = Arc::clone(sender);
            server.runtime.spawn(async move {
                for (deferred, peer) in misses {
                    tokio::spawn(reply_later(Arc::clone(&sender), deferred, peer));
                }
                reply_later(sender, last, last_peer).await;
            });
        }
        let took = context.now.elapsed();
        for outcome in outcomes.drain(..) {
            stats.record(&outcome, took);
        }
        let queue = (count == BATCH).then(|| mmsg::buffers(socket).ok());
        backlog.end_batch(took, queue.flatten());
    }
}

/// This thread's. The wall clock would blame a client for the time in which the thread had no core.
fn cpu_time() -> Duration {
    let time = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.map_or(Duration::ZERO, Duration::from)
}

/// Makes `reply` an empty one that sends the client to TCP.
#[cold]
fn truncate(packet: &[u8], reply: &mut Vec<u8>) {
    const TC: u8 = 0b10;
    reply.clear();
    if let Some(query) = Query::parse(packet) {
        Reply::new(&query, Transport::Udp, MAX_UDP, reply).finish(Rcode::NOERROR, [], "");
        reply[2] |= TC;
    }
}

fn client(peer: &Peer) -> Client {
    Client {
        address: peer.address(),
        transport: Transport::Udp,
    }
}

/// `so_far` is what the batch has taken. A copy takes too little to read the clock for.
#[inline]
fn replay_or_handle(
    context: &RequestContext<'_>,
    packet_cache: &mut PacketCache,
    packet: &[u8],
    client: Client,
    out: &mut Vec<u8>,
    so_far: &mut Duration,
) -> Handled {
    let Some(key) = context.replay_key(client) else {
        let handled = context.handle(packet, client, out);
        *so_far = context.now.elapsed();
        return handled;
    };
    packet_cache.key = key;
    if let Some(outcome) = packet_cache.replay(packet, context.now, out) {
        context.show_packet(packet, client, outcome.verdict);
        return Handled::Replied(outcome);
    }
    let handled = context.handle(packet, client, out);
    if let Handled::Replied(outcome) = handled {
        packet_cache.keep(packet, out, outcome, context.now);
    }
    *so_far = context.now.elapsed();
    handled
}

async fn reply_later(sender: Arc<DeferredSender>, mut deferred: Deferred, peer: Peer) {
    let DeferredSender {
        server,
        send_buffer,
        stats,
        ..
    } = &*sender;
    let (reply, outcome) = deferred.reply(server).await;
    if let Err(reason) = send_buffer.send(&peer, &reply, &server.accounts) {
        RequestContext::new(server).report_drop(stats, &deferred.packet, deferred.client, reason);
    }
    stats.record(&outcome, deferred.received.elapsed());
}
