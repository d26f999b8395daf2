//! Which entry makes room for a new one. No I/O.
//!
//! Each entry counts against one client. A few entries are drawn at random, and the one that ranks
//! highest goes. The new entry is always among them, so it never pushes out one that ranks lower.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nodens_wire::AnswerKind;

use crate::entry::{Entry, Freshness};
use crate::store::CacheStats;

/// What moka, the ledger and the allocator spend on an entry, besides its key and records.
const OVERHEAD: usize = 480;
const DRAWS: usize = 8;
/// Clients that hold less than one part in this many are equals. Otherwise, the leftovers of
/// hundreds of pods that have gone would leave a busy pod no more room than each of them has.
const SMALL_SHARE: u64 = 8;
/// An answer that nobody asked for again before it expired is worth this many times less.
const UNWANTED: u64 = 4;

/// A client's address, folded to fit an atomic. The agent's own lookups have 0.
type ClientId = u64;

#[expect(clippy::cast_possible_truncation, reason = "both halves are used")]
fn id(client: IpAddr) -> ClientId {
    match client {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64) as u64 ^ address.to_bits() as u64,
    }
}

/// The part of an entry that changes while it is cached.
#[derive(Default)]
pub(crate) struct Usage {
    /// Its age at its last use, in milliseconds. 0 if it has had none since it was fetched.
    last_used: AtomicU32,
    last_client: AtomicU64,
    /// Its index in [`Ledger::slots`].
    slot: AtomicUsize,
}

impl Usage {
    #[inline]
    pub(crate) fn mark(&self, client: IpAddr, age: Duration) {
        let age = u32::try_from(age.as_millis()).unwrap_or(u32::MAX);
        self.last_used.fetch_max(age, Relaxed);
        self.last_client.store(id(client), Relaxed);
    }
}

struct Slot {
    key: Arc<[u8]>,
    entry: Arc<Entry>,
    owner: ClientId,
}

impl Slot {
    fn size(&self) -> u64 {
        (OVERHEAD + self.key.len() + self.entry.answer.size()) as u64
    }

    /// An index for the pairs in [`CacheStats`].
    fn class(&self) -> usize {
        usize::from(self.entry.answer.kind != AnswerKind::Positive)
    }
}

pub(crate) struct Ledger {
    capacity: u64,
    slots: Vec<Slot>,
    /// The bytes of each client's entries.
    held: HashMap<ClientId, u64>,
    random: fastrand::Rng,
    pub stats: CacheStats,
}

impl Ledger {
    pub(crate) fn new(capacity: u64) -> Self {
        Self {
            capacity,
            slots: Vec::new(),
            held: HashMap::default(),
            random: fastrand::Rng::with_seed(0),
            stats: CacheStats::default(),
        }
    }

    /// An entry that replaces an `old` one keeps its owner, and counts as asked for again.
    pub(crate) fn insert(
        &mut self,
        key: Arc<[u8]>,
        entry: &Arc<Entry>,
        client: Option<IpAddr>,
        old: Option<&Entry>,
    ) {
        let client = client.map(id);
        let old_owner = old.map(|old| self.take(old.usage.slot.load(Relaxed)).owner);
        let owner = old_owner.or(client).unwrap_or_default();
        let usage = &entry.usage;
        usage.last_client.store(client.unwrap_or(owner), Relaxed);
        usage.last_used.store(old.is_some().into(), Relaxed);
        usage.slot.store(self.slots.len(), Relaxed);
        let slot = Slot {
            key,
            entry: Arc::clone(entry),
            owner,
        };
        self.stats.bytes += slot.size();
        self.stats.entries[slot.class()] += 1;
        *self.held.entry(owner).or_default() += slot.size();
        self.slots.push(slot);
    }

    pub(crate) fn remove(&mut self, entry: &Entry) {
        self.take(entry.usage.slot.load(Relaxed));
    }

    /// If the entries do not fit since `new` came, removes one and returns its key.
    pub(crate) fn evict(&mut self, new: &Entry, now: Instant) -> Option<Arc<[u8]>> {
        if self.stats.bytes <= self.capacity {
            return None;
        }
        // They did fit before it came, so it is still there.
        let new = new.usage.slot.load(Relaxed);
        let mut worst = (self.rank(new, now), new);
        if self.slots[new].size() <= self.capacity {
            for _ in 0..DRAWS {
                let drawn = self.random.usize(..self.slots.len());
                worst = worst.max((self.rank(drawn, now), drawn));
            }
        }
        let evicted = self.take(worst.1);
        self.stats.evictions[evicted.class()] += 1;
        Some(evicted.key)
    }

    /// First goes what can never be given again, then what belongs to the client that holds the
    /// most, and then what has been unused for longest.
    fn rank(&mut self, at: usize, now: Instant) -> (bool, u64, Duration) {
        let mut held = self.pass_to_lighter_client(at);
        let entry = &self.slots[at].entry;
        let age = entry.age(now);
        let last_used = Duration::from_millis(entry.usage.last_used.load(Relaxed).into());
        let freshness = entry.freshness(age);
        if freshness == Some(Freshness::Stale) && last_used.is_zero() {
            held *= UNWANTED;
        }
        (
            freshness.is_none(),
            held.max(self.capacity / SMALL_SHARE),
            age.saturating_sub(last_used),
        )
    }

    /// An entry that a second client has used counts against whichever of the two holds less.
    /// Returns what its owner then holds.
    fn pass_to_lighter_client(&mut self, at: usize) -> u64 {
        let slot = &self.slots[at];
        let (owner, size) = (slot.owner, slot.size());
        let other = slot.entry.usage.last_client.load(Relaxed);
        let held = self.held[&owner];
        if other == owner || held <= size + self.held.get(&other).unwrap_or(&0) {
            return held;
        }
        self.release(owner, size);
        self.slots[at].owner = other;
        let held = self.held.entry(other).or_default();
        *held += size;
        *held
    }

    fn take(&mut self, at: usize) -> Slot {
        let slot = self.slots.swap_remove(at);
        if let Some(moved) = self.slots.get(at) {
            moved.entry.usage.slot.store(at, Relaxed);
        }
        self.stats.bytes -= slot.size();
        self.stats.entries[slot.class()] -= 1;
        self.release(slot.owner, slot.size());
        slot
    }

    fn release(&mut self, owner: ClientId, size: u64) {
        match self.held[&owner] - size {
            0 => self.held.remove(&owner),
            left => self.held.insert(owner, left),
        };
    }
}

#[cfg(test)]
mod tests {
    use nodens_wire::{Question, Type};

    use super::*;
    use crate::{Cache, CachePolicy, Key, Origin, Via};

    /// A cache with room for about 1,000 answers, and a clock that moves 1 ms for each query.
    struct Node {
        cache: Cache,
        now: Instant,
    }

    impl Node {
        fn new() -> Self {
            Self {
                cache: Cache::new(510_000),
                now: Instant::now(),
            }
        }

        /// Asks for `count` names in `zone`, and returns how many the cache had, fresh or stale.
        fn ask(&mut self, client: u8, zone: &str, count: usize, ttl: u32) -> usize {
            let client = IpAddr::from([10, 0, 0, client]);
            let is_cached = |n: &usize| {
                self.now += Duration::from_millis(1);
                let question = Question::new(format!("{n}.{zone}").parse().unwrap(), Type::A);
                let key = Key::new(&question, Via::Routes);
                if let Some(served) = self.cache.answers.served(&key, self.now) {
                    served.mark_used(client);
                    return true;
                }
                let answer = crate::testing::address(&question, 1, ttl);
                let entry = Entry::new(answer, Origin::Upstream, &CachePolicy::default(), self.now);
                (self.cache).put(&key, &Arc::new(entry), Some(client), self.now);
                assert!(self.cache.stats().bytes <= 510_000);
                false
            };
            (0..count).filter(is_cached).count()
        }
    }

    #[test]
    fn floods_of_live_or_expired_names_push_out_neither_fresh_nor_stale_answers() {
        for (own_ttl, flood_ttl) in [(3600, 3600), (3600, 1), (1, 3600), (1, 1)] {
            let mut node = Node::new();
            node.ask(1, "quiet", 50, own_ttl);
            node.ask(2, "flood", 5000, flood_ttl);
            node.ask(3, "another", 5000, flood_ttl);
            assert_eq!(node.ask(1, "quiet", 50, own_ttl), 50);
        }
    }

    #[test]
    fn an_answer_that_the_flooder_fetched_stays_for_a_neighbour_that_has_used_it() {
        let mut node = Node::new();
        node.ask(2, "shared", 50, 3600);
        node.ask(1, "shared", 50, 3600);
        node.ask(2, "flood", 5000, 3600);
        assert_eq!(node.ask(1, "shared", 50, 3600), 50);
    }

    #[test]
    fn a_busy_client_gets_room_from_what_nobody_wants() {
        // Who left the cache full, how long ago, and how many names the busy client must then keep.
        for (pods, seconds, names) in [(1, 10, 700), (200, 10, 100), (200, 4000, 900)] {
            let mut node = Node::new();
            for pod in 0..pods {
                node.ask(pod, &format!("gone-{pod}"), 1000 / usize::from(pods), 1);
            }
            node.now += Duration::from_secs(seconds);
            let hits = [(); 8].map(|()| node.ask(255, "busy", names, 3600));
            assert_eq!(hits[7], names, "{pods} pods, {seconds} s: {hits:?}");
        }
    }

    #[test]
    fn a_clients_popular_names_outlast_its_own_flood() {
        let mut node = Node::new();
        node.ask(1, "popular", 20, 3600);
        for round in 0..100 {
            node.ask(1, &format!("flood-{round}"), 50, 3600);
            assert_eq!(node.ask(1, "popular", 20, 3600), 20);
        }
    }
}
