//! The stores of entries, bounded in bytes.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use nodens_wire::{Name, Question};
use parking_lot::Mutex;

use crate::entry::{Entry, Origin, Served};
use crate::eviction::Ledger;

/// Whom a question is put to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// The route with the longest zone that holds the name.
    Routes,
    /// The cluster's own DNS, for a name that must not reach an outside resolver.
    ClusterDns,
    /// The same server, for a name that its Corefile has a rule for.
    Corefile,
}

/// The name's wire bytes, then the type, then DO, CD and the way that it was asked.
pub struct Key {
    bytes: [u8; 258],
    len: usize,
}

impl Key {
    #[inline]
    pub fn new(question: &Question, via: Via) -> Self {
        let name = question.name.as_bytes();
        let [high, low] = question.qtype.0.to_be_bytes();
        let flags = u8::from(question.dnssec_ok) << 3
            | u8::from(question.checking_disabled) << 2
            | via as u8;
        let mut key = Self {
            bytes: [0; _],
            len: name.len() + 3,
        };
        key.bytes[..name.len()].copy_from_slice(name);
        key.bytes[name.len()..key.len].copy_from_slice(&[high, low, flags]);
        key
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Three stores, so that a flood of failures or of fallback answers evicts no answer.
pub struct Cache {
    pub answers: Store,
    pub fallbacks: Store,
    pub failures: Store,
    purges: AtomicU64,
}

/// Entries have no timer: readers check the age.
pub struct Store {
    /// Readers take no lock here. It has no capacity of its own, because moka knows no clients.
    entries: moka::sync::Cache<Arc<[u8]>, Arc<Entry>>,
    /// Has the same entries, and is locked while either changes.
    ledger: Mutex<Ledger>,
    is_empty: AtomicBool,
}

/// Each pair counts the successes, and then the negative answers and failures.
#[derive(Clone, Copy, Default)]
pub struct CacheStats {
    pub entries: [u64; 2],
    pub evictions: [u64; 2],
    /// Of the answers alone.
    pub bytes: u64,
}

impl Cache {
    pub fn new(bytes: u64) -> Self {
        Self {
            answers: Store::new(bytes),
            fallbacks: Store::new(bytes / 4),
            failures: Store::new(bytes / 8),
            purges: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn purges(&self) -> u64 {
        self.purges.load(Acquire)
    }

    /// Stores a lookup's outcome. An answer removes the question's fallback answer and failure, and a
    /// fallback answer removes its failure. A worse outcome never removes a better one, unless it
    /// [is final](Entry::is_final).
    pub fn put(&self, key: &Key, entry: &Arc<Entry>, client: Option<IpAddr>, now: Instant) {
        let (store, worse): (_, &[&Store]) = match entry.origin {
            Origin::Upstream => (&self.answers, &[&self.fallbacks, &self.failures]),
            Origin::Fallback(_) => (&self.fallbacks, &[&self.failures]),
            Origin::Failure(_) if entry.is_final => (&self.failures, &[&self.answers]),
            Origin::Failure(_) => (&self.failures, &[]),
        };
        if entry.is_cacheable() {
            store.insert(key.as_bytes(), entry, client, now);
        } else {
            store.remove(key.as_bytes());
        }
        for store in worse {
            store.remove(key.as_bytes());
        }
    }

    /// Removes the entries that `should_remove` picks, and returns how many.
    pub fn purge(&self, should_remove: impl Fn(&Name, Via, &Entry) -> bool) -> usize {
        let mut count = 0;
        for store in self.stores() {
            for (key, entry) in &store.entries {
                let via = match key.last().map(|flags| flags & 0b11) {
                    Some(0) => Via::Routes,
                    Some(1) => Via::ClusterDns,
                    _ => Via::Corefile,
                };
                if Name::from_wire(&key).is_some_and(|name| should_remove(&name, via, &entry)) {
                    store.remove(&key);
                    count += 1;
                }
            }
        }
        self.purges.fetch_add(1, Release);
        count
    }

    pub fn stats(&self) -> CacheStats {
        let mut stats = self.answers.ledger.lock().stats;
        for store in [&self.fallbacks, &self.failures] {
            let more = store.ledger.lock().stats;
            for class in 0..2 {
                stats.entries[class] += more.entries[class];
                stats.evictions[class] += more.evictions[class];
            }
        }
        stats
    }

    fn stores(&self) -> [&Store; 3] {
        [&self.answers, &self.fallbacks, &self.failures]
    }
}

impl Store {
    fn new(bytes: u64) -> Self {
        Self {
            entries: moka::sync::Cache::builder().build(),
            ledger: Mutex::new(Ledger::new(bytes)),
            is_empty: true.into(),
        }
    }

    /// The entry as it may be given at `now`, fresh or stale.
    #[inline]
    pub fn served(&self, key: &Key, now: Instant) -> Option<Served> {
        self.get(key.as_bytes())?.served(now)
    }

    #[inline]
    fn get(&self, key: &[u8]) -> Option<Arc<Entry>> {
        // Two of the stores are mostly empty, and then cost a miss nothing.
        if self.is_empty.load(Relaxed) {
            None
        } else {
            self.entries.get(key)
        }
    }

    /// Never on a UDP worker: moka sleeps while its write log is full.
    fn insert(&self, key: &[u8], entry: &Arc<Entry>, client: Option<IpAddr>, now: Instant) {
        let mut ledger = self.ledger.lock();
        let old = self.get(key);
        let key = Arc::<[u8]>::from(key);
        self.entries.insert(Arc::clone(&key), Arc::clone(entry));
        ledger.insert(key, entry, client, old.as_deref());
        while let Some(evicted) = ledger.evict(entry, now) {
            self.entries.invalidate(&evicted);
        }
        self.is_empty.store(ledger.stats.bytes == 0, Relaxed);
    }

    fn remove(&self, key: &[u8]) {
        let mut ledger = self.ledger.lock();
        if let Some(old) = self.get(key) {
            self.entries.invalidate(key);
            ledger.remove(&old);
            self.is_empty.store(ledger.stats.bytes == 0, Relaxed);
        }
    }
}
