//! Names as a Corefile writes them, and the sets of names that nodens's tables can hold.

use std::borrow::Borrow;
use std::fmt;

use indexmap::IndexSet;
use ipnet::IpNet;
use nodens_wire::Name;

/// In lower case and without the final dot, so the root is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Zone(String);

/// In the order in which they were written.
pub(super) type Zones = IndexSet<Zone>;

impl Borrow<str> for Zone {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Zone {
    pub(super) const ROOT: Self = Self(String::new());

    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_name = text.parse::<Name>().is_ok() && !text.contains('*');
        is_name.then(|| Self(text.trim_end_matches('.').to_ascii_lowercase()))
    }

    /// A name, or a network for its reverse zones: several, unless it ends where a label does.
    pub(super) fn parse_all(text: &str) -> Option<Vec<Self>> {
        let Ok(network) = text.parse::<IpNet>() else {
            return Some(vec![Self::parse(text)?]);
        };
        let label_bits = if network.addr().is_ipv4() { 8 } else { 4 };
        let length = network.prefix_len().next_multiple_of(label_bits);
        let host_labels = (network.max_prefix_len() - length) / label_bits;
        let zone = |subnet: IpNet| {
            let address = Self::parse(&Name::reverse(subnet.network()).to_string())?;
            address.ancestors().nth(host_labels.into())
        };
        network.trunc().subnets(length).ok()?.map(zone).collect()
    }

    pub(super) fn reverse_trees() -> [Self; 2] {
        ["in-addr.arpa", "ip6.arpa"].map(|name| Self(name.to_owned()))
    }

    pub(super) fn is_reverse(&self) -> bool {
        Self::reverse_trees().iter().any(|tree| tree.holds(self))
    }

    /// Whether `name` is this one, or beneath it.
    pub(super) fn holds(&self, name: &Self) -> bool {
        let rest = name.0.strip_suffix(&self.0);
        rest.is_some_and(|rest| self.0.is_empty() || rest.is_empty() || rest.ends_with('.'))
    }

    pub(super) fn is_above(&self, name: &Self) -> bool {
        self.holds(name) && self != name
    }

    pub(super) fn is_in(&self, zones: &Zones) -> bool {
        let parents = self.0.match_indices('.').map(|(dot, _)| &self.0[dot + 1..]);
        parents
            .chain([&*self.0, ""])
            .any(|zone| zones.contains(zone))
    }

    /// Itself first, and the root last.
    pub(super) fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), |zone| {
            let (_, parent) = zone.0.split_once('.').unwrap_or_default();
            (!zone.0.is_empty()).then(|| Self(parent.to_owned()))
        })
    }

    pub(super) fn child(&self, label: &str) -> Option<Self> {
        Self::parse(&format!("{label}.{}", self.0))
    }

    /// With `to` in the place of its suffix `from`.
    pub(super) fn moved(&self, from: &Self, to: &Self) -> Option<Self> {
        if self == from {
            return Some(to.clone());
        }
        to.child(self.0.strip_suffix(&from.0)?.trim_end_matches('.'))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { "." } else { &self.0 })
    }
}

/// A key of `hosts` or `aliases`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Names {
    Exact(Zone),
    /// At any depth, and not the name itself.
    Beneath(Zone),
}

impl Names {
    pub(super) fn whole(zone: &Zone) -> [Self; 2] {
        [Self::Exact(zone.clone()), Self::Beneath(zone.clone())]
    }

    pub(super) fn zone(&self) -> &Zone {
        let (Self::Exact(zone) | Self::Beneath(zone)) = self;
        zone
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exact(_), _) => self == other,
            (Self::Beneath(zone), Self::Exact(name)) => zone.is_above(name),
            (Self::Beneath(zone), Self::Beneath(name)) => zone.holds(name),
        }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.covers(other) || other.covers(self)
    }

    /// Those of them that `zone` holds.
    pub(super) fn within(&self, zone: &Zone) -> Vec<Self> {
        match self {
            _ if zone.holds(self.zone()) => vec![self.clone()],
            Self::Beneath(above) if above.holds(zone) => Self::whole(zone).into(),
            _ => Vec::new(),
        }
    }

    pub(super) fn moved(&self, from: &Zone, to: &Zone) -> Option<Self> {
        Some(match self {
            Self::Exact(name) => Self::Exact(name.moved(from, to)?),
            Self::Beneath(zone) => Self::Beneath(zone.moved(from, to)?),
        })
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => name.fmt(f),
            Self::Beneath(zone) => write!(f, "*.{}", zone.0),
        }
    }
}
