//! A map with names as its keys, for tables that may be very large.

use std::collections::HashMap;
use std::hash::BuildHasher as _;

use foldhash::quality::FixedState;

/// It is a few large blocks, so any thread can drop it at once, and the memory goes back to the
/// system. With a block for each name, both would take long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NameMap<V> {
    /// Each name in wire format, after its length.
    names: Vec<u8>,
    /// By [`NameMap::key`].
    entries: HashMap<u64, (StoredName, V), FixedState>,
}

/// Where a name is in its map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoredName(u32);

impl<V> Default for NameMap<V> {
    fn default() -> Self {
        Self {
            names: Vec::new(),
            entries: HashMap::default(),
        }
    }
}

impl<V> NameMap<V> {
    #[inline]
    pub(crate) fn get(&self, name: &[u8]) -> Option<&V> {
        self.entries.get(&self.key(name)).map(|(_, value)| value)
    }

    /// The entry for `name`, which gets the value `first` if it is new.
    pub(crate) fn entry(&mut self, name: &[u8], first: V) -> (StoredName, &mut V) {
        let key = self.key(name);
        let (stored, value) =
            (self.entries.entry(key)).or_insert_with(|| (append(&mut self.names, name), first));
        (*stored, value)
    }

    /// Keeps a name for a value to refer to.
    pub(crate) fn store(&mut self, name: &[u8]) -> StoredName {
        append(&mut self.names, name)
    }

    pub(crate) fn name(&self, stored: StoredName) -> &[u8] {
        let from_length = &self.names[stored.0 as usize..];
        &from_length[1..=usize::from(from_length[0])]
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.values_mut().map(|(_, value)| value)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The name's hash, or the next number that no other name has taken.
    fn key(&self, name: &[u8]) -> u64 {
        let mut key = FixedState::default().hash_one(name);
        while (self.entries.get(&key)).is_some_and(|(stored, _)| self.name(*stored) != name) {
            key = key.wrapping_add(1);
        }
        key
    }
}

fn append(names: &mut Vec<u8>, name: &[u8]) -> StoredName {
    let start = u32::try_from(names.len()).expect("the settings are far below 4 GiB");
    names.push(u8::try_from(name.len()).expect("a name has 255 bytes at most"));
    names.extend(name);
    StoredName(start)
}
