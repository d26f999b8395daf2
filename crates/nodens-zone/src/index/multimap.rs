//! A persistent multimap, for keys that nearly always have one value.

use std::sync::Arc;

use imbl::OrdMap;

/// Every claimant of a key is kept: were only the last one, its removal would hide the others.
///
/// `OrdMap` takes a third of the memory of imbl's `HashMap`, and `get` allocates nothing, whereas
/// a range over a set of pairs would.
#[derive(Clone)]
pub(crate) struct MultiMap<V: Clone> {
    first: OrdMap<u32, V>,
    others: OrdMap<u32, Arc<Vec<V>>>,
}

impl<V: Clone> Default for MultiMap<V> {
    fn default() -> Self {
        Self {
            first: OrdMap::new(),
            others: OrdMap::new(),
        }
    }
}

impl<V: Clone + PartialEq> MultiMap<V> {
    pub(crate) fn get(&self, key: u32) -> impl Iterator<Item = &V> + Clone {
        let others = move |_| self.others.get(&key).map_or(&[][..], |others| others);
        let first = self.first.get(&key).into_iter();
        first.clone().chain(first.flat_map(others))
    }

    pub(crate) fn insert(&mut self, key: u32, value: V) {
        if let Some(earlier) = self.first.insert(key, value) {
            Arc::make_mut(self.others.entry(key).or_default()).push(earlier);
        }
    }

    pub(crate) fn remove(&mut self, key: u32, value: &V) {
        if !self.others.contains_key(&key) {
            self.first.remove(&key);
            return;
        }
        let Some(others) = self.others.get_mut(&key).map(Arc::make_mut) else {
            return;
        };
        if let Some(at) = others.iter().rposition(|other| other == value) {
            others.swap_remove(at);
        } else if let Some(heir) = others.pop() {
            self.first.insert(key, heir);
        }
        if others.is_empty() {
            self.others.remove(&key);
        }
    }
}
