//! One exchange over UDP, on a socket of its own.

use std::cell::RefCell;
use std::io::{self, Read as _};
use std::time::Duration;

use nodens_wire::{Answer, BadAnswer, Edns, Question};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout_at};

use crate::upstream::{Failure, Upstream};

const RESEND: Duration = Duration::from_secs(1);

thread_local! {
    /// Some servers send more than they were offered, and a short buffer would cut it silently.
    /// Shared, so that thousands of waiting exchanges do not each hold one.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; u16::MAX.into()]);
}

/// The kernel picks a random port, takes replies from the upstream's address alone because the
/// socket is connected, and reports a closed port at once.
pub(crate) async fn exchange(
    upstream: &Upstream,
    question: &Question,
    edns: Edns,
) -> Result<Answer, Failure> {
    let address = upstream.target.address;
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.connect(&address.into())?;
    let socket = UdpSocket::from_std(socket.into())?;
    let interest = Interest::READABLE | Interest::ERROR;
    let id = rand::random();
    let packet = question.encode(id, edns);
    let receive = || -> io::Result<_> {
        BUFFER.with_borrow_mut(|buffer| {
            (&*SockRef::from(&socket)).read(buffer).map(|len| Answer::parse(&buffer[..len], id, question))
        })
    };
    let mut tried_tcp = false;
    loop {
        // Not through tokio, which would first wait to hear that a new socket is writable.
        SockRef::from(&socket).send(&packet)?;
        let resend = Instant::now() + RESEND;
        while let Ok(received) = timeout_at(resend, socket.async_io(interest, receive)).await {
            match received? {
                Ok(answer) => return Ok(answer),
                Err(BadAnswer::Truncated) => return Box::pin(upstream.pool.exchange(question, edns)).await,
                Err(bad) => {
                    upstream.metrics.bad_replies.inc();
                    // It may have been cut short without TC. If TCP fails, a good reply may yet come.
                    if bad == BadAnswer::Malformed
                        && !std::mem::replace(&mut tried_tcp, true)
                        && let Ok(Ok(answer)) =
                            timeout_at(resend, Box::pin(upstream.pool.exchange(question, edns))).await
                    {
                        return Ok(answer);
                    }
                }
            }
        }
    }
}
