//! The bytes of TCP replies that clients have not taken, in our memory and in the kernel's.
//!
//! A client with too many such bytes is not answered until it has read some. No client is made to
//! wait because of another's, so the limit for all clients together is kept in another way: by
//! resetting a connection of the client that has the most.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use nodens_metrics::{self as metrics, Gauge, Registry};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// A connection that holds no more than this is left out of the ledger, so that ordinary replies take no lock.
pub(crate) const UNCOUNTED: usize = 4 << 10;
/// Once a client has this much unsent, its queries wait.
const PAUSE: usize = 1 << 20;
/// Upstreams' answers to its earlier queries still arrive then, and may take it this far.
const PER_CLIENT: usize = 4 << 20;
const TOTAL: usize = 8 << 20;

pub(crate) struct Unsent {
    ledger: Mutex<Ledger>,
    freed: Notify,
    next_id: AtomicU64,
    gauge: Gauge,
}

#[derive(Default)]
struct Ledger {
    total: usize,
    clients: HashMap<IpAddr, Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: usize,
    connections: HashMap<u64, (usize, CancellationToken)>,
}

/// One connection's part. Only the runtime's thread uses it.
pub(crate) struct Account {
    unsent: Arc<Unsent>,
    client: IpAddr,
    id: u64,
    bytes: AtomicUsize,
    /// The connection must be reset. Its bytes count as free from then on.
    pub evicted: CancellationToken,
}

impl Unsent {
    pub(crate) fn new(registry: &mut Registry) -> Arc<Self> {
        Arc::new(Self {
            ledger: Mutex::default(),
            freed: Notify::new(),
            next_id: AtomicU64::new(0),
            gauge: metrics::TCP_UNSENT.register(registry),
        })
    }

    pub(crate) fn open(self: &Arc<Self>, client: IpAddr) -> Account {
        Account {
            unsent: Arc::clone(self),
            client,
            id: self.next_id.fetch_add(1, Relaxed),
            bytes: AtomicUsize::new(0),
            evicted: CancellationToken::new(),
        }
    }
}

impl Ledger {
    fn held_by(&self, client: IpAddr) -> usize {
        self.clients.get(&client).map_or(0, |backlog| backlog.bytes)
    }

    fn insert(&mut self, account: &Account, bytes: usize) {
        let backlog = self.clients.entry(account.client).or_default();
        let entry = (bytes, account.evicted.clone());
        backlog.connections.insert(account.id, entry);
        backlog.bytes += bytes;
        self.total += bytes;
    }

    fn remove(&mut self, client: IpAddr, id: u64) -> Option<CancellationToken> {
        let backlog = self.clients.get_mut(&client)?;
        let (bytes, evicted) = backlog.connections.remove(&id)?;
        backlog.bytes -= bytes;
        self.total -= bytes;
        if backlog.connections.is_empty() {
            self.clients.remove(&client);
        }
        Some(evicted)
    }

    /// The connection to reset, if `grown` has passed a limit.
    fn victim(&self, grown: IpAddr) -> Option<(IpAddr, u64)> {
        if self.total <= TOTAL && self.held_by(grown) <= PER_CLIENT {
            return None;
        }
        let (client, backlog) = self.clients.iter().max_by_key(|(_, held)| held.bytes)?;
        let connections = backlog.connections.iter();
        let (id, _) = connections.max_by_key(|(_, (bytes, _))| bytes)?;
        Some((*client, *id))
    }
}

impl Account {
    /// Something of this connection's that took `before` bytes takes `after`.
    pub(crate) fn resize(&self, before: usize, after: usize) {
        let old = self.bytes.load(Relaxed);
        let new = old - before + after;
        self.bytes.store(new, Relaxed);
        if old == new || old.max(new) <= UNCOUNTED || self.evicted.is_cancelled() {
            return;
        }
        let mut ledger = self.unsent.ledger.lock();
        let mut freed = new < old;
        ledger.remove(self.client, self.id);
        if new > UNCOUNTED {
            ledger.insert(self, new);
        }
        while let Some((client, id)) = ledger.victim(self.client)
            && let Some(evicted) = ledger.remove(client, id)
        {
            evicted.cancel();
            freed = true;
        }
        let total = ledger.total.try_into().unwrap_or(i64::MAX);
        self.unsent.gauge.set(total);
        if freed {
            self.unsent.freed.notify_waiters();
        }
    }

    fn has_room(&self) -> bool {
        self.unsent.ledger.lock().held_by(self.client) < PAUSE
    }

    /// Waits until the client may be given another reply.
    pub(crate) async fn room(&self) {
        while !self.has_room() {
            self.unsent.freed.notified().await;
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.resize(self.bytes.load(Relaxed), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: usize = 64 << 10;

    fn holding(unsent: &Arc<Unsent>, client: u8, bytes: usize) -> Account {
        let account = unsent.open([10, 0, 0, client].into());
        account.resize(0, bytes);
        account
    }

    #[test]
    fn a_client_waits_for_its_own_connections_alone() {
        let unsent = Unsent::new(&mut Registry::default());
        let held = [(); PAUSE / REPLY].map(|()| holding(&unsent, 1, REPLY));
        assert!(!holding(&unsent, 1, 0).has_room());
        assert!(holding(&unsent, 2, REPLY).has_room());
        held[0].resize(REPLY, 0);
        assert!(holding(&unsent, 1, 0).has_room());
    }

    #[test]
    fn past_its_limit_a_client_loses_its_fullest_connection() {
        let unsent = Unsent::new(&mut Registry::default());
        let held = [REPLY, PER_CLIENT - REPLY, REPLY].map(|bytes| holding(&unsent, 1, bytes));
        let evicted = held.each_ref().map(|held| held.evicted.is_cancelled());
        assert_eq!(evicted, [false, true, false]);
    }

    #[test]
    fn the_total_is_kept_at_the_cost_of_those_who_hold_most() {
        let unsent = Unsent::new(&mut Registry::default());
        let early = holding(&unsent, 100, REPLY);
        let greedy: Vec<_> = (0..=255).map(|n| holding(&unsent, n % 20, REPLY)).collect();
        let late = holding(&unsent, 101, REPLY);
        assert_eq!(unsent.ledger.lock().total, TOTAL);
        assert!(!early.evicted.is_cancelled() && !late.evicted.is_cancelled());
        drop((early, greedy, late));
        assert!(unsent.gauge.get() == 0 && unsent.ledger.lock().clients.is_empty());
    }
}
