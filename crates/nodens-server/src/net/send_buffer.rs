//! A UDP socket's send buffer, which all clients share.
//!
//! A reply stays there while its client's link is slow, as under a bandwidth limit. Once a quarter
//! of the buffer is taken, replies go out one at a time, and the bytes that stay in the buffer
//! are counted against their client.

use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nodens_wire::Reason;
use parking_lot::Mutex;

use crate::mmsg::{self, Peer};

/// At most what the kernel adds to a reply, beside rounding it up.
const OVERHEAD: usize = 1 << 10;
/// After so long, a client's link is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct SendBuffer {
    socket: Arc<UdpSocket>,
    /// How much more may be sent before the kernel is asked again.
    room: AtomicUsize,
    slow_clients: Mutex<SlowClients>,
}

/// For each client, the bytes that have stayed since one of its replies last left at once.
struct SlowClients {
    queued: HashMap<IpAddr, u32>,
    since: Instant,
}

impl SendBuffer {
    pub(crate) fn new(socket: Arc<UdpSocket>) -> Self {
        Self {
            socket,
            room: AtomicUsize::new(0),
            slow_clients: Mutex::new(SlowClients::new(Instant::now())),
        }
    }

    /// Whether the caller may send this reply itself. If not, it goes through [`Self::send_sparingly`].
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

    #[cold]
    pub(crate) fn send_sparingly(&self, peer: &Peer, reply: &[u8]) -> Result<(), Reason> {
        let mut slow_clients = self.slow_clients.lock();
        let measure = || mmsg::buffers(&*self.socket).unwrap_or_default();
        let before = measure();
        let free = (before.send_limit / 2).saturating_sub(before.sending);
        if !slow_clients.admits(peer.address(), free, Instant::now()) {
            return Err(Reason::SendBufferFull);
        }
        peer.send(&self.socket, reply)
            .map_err(|_| Reason::SendFailed)?;
        let stayed = measure().sending.saturating_sub(before.sending);
        slow_clients.record(peer.address(), stayed);
        Ok(())
    }
}

impl SlowClients {
    fn new(now: Instant) -> Self {
        Self {
            queued: HashMap::new(),
            since: now,
        }
    }

    fn admits(&mut self, client: IpAddr, free: u32, now: Instant) -> bool {
        if now >= self.since + RETRY_AFTER {
            *self = Self::new(now);
        }
        self.queued
            .get(&client)
            .is_none_or(|&queued| queued < free / 32)
    }

    fn record(&mut self, client: IpAddr, stayed: u32) {
        if stayed == 0 {
            self.queued.remove(&client);
        } else {
            *self.queued.entry(client).or_default() += stayed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_client_whose_replies_keep_staying_is_turned_away_and_not_for_ever() {
        let now = Instant::now();
        let [slow, quick] = [[10, 0, 0, 1], [10, 0, 0, 2]].map(IpAddr::from);
        let mut slow_clients = SlowClients::new(now);
        for stayed in [1000, 1000, 0, 1000] {
            slow_clients.record(slow, 1000);
            slow_clients.record(quick, stayed);
        }
        assert!(slow_clients.admits(slow, 160_000, now));
        assert!(!slow_clients.admits(slow, 64_000, now));
        assert!(slow_clients.admits(quick, 64_000, now));
        assert!(slow_clients.admits(slow, 0, now + RETRY_AFTER));
    }
}
