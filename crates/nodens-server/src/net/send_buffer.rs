//! A UDP socket's send buffer, which all clients share.
//!
//! A reply stays there while its client's link is slow, as under a bandwidth limit. Once a quarter
//! of the buffer is taken, replies go out one at a time, and the bytes that stay in the buffer
//! are counted against their client.

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use nodens_account::Accounts;
use nodens_wire::Reason;

use crate::mmsg::{self, Peer};

/// At most what the kernel adds to a reply, beside rounding it up.
const OVERHEAD: usize = 1 << 10;

pub(crate) struct SendBuffer {
    socket: Arc<UdpSocket>,
    /// How much more may be sent before the kernel is asked again.
    room: AtomicUsize,
}

impl SendBuffer {
    pub(crate) fn new(socket: Arc<UdpSocket>) -> Self {
        Self {
            socket,
            room: AtomicUsize::new(0),
        }
    }

    /// Whether the caller may send this reply in a batch. If not, it goes through [`Self::send`].
    #[inline]
    pub(crate) fn take_room(&self, reply: &[u8]) -> bool {
        let size = 2 * reply.len() + OVERHEAD;
        let left = self.room.load(Relaxed).checked_sub(size);
        let left = left.or_else(|| self.measure_room().checked_sub(size));
        // Two threads may race here, which loses count of one reply.
        self.room.store(left.unwrap_or(0), Relaxed);
        left.is_some()
    }

    #[cold]
    fn measure_room(&self) -> usize {
        let buffers = mmsg::buffers(&*self.socket).unwrap_or_default();
        (buffers.send_limit / 4).saturating_sub(buffers.sending) as usize
    }

    pub(crate) fn send(
        &self,
        peer: &Peer,
        reply: &[u8],
        accounts: &Accounts,
    ) -> Result<(), Reason> {
        let send = || peer.send(&self.socket, reply).or(Err(Reason::SendFailed));
        if self.take_room(reply) {
            return send();
        }
        let (account, now) = (accounts.of(peer.address()), Instant::now());
        let measure = || mmsg::buffers(&*self.socket).unwrap_or_default();
        let before = measure();
        if !account.has_udp_room((before.send_limit / 2).saturating_sub(before.sending), now) {
            return Err(Reason::SendBufferFull);
        }
        send()?;
        account.sent_datagram(measure().sending.saturating_sub(before.sending), now);
        Ok(())
    }
}
