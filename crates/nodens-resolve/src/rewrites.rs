//! The `aliases` of the settings: names that stand for other names.
//! The answer is given under the name asked, with no CNAME.

use std::collections::HashMap;

use nodens_wire::Name;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rewrites {
    exact: HashMap<Box<[u8]>, Name>,
    suffixes: HashMap<Box<[u8]>, Replacement>,
}

#[derive(Debug, PartialEq, Eq)]
enum Replacement {
    Suffix(Name),
    Whole(Name),
}

impl Rewrites {
    pub fn add_exact(&mut self, from: &Name, to: Name) {
        self.exact.insert(from.as_bytes().into(), to);
    }

    /// For the names beneath `from`, not for `from` itself.
    pub fn add_suffix(&mut self, from: &Name, to: Name) {
        self.suffixes
            .insert(from.as_bytes().into(), Replacement::Suffix(to));
    }

    /// Every name beneath `from` stands for the one name `to`.
    pub fn add_wildcard(&mut self, from: &Name, to: Name) {
        self.suffixes
            .insert(from.as_bytes().into(), Replacement::Whole(to));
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
        self.exact.get(name.as_bytes()).cloned().or_else(|| {
            let mut suffixes = name.suffixes().enumerate().skip(1);
            let (kept, to) =
                suffixes.find_map(|(kept, suffix)| Some((kept, self.suffixes.get(suffix)?)))?;
            match to {
                Replacement::Suffix(suffix) => suffix.child(name.labels().take(kept)),
                Replacement::Whole(whole) => Some(whole.clone()),
            }
        })
    }
}
