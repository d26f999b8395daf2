//! A thread's own view of the entries that it has just used.
//!
//! A read of moka hashes with a keyed cipher, reads the clock and posts to a channel, which is a
//! third of the work of a cache hit. With this in front, a hot name pays that once a second: often
//! enough to keep its place in the LRU order.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashSet, HashSetExt as _};

use crate::cache::{Cache, Key};
use crate::entry::Entry;
use crate::{Freshness, Served};

const LIFETIME: Duration = Duration::from_secs(1);
/// These two bound what a thread can keep alive after the cache has evicted it.
const MAX_ENTRIES: usize = 1792;
const MAX_ENTRY_BYTES: usize = 1024;

pub struct Recent(RefCell<State>);

struct State {
    entries: HashSet<ByKey>,
    since: Instant,
    purges: u64,
}

impl Default for Recent {
    fn default() -> Self {
        Self(RefCell::new(State {
            entries: HashSet::with_capacity(MAX_ENTRIES),
            since: Instant::now(),
            purges: 0,
        }))
    }
}

impl Recent {
    #[inline]
    pub(crate) fn get(&self, cache: &Cache, key: &Key, now: Instant) -> Option<Served> {
        let (mut state, purges) = (self.0.borrow_mut(), cache.purges());
        if state.purges != purges || now >= state.since + LIFETIME {
            state.entries.clear();
            (state.since, state.purges) = (now, purges);
        }
        // One that has expired may have a successor in the cache.
        let held = state.entries.get(key.as_bytes()).and_then(|held| Arc::clone(&held.0).served(now));
        held.filter(|served| served.freshness() == Freshness::Fresh).or_else(|| {
            let entry = cache.get(key)?;
            if state.entries.len() < MAX_ENTRIES && entry.answer.size() <= MAX_ENTRY_BYTES {
                state.entries.replace(ByKey(Arc::clone(&entry)));
            }
            entry.served(now)
        })
    }
}

struct ByKey(Arc<Entry>);

impl Borrow<[u8]> for ByKey {
    fn borrow(&self) -> &[u8] {
        &self.0.key
    }
}

impl Hash for ByKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}
