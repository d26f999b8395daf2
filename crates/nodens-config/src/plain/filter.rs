//! Which queries a subscriber wants. It is applied where they are answered, so the others cost little.

use std::fmt;
use std::time::Duration;

use nodens_wire::{Name, Rcode};

/// A query must pass every part that is set. The default passes all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventFilter {
    pub rcodes: Vec<Rcode>,
    /// Zones, with all the names beneath them.
    pub names: Vec<Name>,
    pub slower_than: Option<Duration>,
    /// The share, from 0 to 1, that is taken of those which pass the rest.
    pub sample: Option<f64>,
}

impl EventFilter {
    /// A bit for each code that passes, at its [`Rcode::index`].
    pub fn rcode_mask(&self) -> u32 {
        let bits = self.rcodes.iter().map(|rcode| 1 << rcode.index());
        bits.reduce(|a, b| a | b).unwrap_or(u32::MAX)
    }

    /// `chance` gives a random number from 0 to 1.
    #[inline]
    pub fn passes(
        &self,
        rcode: Rcode,
        name: &Name,
        took: Duration,
        chance: impl FnOnce() -> f64,
    ) -> bool {
        (self.rcodes.is_empty() || self.rcodes.contains(&rcode))
            && self.slower_than.is_none_or(|limit| took > limit)
            && (self.names.is_empty() || self.names.iter().any(|zone| name.below(zone).is_some()))
            && self.sample.is_none_or(|share| chance() < share)
    }
}

impl fmt::Display for EventFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn either(items: &[impl ToString]) -> String {
            let texts: Vec<_> = items.iter().map(ToString::to_string).collect();
            texts.join(" or ")
        }
        match self.sample {
            Some(share) => write!(f, "a share of {share} of the queries")?,
            None => f.write_str("every query")?,
        }
        if !self.names.is_empty() {
            write!(f, " in {}", either(&self.names))?;
        }
        if !self.rcodes.is_empty() {
            write!(f, " with {}", either(&self.rcodes))?;
        }
        let mut limit = self.slower_than.iter();
        limit.try_for_each(|limit| write!(f, " slower than {limit:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_must_pass_every_part() {
        let filter = EventFilter {
            rcodes: vec![Rcode::SERVFAIL, Rcode::REFUSED],
            names: vec!["corp.example".parse().unwrap()],
            slower_than: Some(Duration::from_millis(100)),
            sample: Some(0.25),
        };
        for (rcode, name, millis, chance, expected) in [
            (Rcode::REFUSED, "a.corp.example", 101, 0.24, true),
            (Rcode::NOERROR, "a.corp.example", 101, 0.24, false),
            (Rcode::REFUSED, "acorp.example", 101, 0.24, false),
            (Rcode::REFUSED, "a.corp.example", 100, 0.24, false),
            (Rcode::REFUSED, "a.corp.example", 101, 0.25, false),
        ] {
            let name = name.parse().unwrap();
            let took = Duration::from_millis(millis);
            assert_eq!(filter.passes(rcode, &name, took, || chance), expected);
            assert!(EventFilter::default().passes(rcode, &name, took, || chance));
        }
        assert_eq!(filter.rcode_mask().count_ones(), 2);
    }
}
