//! A UDP worker: one thread, blocked on one socket. It never waits for anything else.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::thread::JoinHandle;

use nix::sys::socket::{setsockopt, sockopt};
use nodens_wire::{Reason, Transport};
use socket2::{SockRef, Type};

use crate::Server;
use crate::net::accept::shared_socket;
use crate::net::mmsg::{BATCH, Batch, Peer};
use crate::net::packet_cache::PacketCache;
use crate::net::watchdog::Watchdog;
use crate::request::{Client, Deferred, Handled, RequestContext};
use crate::telemetry::stats::{Count, WorkerStats};

/// Holds a burst, and what arrives during a handover.
const BUFFER_BYTES: usize = 4 << 20;

pub(crate) struct Worker {
    socket: Arc<UdpSocket>,
    thread: JoinHandle<()>,
}

pub(crate) fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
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
    /// The runtime's own.
    stats: Arc<WorkerStats>,
}

fn work(stats: &WorkerStats, batches: &Count, sender: &Arc<DeferredSender>) {
    let DeferredSender { server, socket, .. } = &**sender;
    let mut batch = Batch::new();
    let mut outcomes = Vec::with_capacity(BATCH);
    let mut ended = false;
    let mut packet_cache = PacketCache::new();
    while !ended {
        // An error here is a signal, or the echo of an earlier datagram's failure.
        let Ok(slots) = batch.receive(socket) else {
            continue;
        };
        packet_cache.enter(server.epoch());
        let context = RequestContext::new(server);
        let mut misses = Vec::new();
        batches.add(1);
        for slot in slots {
            if slot.is_end() {
                ended = true;
                break;
            }
            let client = client(&slot.peer);
            let (query, reply) = slot.query_and_reply();
            match replay_or_handle(&context, &mut packet_cache, query, client, reply) {
                Handled::Replied(outcome) => outcomes.push(outcome),
                Handled::Dropped(reason) => context.report_drop(stats, query, client, reason),
                Handled::Deferred(deferred) => {
                    reply.clear();
                    misses.push((deferred, slot.peer));
                }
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
        stats,
    } = &*sender;
    let (reply, outcome) = deferred.reply(server).await;
    if peer.send(socket, &reply).is_err() {
        let context = RequestContext::new(server);
        context.report_drop(stats, &deferred.packet, deferred.client, Reason::SendFailed);
    }
    stats.record(&outcome, deferred.received.elapsed());
}
