//! The stores of entries, bounded in bytes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use moka::policy::EvictionPolicy;
use nodens_wire::{AnswerKind, Name, Question};

use crate::entry::{Entry, Origin, Served};

/// What moka and the allocator spend on an entry, besides its key and records.
const OVERHEAD: usize = 480;

/// Whom a question is put to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// The route with the longest zone that holds the name.
    Routes,
    /// The cluster's own DNS, for a name that must not reach an outside resolver.
    ClusterDns,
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
        let flags = u8::from(question.dnssec_ok) << 2
            | u8::from(question.checking_disabled) << 1
            | u8::from(via == Via::ClusterDns);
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

/// Entries have no timer: readers check the age, and what has expired is the first to be evicted
/// because nobody reads it.
pub struct Store {
    entries: moka::sync::Cache<Arc<[u8]>, Arc<Entry>>,
    /// How many entries of each [`class`] were inserted and not removed by us. Comparing that with
    /// what is there counts the evictions. moka's eviction listener would run on the UDP workers.
    kept: [AtomicU64; 2],
}

/// The counts are by [`class`].
#[derive(Default)]
pub struct CacheStats {
    pub entries: [u64; 2],
    pub evictions: [u64; 2],
    /// Of the answers alone.
    pub bytes: u64,
}

/// 0 for a success, 1 for a negative answer or a failure.
fn class(entry: &Entry) -> usize {
    usize::from(entry.answer.kind != AnswerKind::Positive)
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
    /// fallback answer removes its failure. A worse outcome never removes a better one.
    pub fn put(&self, key: &Key, entry: &Arc<Entry>) {
        let (store, worse): (_, &[&Store]) = match entry.origin {
            Origin::Upstream => (&self.answers, &[&self.fallbacks, &self.failures]),
            Origin::Fallback(_) => (&self.fallbacks, &[&self.failures]),
            Origin::Failure(_) => (&self.failures, &[]),
        };
        store.set(
            key.as_bytes(),
            entry.is_cacheable().then(|| Arc::clone(entry)),
        );
        for store in worse {
            store.set(key.as_bytes(), None);
        }
    }

    /// Removes the entries that `should_remove` picks, and returns how many.
    pub fn purge(&self, should_remove: impl Fn(&Name, Via, &Entry) -> bool) -> usize {
        let mut count = 0;
        for store in self.stores() {
            for (key, entry) in &store.entries {
                let via = if key.last().is_some_and(|flags| flags & 1 == 1) {
                    Via::ClusterDns
                } else {
                    Via::Routes
                };
                if Name::from_wire(&key).is_some_and(|name| should_remove(&name, via, &entry)) {
                    store.set(&key, None);
                    count += 1;
                }
            }
        }
        self.purges.fetch_add(1, Release);
        count
    }

    pub fn stats(&self) -> CacheStats {
        let mut stats = CacheStats::default();
        for store in self.stores() {
            store.entries.run_pending_tasks();
            for (_, entry) in &store.entries {
                stats.entries[class(&entry)] += 1;
            }
        }
        stats.evictions = [0, 1].map(|class| {
            let kept = self.stores().map(|store| store.kept[class].load(Relaxed));
            kept.iter()
                .sum::<u64>()
                .saturating_sub(stats.entries[class])
        });
        stats.bytes = self.answers.entries.weighted_size();
        stats
    }

    fn stores(&self) -> [&Store; 3] {
        [&self.answers, &self.fallbacks, &self.failures]
    }
}

impl Store {
    fn new(bytes: u64) -> Self {
        let entries = moka::sync::Cache::<Arc<[u8]>, Arc<Entry>>::builder()
            .max_capacity(bytes)
            .weigher(|key, entry| {
                (OVERHEAD + key.len() + entry.answer.size())
                    .try_into()
                    .unwrap_or(u32::MAX)
            })
            // TinyLFU would turn new names away from a cache that stale entries keep full.
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Self {
            entries,
            kept: Default::default(),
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
        let is_empty = self.kept.iter().all(|kept| kept.load(Relaxed) == 0);
        if is_empty {
            None
        } else {
            self.entries.get(key)
        }
    }

    /// Replaces or removes the entry. Never on a UDP worker: moka sleeps while its write log is full.
    fn set(&self, key: &[u8], entry: Option<Arc<Entry>>) {
        let old = self.get(key);
        match entry {
            Some(entry) => {
                self.kept[class(&entry)].fetch_add(1, Relaxed);
                self.entries.insert(key.into(), entry);
            }
            None if old.is_some() => self.entries.invalidate(key),
            None => {}
        }
        if let Some(old) = old {
            self.kept[class(&old)].fetch_sub(1, Relaxed);
        }
    }
}
