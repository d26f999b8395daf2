//! Which queries the query log, `tail` or `top` wants. The thread that answers a query applies the
//! filter, so the queries that are not wanted cost little.

use std::fmt;
use std::io::Write as _;
use std::net::IpAddr;
use std::time::Duration;

use nodens_wire::{Name, Rcode};

/// A query must pass every part that is set. The default passes all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventFilter {
    pub clients: Vec<IpAddr>,
    /// A dropped query counts as SERVFAIL.
    pub rcodes: Vec<Rcode>,
    /// Zones, with all the names beneath them.
    pub names: Vec<Name>,
    /// Text that the name must contain, in lower case.
    pub name_part: Option<String>,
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

    /// One of `names` must pass. `chance` gives a random number from 0 to 1.
    #[inline]
    pub fn passes<'a>(
        &self,
        client: IpAddr,
        rcode: Rcode,
        mut names: impl Iterator<Item = &'a Name>,
        took: Duration,
        chance: impl FnOnce() -> f64,
    ) -> bool {
        (self.rcodes.is_empty() || self.rcodes.contains(&rcode))
            && self.slower_than.is_none_or(|limit| took > limit)
            && (self.clients.is_empty() || self.clients.contains(&client))
            && names.any(|name| {
                (self.names.is_empty() || self.names.iter().any(|zone| name.below(zone).is_some()))
                    && (self.name_part.as_ref()).is_none_or(|part| name_contains(name, part))
            })
            && self.sample.is_none_or(|share| chance() < share)
    }
}

/// Searches the name as it is printed, without allocating.
fn name_contains(name: &Name, part: &str) -> bool {
    // A name has at most 255 bytes, and an escaped byte prints as four.
    let mut text = std::io::Cursor::new([0; 1024]);
    let _ = write!(text, "{name}");
    let len = usize::try_from(text.position()).unwrap_or(0);
    str::from_utf8(&text.get_ref()[..len]).is_ok_and(|text| text.contains(part))
}

/// Describes the parts that `query-log` can set.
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
        let client = [10, 0, 0, 1].into();
        let filter = EventFilter {
            clients: vec![client],
            name_part: Some("a.c".to_owned()),
            rcodes: vec![Rcode::SERVFAIL, Rcode::REFUSED],
            names: vec!["corp.example".parse().unwrap()],
            slower_than: Some(Duration::from_millis(100)),
            sample: Some(0.25),
        };
        for (rcode, name, millis, chance, expected) in [
            (Rcode::REFUSED, "a.corp.example", 101, 0.24, true),
            (Rcode::NOERROR, "a.corp.example", 101, 0.24, false),
            (Rcode::REFUSED, "a.ccorp.example", 101, 0.24, false),
            (Rcode::REFUSED, "b.corp.example", 101, 0.24, false),
            (Rcode::REFUSED, "a.corp.example", 100, 0.24, false),
            (Rcode::REFUSED, "a.corp.example", 101, 0.25, false),
        ] {
            let name: [Name; 1] = [name.parse().unwrap()];
            let took = Duration::from_millis(millis);
            assert_eq!(
                filter.passes(client, rcode, name.iter(), took, || chance),
                expected
            );
            assert!(!filter.passes([10, 0, 0, 2].into(), rcode, name.iter(), took, || chance));
            assert!(EventFilter::default().passes(client, rcode, name.iter(), took, || chance));
        }
        assert_eq!(filter.rcode_mask().count_ones(), 2);
    }
}
