//! The sockets for exchanges with upstreams. Each exchange over UDP has a port of its own.

use std::cell::RefCell;
use std::io::{self, Read as _};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nodens_config::{Protocol, Target};
use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::{TcpStream, UdpSocket};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

/// For all upstreams together.
const MAX_IDLE_SOCKETS: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

thread_local! {
    /// Some servers send more than they were offered, and a short buffer would cut it silently.
    /// Shared, so that thousands of waiting exchanges do not each hold one.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; u16::MAX.into()]);
}

/// Opens a TCP connection, and makes TLS's handshake if the target has that.
pub(crate) async fn connect(target: &Target) -> io::Result<impl AsyncRead + AsyncWrite + use<>> {
    let stream = TcpStream::connect(target.address).await?;
    stream.set_nodelay(true)?;
    let Protocol::Tls(tls) = &target.protocol else {
        return Ok(Either::Left(stream));
    };
    // Boxed, so that a plain connection does not carry TLS's state.
    let handshake = TlsConnector::from(tls.client_config()).connect(tls.server_name(), stream);
    Ok(Either::Right(Box::new(Box::pin(handshake).await?)))
}

/// Sockets between exchanges. They have no port then, and get a new one when they are connected:
/// that takes half the system calls of a new socket.
#[derive(Default)]
pub(crate) struct SocketPool {
    /// `Some` while a task is waiting to close them.
    idle: Mutex<Option<Vec<UpstreamSocket>>>,
}

pub(crate) struct UpstreamSocket {
    socket: UdpSocket,
    domain: Domain,
}

impl SocketPool {
    /// The kernel picks a random port, takes replies from `address` alone, and reports a closed
    /// port at once.
    pub(crate) fn connect(&self, address: SocketAddr) -> io::Result<UpstreamSocket> {
        let domain = Domain::for_address(address);
        let idle = self.idle.lock().as_mut().and_then(|idle| {
            let at = idle.iter().rposition(|socket| socket.domain == domain)?;
            Some(idle.swap_remove(at))
        });
        let socket = if let Some(idle) = idle {
            idle.socket
        } else {
            UdpSocket::from_std(nonblocking_socket(domain)?.into())?
        };
        SockRef::from(&socket).connect(&address.into())?;
        Ok(UpstreamSocket { socket, domain })
    }

    pub(crate) fn give_back(self: &Arc<Self>, socket: UpstreamSocket) {
        let mut idle = self.idle.lock();
        let idle = idle.get_or_insert_with(|| {
            // Closing all of them costs a busy pool a few new sockets, and needs no ages.
            let pool = Arc::clone(self);
            tokio::spawn(async move {
                tokio::time::sleep(IDLE_TIMEOUT).await;
                *pool.idle.lock() = None;
            });
            Vec::new()
        });
        if idle.len() < MAX_IDLE_SOCKETS && socket.disconnect() {
            idle.push(socket);
        }
    }
}

#[cfg(target_os = "linux")]
fn nonblocking_socket(domain: Domain) -> io::Result<Socket> {
    Socket::new(domain, Type::DGRAM.nonblocking(), None)
}

#[cfg(not(target_os = "linux"))]
fn nonblocking_socket(domain: Domain) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

impl UpstreamSocket {
    /// Not through tokio, which would first wait to hear that a new socket is writable.
    pub(crate) fn send(&self, packet: &[u8]) -> io::Result<()> {
        SockRef::from(&self.socket).send(packet).map(drop)
    }

    /// What `parse` makes of the next datagram.
    pub(crate) async fn receive_with<T>(&self, parse: impl Fn(&[u8]) -> T) -> io::Result<T> {
        let read = || {
            BUFFER.with_borrow_mut(|buffer| {
                let len = (&*SockRef::from(&self.socket)).read(buffer)?;
                Ok(parse(&buffer[..len]))
            })
        };
        let interest = Interest::READABLE | Interest::ERROR;
        self.socket.async_io(interest, read).await
    }

    /// Only Linux is known to give up a socket's port, so elsewhere no socket is used twice.
    #[cfg(not(target_os = "linux"))]
    #[expect(clippy::unused_self, reason = "the signature is that of Linux")]
    fn disconnect(&self) -> bool {
        false
    }

    /// Gives up the socket's port. Returns whether the socket can be used again: it must be empty,
    /// so that nothing sent to its last port is read at the next.
    #[cfg(target_os = "linux")]
    fn disconnect(&self) -> bool {
        use std::os::fd::AsRawFd as _;

        use nix::libc;
        use nix::sys::socket::{SockaddrIn, connect};

        // The family is `AF_UNSPEC`.
        let nowhere = libc::sockaddr_in {
            sin_family: 0,
            sin_port: 0,
            sin_addr: libc::in_addr { s_addr: 0 },
            sin_zero: [0; 8],
        };
        if connect(self.socket.as_raw_fd(), &SockaddrIn::from(nowhere)).is_err() {
            return false;
        }
        let left = (&*SockRef::from(&self.socket)).read(&mut [0]);
        // Tokio still takes it for readable.
        let _ = self.socket.try_io(Interest::READABLE, || {
            Err::<(), _>(io::ErrorKind::WouldBlock.into())
        });
        left.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}
