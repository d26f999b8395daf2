//! TCP listeners that an old and a new agent can share, and that either leaves without loss.
//!
//! Closing a listener resets the handshakes that it has begun. So an agent that is stopping first
//! steers all new handshakes to the other agent's listener. The kernel steers by a listener's
//! position in the `SO_REUSEPORT` group, and no system call tells which position is ours. The agent
//! finds out by steering to the second and connecting to itself: if that probe arrives here, this
//! agent is the second, and steers to the first instead.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

/// Long enough for a packet to reach the socket that the kernel has already chosen for it.
pub(crate) const DELIVERY_TIME: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// A handshake within the node takes no time, unless a firewall drops it.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// The kernel doubles both. Left alone, it would grow each connection's to megabytes.
const RECEIVE_BUFFER: usize = 4 << 10;
const SEND_BUFFER: usize = 64 << 10;

/// Positions in the group. Told to use one that does not exist, the kernel picks any listener.
const FIRST: u32 = 0;
const SECOND: u32 = 1;
const ANY: u32 = u32::MAX;

fn socket(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    // For UDP it would mean sharing with anyone.
    socket.set_reuse_address(kind == Type::STREAM)?;
    Ok(socket)
}

pub(crate) fn shared_socket(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = socket(address, kind)?;
    socket.set_reuse_port(true)?;
    Ok(socket)
}

/// Whether another server listens at `address` and would share it. An error says why it cannot be
/// had at all. This takes no traffic from that server.
pub fn is_shared(address: SocketAddr) -> io::Result<bool> {
    shared_socket(address, Type::STREAM)?.bind(&address.into())?;
    Ok(socket(address, Type::STREAM)?
        .bind(&address.into())
        .is_err())
}

pub struct Acceptor {
    listener: TcpListener,
    stop: CancellationToken,
    /// Cancelled once a probe has shown that this agent's listeners are in the second position.
    is_second: CancellationToken,
    /// `None` until the stop.
    closing: Option<Closing>,
}

/// The state of a listener that is handing over to another agent.
#[derive(Clone, Copy)]
struct Closing {
    /// [`SECOND`], until that turns out to be this listener, and then [`FIRST`].
    steered_to: u32,
    /// The source address of the probe, until that arrives here.
    probe: Option<SocketAddr>,
    /// Every handshake that was steered here has arrived by then.
    deadline: Instant,
}

impl Closing {
    fn new(steered_to: u32, probe: Option<SocketAddr>) -> Self {
        Self {
            steered_to,
            probe,
            deadline: Instant::now() + DELIVERY_TIME,
        }
    }
}

type Accepted = (TcpStream, SocketAddr);

pub fn bind_tcp(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = shared_socket(address, Type::STREAM)?;
    socket.bind(&address.into())?;
    socket.set_tcp_nodelay(true)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.set_send_buffer_size(SEND_BUFFER)?;
    socket.set_nonblocking(true)?;
    // No `TCP_DEFER_ACCEPT`: it would save 6% of the CPU for a new connection, but a handover
    // would reset the connections that have not sent their query yet.
    socket.listen(4096)?;
    // An agent's steering outlives it, for as long as anyone listens here.
    steer(&socket, ANY);
    Ok(socket.into())
}

impl Acceptor {
    /// `listener` is from [`bind_tcp`].
    pub fn new(listener: OwnedFd, stop: CancellationToken) -> io::Result<Self> {
        Ok(Self {
            listener: TcpListener::from_std(listener.into())?,
            stop,
            is_second: CancellationToken::new(),
            closing: None,
        })
    }

    /// An agent has the same position at all its addresses, so its acceptors share what their probes
    /// find. The one at a cluster IP depends on that, because kube-proxy diverts its own probe.
    pub(crate) fn sharing_position(self, is_second: CancellationToken) -> Self {
        Self { is_second, ..self }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// The next connection. After the stop, those that were already on their way, and then `None`.
    pub async fn accept(&mut self) -> Option<Accepted> {
        while self.closing.is_none() {
            match self.stop.run_until_cancelled(self.next_connection()).await {
                Some(connection) => return Some(connection),
                None => self.closing = Some(self.start_closing().await),
            }
        }
        self.accept_while_closing().await
    }

    async fn next_connection(&self) -> Accepted {
        loop {
            match self.listener.accept().await {
                Ok(connection) => return connection,
                // Out of descriptors, or the client has gone already. Neither lasts.
                Err(_) => sleep(RETRY_AFTER).await,
            }
        }
    }

    async fn start_closing(&self) -> Closing {
        steer(&self.listener, SECOND);
        let probe = timeout(PROBE_TIMEOUT, self.send_probe()).await;
        Closing::new(SECOND, probe.ok().and_then(Result::ok))
    }

    async fn accept_while_closing(&mut self) -> Option<Accepted> {
        loop {
            let closing = self.closing?;
            let is_steered_here = self.is_second.cancelled();
            let (stream, peer) = tokio::select! {
                biased;
                () = is_steered_here, if closing.steered_to == SECOND => {
                    steer(&self.listener, FIRST);
                    self.closing = Some(Closing::new(FIRST, closing.probe));
                    continue;
                }
                () = sleep_until(closing.deadline) => self.take_queued()?,
                connection = self.next_connection() => connection,
            };
            if closing.probe != Some(peer) {
                return Some((stream, peer));
            }
            self.is_second.cancel();
            self.closing = Some(Closing::new(closing.steered_to, None));
        }
    }

    /// A connection that is waiting to be accepted now, whether or not tokio has heard of it.
    fn take_queued(&self) -> Option<Accepted> {
        let (socket, peer) = SockRef::from(&self.listener).accept().ok()?;
        socket.set_nonblocking(true).ok()?;
        Some((TcpStream::from_std(socket.into()).ok()?, peer.as_socket()?))
    }

    /// Connects to this listener's address, and returns the connection's source address.
    async fn send_probe(&self) -> io::Result<SocketAddr> {
        let address = self.address()?;
        let socket = socket(address, Type::STREAM)?;
        socket.set_nonblocking(true)?;
        // This fails if the address has left the node, so the probe never does.
        let mut source = address;
        source.set_port(0);
        socket.bind(&source.into())?;
        let socket = TcpSocket::from_std_stream(socket.into());
        socket.connect(address).await?.local_addr()
    }
}

/// Sends all new handshakes at this address to one of its listeners.
fn steer(socket: &impl AsFd, listener: u32) {
    #[expect(clippy::cast_possible_truncation, reason = "an opcode has 16 bits")]
    let mut choice = [libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: listener,
    }];
    let program = libc::sock_fprog {
        len: 1,
        filter: choice.as_mut_ptr(),
    };
    if let Err(error) = setsockopt(socket, sockopt::AttachReusePortCbpf, &program) {
        tracing::warn!(%error, "a TCP handshake under way may be reset");
    }
}
