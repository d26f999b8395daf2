//! The bytes of replies that a client has not taken, in our memory and in the kernel's.
//!
//! A client with too many on TCP is not answered there until it has read some. No client is made to
//! wait because of another's, so the limit for all clients together is kept in another way: by
//! resetting a connection of the client that has the most.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nodens_metrics::{self as metrics, Gauge, Registry};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::Account;

/// A connection that holds no more than this is not counted, so that ordinary replies take no lock.
pub const UNCOUNTED: usize = 4 << 10;
/// Once a client has this much unsent, its TCP queries wait.
const PAUSE: usize = 1 << 20;
/// Upstreams' answers to its earlier queries still arrive then, and may take it this far.
const PER_CLIENT: usize = 4 << 20;
const TOTAL: i64 = 8 << 20;
/// After so long, a client's slow link is tried again.
const UDP_RETRY_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Totals {
    /// The connections that are counted, by the address of their [`Unsent`].
    counted: Mutex<HashMap<usize, Arc<Unsent>>>,
    bytes: Gauge,
}

#[derive(Default)]
pub(crate) struct Held {
    tcp: AtomicUsize,
    tcp_queue: tokio::sync::Mutex<()>,
    tcp_freed: Notify,
    /// What has stayed in a UDP send buffer since a reply last left at once, and since when.
    udp: Mutex<Option<(u32, Instant)>>,
}

/// One TCP connection's part. Only the main thread uses it, and must call [`Self::close`].
pub struct Unsent {
    pub account: Arc<Account>,
    bytes: AtomicUsize,
    /// The connection must be reset. Its bytes count as free from then on.
    pub evicted: CancellationToken,
}

impl Totals {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        Self {
            counted: Mutex::default(),
            bytes: metrics::TCP_UNSENT.register(registry),
        }
    }

    /// The fullest connection of the client that has the most.
    fn fullest(&self) -> Option<Arc<Unsent>> {
        let size = |unsent: &&Arc<Unsent>| {
            let client = unsent.account.unsent.tcp.load(Relaxed);
            (client, unsent.bytes.load(Relaxed))
        };
        self.counted.lock().values().max_by_key(size).cloned()
    }
}

impl Held {
    pub(crate) fn in_udp_buffer(&self, now: Instant) -> u32 {
        let mut udp = self.udp.lock();
        udp.take_if(|(_, since)| *since + UDP_RETRY_AFTER <= now);
        udp.map_or(0, |(bytes, _)| bytes)
    }
}

impl Account {
    /// The client's turn, once it has also read enough of its earlier TCP replies.
    pub async fn tcp_turn(&self) {
        let _first = self.unsent.tcp_queue.lock().await;
        while self.unsent.tcp.load(Relaxed) >= PAUSE {
            self.unsent.tcp_freed.notified().await;
        }
        self.turn().await;
    }

    /// Whether the client may be sent another datagram, when the send buffer has `free` bytes left.
    pub fn has_udp_room(&self, free: u32, now: Instant) -> bool {
        self.unsent.in_udp_buffer(now) <= free / 32
    }

    /// Records how much of a datagram has `stayed` in the send buffer.
    pub fn sent_datagram(&self, stayed: u32, now: Instant) {
        let mut udp = self.unsent.udp.lock();
        let (earlier, since) = udp.unwrap_or((0, now));
        *udp = (stayed > 0).then_some((earlier + stayed, since));
    }
}

impl Unsent {
    pub fn new(account: Arc<Account>) -> Arc<Self> {
        Arc::new(Self {
            account,
            bytes: AtomicUsize::new(0),
            evicted: CancellationToken::new(),
        })
    }

    /// Something of this connection's that took `before` bytes takes `after`.
    pub fn resize(self: &Arc<Self>, before: usize, after: usize) {
        if self.evicted.is_cancelled() {
            return;
        }
        self.set(self.bytes.load(Relaxed) - before + after);
        let totals = &self.account.totals.unsent;
        while (totals.bytes.get() > TOTAL || self.account.unsent.tcp.load(Relaxed) > PER_CLIENT)
            && let Some(fullest) = totals.fullest()
        {
            fullest.close();
        }
    }

    pub fn close(self: &Arc<Self>) {
        self.set(0);
        self.evicted.cancel();
    }

    fn set(self: &Arc<Self>, bytes: usize) {
        let counted = |bytes| if bytes > UNCOUNTED { bytes } else { 0 };
        let (old, new) = (counted(self.bytes.swap(bytes, Relaxed)), counted(bytes));
        if old == new {
            return;
        }
        let (totals, held) = (&self.account.totals.unsent, &self.account.unsent);
        let id = Arc::as_ptr(self).addr();
        if new == 0 {
            totals.counted.lock().remove(&id);
        } else {
            totals.counted.lock().insert(id, Arc::clone(self));
        }
        (totals.bytes).inc_by(new.cast_signed() as i64 - old.cast_signed() as i64);
        held.tcp.store(held.tcp.load(Relaxed) - old + new, Relaxed);
        held.tcp_freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;
    use crate::tests::{accounts, client};
    use crate::{Accounts, now};

    const REPLY: usize = 64 << 10;

    fn holding(accounts: &Accounts, last: u8, bytes: usize) -> Arc<Unsent> {
        let unsent = Unsent::new(client(accounts, last));
        unsent.resize(0, bytes);
        unsent
    }

    #[test]
    fn a_client_waits_for_its_own_connections_alone() {
        let accounts = accounts(1, 1);
        let has_turn = |last| {
            let account = client(&accounts, last);
            let turn = pin!(account.tcp_turn());
            (turn.poll(&mut Context::from_waker(Waker::noop()))).is_ready()
        };
        let held = [(); PAUSE / REPLY].map(|()| holding(&accounts, 1, REPLY));
        assert!(!has_turn(1) && has_turn(2));
        held[0].resize(REPLY, 0);
        assert!(has_turn(1));
    }

    #[test]
    fn past_its_limit_a_client_loses_its_fullest_connection() {
        let accounts = accounts(1, 1);
        let held = [REPLY, PER_CLIENT - REPLY, REPLY].map(|bytes| holding(&accounts, 1, bytes));
        let evicted = held.each_ref().map(|held| held.evicted.is_cancelled());
        assert_eq!(evicted, [false, true, false]);
    }

    #[test]
    fn the_total_is_kept_at_the_cost_of_those_who_hold_most() {
        let accounts = accounts(1, 1);
        let totals = &accounts.totals.unsent;
        let early = holding(&accounts, 100, REPLY);
        let greedy: Vec<_> = (0..=255)
            .map(|n| holding(&accounts, n % 20, REPLY))
            .collect();
        let late = holding(&accounts, 101, REPLY);
        assert_eq!(totals.bytes.get(), TOTAL);
        assert!(!early.evicted.is_cancelled() && !late.evicted.is_cancelled());
        greedy.iter().chain([&early, &late]).for_each(Unsent::close);
        assert!(totals.bytes.get() == 0 && totals.counted.lock().is_empty());
    }

    #[test]
    fn only_a_client_whose_datagrams_keep_staying_is_turned_away_and_not_for_ever() {
        let accounts = accounts(1, 1);
        let [slow, quick] = [1, 2].map(|last| client(&accounts, last));
        let now = now();
        for stayed in [1000, 1000, 0, 1000] {
            slow.sent_datagram(1000, now);
            quick.sent_datagram(stayed, now);
        }
        assert!(slow.has_udp_room(160_000, now));
        assert!(!slow.has_udp_room(64_000, now));
        assert!(quick.has_udp_room(64_000, now));
        assert!(slow.has_udp_room(0, now + UDP_RETRY_AFTER));
    }
}
