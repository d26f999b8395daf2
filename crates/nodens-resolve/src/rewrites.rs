//! The `aliases` of the settings: names that stand for other names.
//! The answer is given under the name asked, with no CNAME.

use nodens_wire::Name;

use crate::name_map::{NameMap, StoredName};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rewrites {
    exact: NameMap<StoredName>,
    suffixes: NameMap<(StoredName, Replaces)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Replaces {
    Suffix,
    WholeName,
}

impl Rewrites {
    pub fn add_exact(&mut self, from: &Name, to: &Name) {
        let to = self.exact.store(to.as_bytes());
        self.exact.entry(from.as_bytes(), to);
    }

    /// For the names beneath `from`, not for `from` itself.
    pub fn add_suffix(&mut self, from: &Name, to: &Name) {
        let to = self.suffixes.store(to.as_bytes());
        self.suffixes.entry(from.as_bytes(), (to, Replaces::Suffix));
    }

    /// Every name beneath `from` stands for the one name `to`.
    pub fn add_wildcard(&mut self, from: &Name, to: &Name) {
        let to = self.suffixes.store(to.as_bytes());
        self.suffixes
            .entry(from.as_bytes(), (to, Replaces::WholeName));
    }

    pub fn count(&self) -> usize {
        self.exact.len() + self.suffixes.len()
    }

    /// An exact rewrite, or else the longest suffix. The result is not rewritten again.
    #[inline]
    pub fn apply(&self, name: &Name) -> Option<Name> {
        if self.exact.is_empty() && self.suffixes.is_empty() {
            return None;
        }
        if let Some(&to) = self.exact.get(name.as_bytes()) {
            return Name::from_wire(self.exact.name(to));
        }
        let mut suffixes = name.suffixes().enumerate().skip(1);
        let (kept, &(to, replaces)) =
            suffixes.find_map(|(kept, suffix)| Some((kept, self.suffixes.get(suffix)?)))?;
        let to = Name::from_wire(self.suffixes.name(to))?;
        match replaces {
            Replaces::Suffix => to.child(name.labels().take(kept)),
            Replaces::WholeName => Some(to),
        }
    }
}
