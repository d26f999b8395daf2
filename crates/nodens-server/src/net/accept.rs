//! TCP listeners that an old and a new agent can share, and that either leaves without loss.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

/// Long enough for what the kernel had already chosen a socket for to arrive there.
pub(crate) const SETTLE: Duration = Duration::from_millis(20);
/// A handshake within the node takes no time, unless a firewall drops it.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// The kernel doubles both. Left alone, it would grow each connection's to megabytes.
const RECEIVE_BUFFER: usize = 4 << 10;
const SEND_BUFFER: usize = 64 << 10;

/// The kernel numbers the listeners at an address. Told to use one that is not there, it picks any.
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
    closes: Option<Instant>,
    /// Where the connection comes from that shows who is the second listener.
    probe: Option<SocketAddr>,
    /// Cancelled once a probe has shown this agent to be that one.
    is_second: CancellationToken,
    has_turned: bool,
}

impl Acceptor {
    pub fn bind(address: SocketAddr, stop: CancellationToken) -> io::Result<Self> {
        let socket = shared_socket(address, Type::STREAM)?;
        socket.bind(&address.into())?;
        socket.set_tcp_nodelay(true)?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        socket.set_send_buffer_size(SEND_BUFFER)?;
        socket.set_nonblocking(true)?;
        socket.listen(4096)?;
        let acceptor = Self {
            listener: TcpListener::from_std(socket.into())?,
            stop,
            closes: None,
            probe: None,
            is_second: CancellationToken::new(),
            has_turned: false,
        };
        // An agent's steering outlives it, for as long as anyone listens here.
        acceptor.steer_to(ANY);
        Ok(acceptor)
    }

    /// kube-proxy takes a probe to a cluster IP, so that listener goes by what the others learn.
    pub(crate) fn learning_with_others(self, is_second: CancellationToken) -> Self {
        Self { is_second, ..self }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// The next connection. After the stop, those that were already on their way, and then `None`.
    pub async fn accept(&mut self) -> Option<(TcpStream, SocketAddr)> {
        loop {
            let accepted = match self.closes {
                None => self.stop.run_until_cancelled(self.listener.accept()).await,
                Some(closes) if closes <= Instant::now() => Some(Ok(self.take_queued()?)),
                Some(closes) => tokio::select! {
                    biased;
                    () = self.is_second.cancelled(), if !self.has_turned => {
                        self.has_turned = true;
                        self.steer_to(FIRST);
                        self.closes = Some(Instant::now() + SETTLE);
                        continue;
                    }
                    accepted = timeout_at(closes, self.listener.accept()) => accepted.ok(),
                },
            };
            match accepted {
                Some(Ok((_, peer))) if Some(peer) == self.probe => {
                    self.probe = None;
                    self.is_second.cancel();
                    self.closes = Some(Instant::now() + SETTLE);
                }
                Some(Ok(connection)) => return Some(connection),
                // Out of descriptors, or the client has gone already. Neither lasts.
                Some(Err(_)) => sleep(SETTLE).await,
                None if self.closes.is_none() => {
                    // Closing a listener resets the handshakes that it has begun, so new ones must go
                    // to the other agent. No call says which of the two this is; a connection shows it.
                    self.steer_to(SECOND);
                    let probe = timeout(PROBE_TIMEOUT, self.send_probe()).await;
                    self.probe = probe.ok().and_then(Result::ok);
                    self.closes = Some(Instant::now() + SETTLE);
                }
                None => {}
            }
        }
    }

    fn take_queued(&self) -> Option<(TcpStream, SocketAddr)> {
        let (socket, peer) = SockRef::from(&self.listener).accept().ok()?;
        socket.set_nonblocking(true).ok()?;
        Some((TcpStream::from_std(socket.into()).ok()?, peer.as_socket()?))
    }

    /// Connects to this address, and returns from where.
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

    /// Sends all new handshakes at this address to one of its listeners.
    fn steer_to(&self, listener: u32) {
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
        if let Err(error) = setsockopt(&self.listener, sockopt::AttachReusePortCbpf, &program) {
            tracing::warn!(%error, "a TCP handshake under way may be reset");
        }
    }
}
