//! A UDP worker: one thread, blocked on one socket. It never waits for anything else.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use nix::sys::socket::{setsockopt, sockopt};
use nodens_wire::{MAX_UDP, Query, Rcode, Reason, Reply, Transport};
use socket2::{SockRef, Type};

use crate::limits::share::Stopwatch;
use crate::limits::shedding::{BEHIND, COSTLY, PER_MISS, Shedder, Treatment};
use crate::mmsg::{self, BATCH, Batch, Peer};
use crate::net::accept::shared_socket;
use crate::net::packet_cache::PacketCache;
use crate::net::scheduling::ask_for_short_slices;
use crate::net::send_buffer::SendBuffer;
use crate::net::watchdog::Watchdog;
use crate::request::{Client, Deferred, Handled, RequestContext};
use crate::server::Server;
use crate::telemetry::stats::{Count, WorkerStats};

/// Holds a burst, and what arrives during a handover.
const BUFFER_BYTES: usize = 4 << 20;
/// What a small datagram takes of that, with the kernel's overhead.
const DATAGRAM_BYTES: u32 = 768;
/// A smaller batch has emptied the queue, and has kept nobody waiting for long.
const TIMED_BATCH: usize = 8;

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
    let mut shedder = Shedder::new(Instant::now());
    while !ended {
        // An error here is a signal, or the echo of an earlier datagram's failure.
        let Ok(slots) = batch.receive(socket) else {
            continue;
        };
        packet_cache.enter(server.epoch());
        let context = RequestContext::new(server);
        let mut misses = Vec::new();
        batches.add(1);
        let count = slots.len();
        let started = (count >= TIMED_BATCH).then(|| Stopwatch::start(context.now));
        let mut lap = context.now;
        let is_timing = shedder.is_timing(context.now);
        for slot in slots {
            if slot.is_end() {
                ended = true;
                break;
            }
            let peer = slot.peer;
            let client = client(&peer);
            let (query, reply) = slot.query_and_reply();
            let mut handle = |reply: &mut Vec<u8>| {
                replay_or_handle(&context, &mut packet_cache, query, client, reply)
            };
            let handled = if is_timing {
                within_share(&mut shedder, client, &mut lap, query, reply, handle)
            } else {
                handle(reply)
            };
            match handled {
                Handled::Replied(outcome) => outcomes.push(outcome),
                Handled::Dropped(reason) => context.report_drop(stats, query, client, reason),
                Handled::Deferred(deferred) => {
                    reply.clear();
                    misses.push((deferred, peer));
                }
            }
            if !reply.is_empty() && !sender.send_buffer.take_room(reply) {
                if let Err(reason) = sender.send_buffer.send_sparingly(&peer, reply) {
                    context.report_drop(stats, query, client, reason);
                }
                reply.clear();
            }
        }
        batch.send(socket, |query, peer| {
            context.report_drop(stats, query, client(peer), Reason::SendFailed);
        });
        if !misses.is_empty() {
            // One wake-up for the whole batch.
            let sender = Arc::clone(sender);
            server.runtime.spawn(async move {
                for (deferred, peer) in misses {
                    tokio::spawn(reply_later(Arc::clone(&sender), deferred, peer));
                }
            });
        }
        let took = context.now.elapsed();
        for outcome in outcomes.drain(..) {
            stats.record(&outcome, took);
        }
        let behind =
            started.is_some_and(|started| is_behind(socket, count, started, context.now + took));
        shedder.observe(behind, context.now);
    }
}

/// Judges by a batch of `count` queries that has just ended, and by the queue.
fn is_behind(socket: &UdpSocket, count: usize, started: Stopwatch, now: Instant) -> bool {
    let buffers = (count == BATCH).then(|| mmsg::buffers(socket).ok());
    let buffers = buffers.flatten().unwrap_or_default();
    let batches = 1 + buffers.received / DATAGRAM_BYTES / u32::try_from(BATCH).unwrap_or(1);
    buffers.received > buffers.receive_limit / 2
        || started.worked(BEHIND / batches, now) * batches > BEHIND
}

/// Handles the query if its client is within its share, and charges the client for the time. `lap`
/// is when the previous query was done, and is moved on to when this one is.
fn within_share(
    shedder: &mut Shedder,
    client: Client,
    lap: &mut Instant,
    query: &[u8],
    reply: &mut Vec<u8>,
    handle: impl FnOnce(&mut Vec<u8>) -> Handled,
) -> Handled {
    match shedder.treat(client.address, *lap) {
        Treatment::Answer => {
            let stopwatch = Stopwatch::start(*lap);
            let handled = handle(reply);
            let bytes = reply.len().try_into().unwrap_or(u16::MAX);
            *lap = Instant::now();
            let mut work = stopwatch.worked(COSTLY, *lap);
            if matches!(handled, Handled::Deferred(_)) {
                work += PER_MISS;
            }
            shedder.charge(client.address, work, bytes, *lap);
            return handled;
        }
        Treatment::Truncate => truncate(query, reply),
        Treatment::Drop => {}
    }
    *lap = Instant::now();
    Handled::Dropped(Reason::OverShare)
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

#[inline]
fn replay_or_handle(
    context: &RequestContext<'_>,
    packet_cache: &mut PacketCache,
    packet: &[u8],
    client: Client,
    out: &mut Vec<u8>,
) -> Handled {
    if !context.may_replay(client) {
        return context.handle(packet, client, out);
    }
    if let Some(outcome) = packet_cache.replay(packet, context.now, out) {
        context.show_packet(packet, client, outcome.verdict);
        return Handled::Replied(outcome);
    }
    let handled = context.handle(packet, client, out);
    if let Handled::Replied(outcome) = handled {
        packet_cache.keep(packet, out, outcome, context.now);
    }
    handled
}

async fn reply_later(sender: Arc<DeferredSender>, mut deferred: Deferred, peer: Peer) {
    let DeferredSender {
        server,
        socket,
        send_buffer,
        stats,
    } = &*sender;
    let (reply, outcome) = deferred.reply(server).await;
    let sent = if send_buffer.take_room(&reply) {
        peer.send(socket, &reply).map_err(|_| Reason::SendFailed)
    } else {
        send_buffer.send_sparingly(&peer, &reply)
    };
    if let Err(reason) = sent {
        RequestContext::new(server).report_drop(stats, &deferred.packet, deferred.client, reason);
    }
    stats.record(&outcome, deferred.received.elapsed());
}
