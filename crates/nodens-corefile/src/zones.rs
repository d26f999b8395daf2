//! Sets of zones, as server blocks and plugins list them.

use std::sync::Arc;

use indexmap::IndexSet;
use nodens_wire::Name;

/// Of one list. A network counts as all its reverse zones.
const MAX_ZONES: usize = 50_000;

/// In wire format, and in the order in which they were written. A plugin that lists none shares
/// those of its block.
#[derive(Clone, Debug, Default)]
pub(crate) struct Zones(Arc<IndexSet<Box<[u8]>, foldhash::fast::RandomState>>);

impl Zones {
    pub(crate) fn root() -> Self {
        Self::from_iter([Name::ROOT])
    }

    /// Each word is a name, or a network for its reverse zones. With no words, it is `default`.
    pub(crate) fn parse(words: &[&str], default: &Self) -> Option<Self> {
        if words.is_empty() {
            return Some(default.clone());
        }
        let mut zones = IndexSet::default();
        for word in words {
            let names = match word.parse() {
                Ok(network) => Name::reverse_zones(network),
                Err(_) => vec![word.parse().ok()?],
            };
            zones.extend(names.iter().map(|name| name.as_bytes().into()));
            if zones.len() > MAX_ZONES {
                return None;
            }
        }
        Some(Self(Arc::new(zones)))
    }

    /// The longest of them that holds `name`.
    #[inline]
    pub(crate) fn longest<'a>(&self, name: &'a Name) -> Option<&'a [u8]> {
        self.0.first()?;
        name.suffixes().find(|suffix| self.0.contains(*suffix))
    }

    #[inline]
    pub(crate) fn hold(&self, name: &Name) -> bool {
        self.longest(name).is_some()
    }

    pub(crate) fn has(&self, zone: &Name) -> bool {
        self.0.contains(zone.as_bytes())
    }

    /// How many zones it has that `shared` does not already account for.
    pub(crate) fn len_beside(&self, shared: &Self) -> usize {
        if Arc::ptr_eq(&self.0, &shared.0) {
            0
        } else {
            self.0.len()
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Name> {
        self.0.iter().filter_map(|zone| Name::from_wire(zone))
    }
}

impl FromIterator<Name> for Zones {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> Self {
        let zones = names.into_iter().map(|name| name.as_bytes().into());
        Self(Arc::new(zones.collect()))
    }
}

pub(crate) fn is_reverse(name: &Name) -> bool {
    name.is_reverse_v4() || name.is_reverse_v6()
}
