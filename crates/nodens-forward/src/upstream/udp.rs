//! One exchange over UDP, from a port of its own.

use std::cell::RefCell;
use std::io::{self, Read as _};
use std::net::SocketAddr;
use std::os::fd::AsRawFd as _;
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{SockaddrIn, connect};
use nodens_wire::{Answer, BadAnswer, Edns, Question};
use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout_at};

use crate::error::ExchangeError;
use crate::upstream::Upstream;

const RESEND: Duration = Duration::from_secs(1);
/// For each upstream.
const MAX_IDLE_SOCKETS: usize = 64;

thread_local! {
    /// Some servers send more than they were offered, and a short buffer would cut it silently.
    /// Shared, so that thousands of waiting exchanges do not each hold one.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; u16::MAX.into()]);
}

/// Sockets between exchanges. They have no port then, and get a new one when they are connected:
/// that takes half the system calls of a new socket.
#[derive(Default)]
pub(crate) struct SocketPool(Mutex<Vec<UdpSocket>>);

impl SocketPool {
    /// The kernel picks a random port, takes replies from `address` alone, and reports a closed
    /// port at once.
    fn connect(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        let socket = match self.0.lock().pop() {
            Some(spare) => spare,
            None => UdpSocket::from_std(
                Socket::new(
                    Domain::for_address(address),
                    Type::DGRAM.nonblocking(),
                    None,
                )?
                .into(),
            )?,
        };
        SockRef::from(&socket).connect(&address.into())?;
        Ok(socket)
    }

    /// A socket that holds anything more is closed, so that nothing sent to one port is read at the next.
    fn give_back(&self, socket: UdpSocket) {
        let mut sockets = self.0.lock();
        // The family is `AF_UNSPEC`, which disconnects.
        let nowhere = libc::sockaddr_in {
            sin_family: 0,
            sin_port: 0,
            sin_addr: libc::in_addr { s_addr: 0 },
            sin_zero: [0; 8],
        };
        if sockets.len() < MAX_IDLE_SOCKETS
            && connect(socket.as_raw_fd(), &SockaddrIn::from(nowhere)).is_ok()
        {
            let left = (&*SockRef::from(&socket)).read(&mut [0]);
            if left.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                // Tokio still takes it for readable.
                let _ = socket.try_io(Interest::READABLE, || {
                    Err::<(), _>(io::ErrorKind::WouldBlock.into())
                });
                sockets.push(socket);
            }
        }
    }
}

pub(crate) async fn exchange(
    upstream: &Upstream,
    question: &Question,
    edns: Edns,
) -> Result<Answer, ExchangeError> {
    let socket = upstream.sockets.connect(upstream.target.address)?;
    let answer = exchange_on(&socket, upstream, question, edns).await?;
    upstream.sockets.give_back(socket);
    Ok(answer)
}

async fn exchange_on(
    socket: &UdpSocket,
    upstream: &Upstream,
    question: &Question,
    edns: Edns,
) -> Result<Answer, ExchangeError> {
    let interest = Interest::READABLE | Interest::ERROR;
    let id = rand::random();
    let packet = question.encode(id, edns);
    let receive = || -> io::Result<_> {
        BUFFER.with_borrow_mut(|buffer| {
            (&*SockRef::from(socket))
                .read(buffer)
                .map(|len| Answer::parse(&buffer[..len], id, question))
        })
    };
    let mut tried_tcp = false;
    loop {
        // Not through tokio, which would first wait to hear that a new socket is writable.
        SockRef::from(socket).send(&packet)?;
        let resend = Instant::now() + RESEND;
        while let Ok(received) = timeout_at(resend, socket.async_io(interest, receive)).await {
            match received? {
                Ok(answer) => return Ok(answer),
                Err(BadAnswer::Truncated) => {
                    return Box::pin(upstream.pool.exchange(question, edns)).await;
                }
                Err(bad) => {
                    upstream.metrics.bad_replies.inc();
                    // It may have been cut short without TC. If TCP fails, a good reply may yet come.
                    if bad == BadAnswer::Malformed
                        && !std::mem::replace(&mut tried_tcp, true)
                        && let Ok(Ok(answer)) =
                            timeout_at(resend, Box::pin(upstream.pool.exchange(question, edns)))
                                .await
                    {
                        return Ok(answer);
                    }
                }
            }
        }
    }
}
