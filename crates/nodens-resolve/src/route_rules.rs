//! What the routes decide before an upstream is asked, or in its place.

use std::collections::BTreeSet;
use std::net::IpAddr;

use nodens_wire::Name;
use nodens_zone::ZoneConfig;

use crate::dns64::Dns64Prefix;
use crate::name_map::NameMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteAction {
    Forward,
    Nxdomain,
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteRule {
    pub action: RouteAction,
    /// Whether upstreams are asked for AAAA records.
    pub aaaa: bool,
    pub dns64: Option<Dns64Prefix>,
    /// It lies within a domain that the zone answers, and takes the names that the zone denies.
    pub takes_unknown_names: bool,
}

impl RouteRule {
    pub const PLAIN: Self = Self {
        action: RouteAction::Forward,
        aaaa: true,
        dns64: None,
        takes_unknown_names: false,
    };
}

#[derive(Debug, Default)]
pub struct RouteRules {
    by_zone: NameMap<RouteRule>,
    /// The zones beneath the root whose routes name their upstreams.
    claimed: NameMap<()>,
    prefixes: BTreeSet<Dns64Prefix>,
    /// While every route is plain, a query need not look its zones up.
    has_special_routes: bool,
    has_routes_in_cluster: bool,
}

impl RouteRules {
    pub fn add(&mut self, zone: &Name, rule: RouteRule) {
        *self.by_zone.entry(zone.as_bytes(), rule).1 = rule;
        self.prefixes.extend(rule.dns64);
        self.has_special_routes |= rule != RouteRule::PLAIN;
        self.has_routes_in_cluster |= rule.takes_unknown_names;
    }

    pub fn claim(&mut self, zone: &Name) {
        self.claimed.entry(zone.as_bytes(), ());
    }

    /// Whether a route beneath the root says who answers `name`.
    pub(crate) fn is_claimed(&self, name: &Name) -> bool {
        !self.claimed.is_empty() && name.suffixes().any(|zone| self.claimed.get(zone).is_some())
    }

    /// Whether the route for `name` asks upstreams, and does not answer by itself.
    pub fn forwards(&self, name: &Name) -> bool {
        self.find(name)
            .is_none_or(|(_, rule)| rule.action == RouteAction::Forward)
    }

    /// The longest zone that holds `name`, and its rule. `None` if that is plain.
    #[inline]
    pub fn find<'a>(&self, name: &'a Name) -> Option<(&'a [u8], RouteRule)> {
        if !self.has_special_routes {
            return None;
        }
        let mut zones = name.suffixes();
        let found = zones.find_map(|zone| Some((zone, *self.by_zone.get(zone)?)));
        found.filter(|(_, rule)| *rule != RouteRule::PLAIN)
    }

    /// One of the zone's domains may lie within another. The outer one's route gets none of its names.
    #[inline]
    pub(crate) fn takes_unknown(&self, name: &Name, rules: &ZoneConfig) -> bool {
        let is_within = |zone: &[u8]| {
            let domain = rules.domain_of(name);
            domain.is_some_and(|domain| zone.len() >= domain.as_bytes().len())
        };
        let takes = |(zone, rule): (&[u8], RouteRule)| rule.takes_unknown_names && is_within(zone);
        self.has_routes_in_cluster && self.find(name).is_some_and(takes)
    }

    /// For the reverse name of an address that DNS64 makes, that of the IPv4 address within.
    /// A route for the prefix, or for a part of it, comes first.
    #[inline]
    pub(crate) fn dns64_reverse(&self, name: &Name) -> Option<Name> {
        self.prefixes.first()?;
        let IpAddr::V6(address) = name.reversed_address()? else {
            return None;
        };
        let mut prefixes = self.prefixes.iter().rev();
        let (prefix, inner) =
            prefixes.find_map(|prefix| Some((prefix, prefix.extract(address)?)))?;
        let mut narrow = name.suffixes().take(prefix.free_digits() + 1);
        let has_route = narrow.any(|zone| self.by_zone.get(zone).is_some());
        (!has_route).then(|| Name::reverse(inner.into()))
    }
}
