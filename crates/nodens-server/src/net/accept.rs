//! TCP listeners that an old and a new agent can share, and that the old one leaves without loss.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

/// Long enough for what the kernel had already chosen a socket for to arrive there.
pub(crate) const SETTLE: Duration = Duration::from_millis(20);
/// The kernel doubles both. Left alone, it would grow each connection's to megabytes.
const RECEIVE_BUFFER: usize = 4 << 10;
const SEND_BUFFER: usize = 64 << 10;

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
        Ok(Self {
            listener: TcpListener::from_std(socket.into())?,
            stop,
            closes: None,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// The next connection. After the stop, those that were already on their way, and then `None`.
    pub async fn accept(&mut self) -> Option<(TcpStream, SocketAddr)> {
        loop {
            let accepted = match self.closes {
                None => self.stop.run_until_cancelled(self.listener.accept()).await,
                Some(closes) if closes <= Instant::now() => return self.take_queued(),
                Some(closes) => timeout_at(closes, self.listener.accept()).await.ok(),
            };
            match accepted {
                Some(Ok(connection)) => return Some(connection),
                // Out of descriptors, or the client has gone already. Neither lasts.
                Some(Err(_)) => sleep(SETTLE).await,
                None if self.closes.is_none() => {
                    self.steer_away();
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

    /// Closing a listener resets the handshakes that it has begun. So new ones are first sent to
    /// the second listener at this address, which is the newer agent's. With only one there, the
    /// kernel ignores the program.
    fn steer_away(&self) {
        #[expect(clippy::cast_possible_truncation, reason = "an opcode has 16 bits")]
        let mut second = [libc::sock_filter {
            code: (libc::BPF_RET | libc::BPF_K) as u16,
            jt: 0,
            jf: 0,
            k: 1,
        }];
        let program = libc::sock_fprog {
            len: 1,
            filter: second.as_mut_ptr(),
        };
        if let Err(error) = setsockopt(&self.listener, sockopt::AttachReusePortCbpf, &program) {
            tracing::warn!(%error, "a TCP handshake under way may be reset");
        }
    }
}
