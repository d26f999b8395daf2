//! One server block, as rules that each say which names a directive touches.
//!
//! CoreDNS runs plugins in a fixed order, wherever they stand in the block. All that matters here is
//! whether a plugin runs before `kubernetes` or after it.

use std::cell::LazyCell;
use std::net::IpAddr;

use indexmap::IndexMap;
use nodens_wire::{Name, Type};

use crate::acl::Acl;
use crate::caddyfile::Line;
use crate::pattern::{Pattern, has_unusual_bytes, text_of};
use crate::plugins::{Cache, Forward, Kubernetes};
use crate::zones::Zones;

#[derive(Debug, Default)]
pub(crate) struct Block {
    pub line: Line,
    pub zones: Zones,
    pub acls: Vec<Acl>,
    /// Single names with a rule of their own, in wire format.
    pub names: IndexMap<Box<[u8]>, (Line, Effect), foldhash::fast::RandomState>,
    pub before_kubernetes: Vec<Rule>,
    pub kubernetes: Option<Kubernetes>,
    /// The first that matches answers. Each `forward` comes after all the others.
    pub after_kubernetes: Vec<Rule>,
    /// What cannot be read, or is not known. It may answer any name in its zones.
    pub unknown: Vec<Rule>,
    /// In the order in which they are tried.
    pub renamings: Vec<Renaming>,
    pub cache: Option<Cache>,
    /// A directive whose answers depend on who asks, in a way that no agent can keep.
    pub for_each_client: Option<Line>,
    /// A `dns64` that works only for queries that come over IPv6.
    pub for_one_family: Option<Line>,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub line: Line,
    pub zones: Zones,
    pub except: Zones,
    pub qtype: Option<Type>,
    pub pattern: Option<Pattern>,
    pub effect: Effect,
}

/// What a rule does, for the few kinds that nodens can do in the same way.
#[derive(Debug)]
pub(crate) enum Effect {
    Other,
    Forward(Forward),
    /// With nodens's word for the code: `nxdomain` or `refuse`.
    Deny(&'static str),
    NoAaaa,
    Addresses(Vec<IpAddr>),
    Alias(Box<Name>),
    /// It takes only names that CoreDNS's pod has for itself, such as `ip6-localhost`.
    PodsOwnHosts,
}

/// A `rewrite name`.
#[derive(Debug)]
pub(crate) struct Renaming {
    pub pattern: Pattern,
    pub replacement: String,
    /// Later rules see the new name.
    pub continues: bool,
}

impl Rule {
    /// For all names in `zones`.
    pub(crate) fn new(line: &Line, zones: &Zones) -> Self {
        Self {
            line: line.clone(),
            zones: zones.clone(),
            except: Zones::default(),
            qtype: None,
            pattern: None,
            effect: Effect::Other,
        }
    }

    pub(crate) fn holds(&self, name: &Name) -> bool {
        self.zones.hold(name) && !self.except.hold(name)
    }
}

/// The first of `rules` that may touch a query.
#[inline]
pub(crate) fn first_match<'a>(rules: &'a [Rule], name: &Name, qtype: Type) -> Option<&'a Rule> {
    let text = LazyCell::new(|| (!has_unusual_bytes(name)).then(|| text_of(name)));
    rules.iter().find(|rule| {
        let matches = |pattern: &Pattern| text.as_ref().is_none_or(|text| pattern.matches(text));
        (rule.qtype.is_none_or(|own| own == qtype) || qtype == Type::ANY)
            && rule.holds(name)
            && rule.pattern.as_ref().is_none_or(matches)
    })
}

impl Block {
    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        let lists = [
            &self.before_kubernetes,
            &self.unknown,
            &self.after_kubernetes,
        ];
        lists.into_iter().flatten()
    }

    /// The lists of zones that its plugins have.
    pub(crate) fn zone_lists(&self) -> impl Iterator<Item = &Zones> {
        let of_rules = self.rules().flat_map(|rule| [&rule.zones, &rule.except]);
        let kubernetes = self.kubernetes.iter();
        of_rules
            .chain(kubernetes.flat_map(|plugin| [&plugin.zones, &plugin.fallthrough]))
            .chain(self.acls.iter().map(|acl| &acl.zones))
            .chain(self.cache.iter().flat_map(Cache::zone_lists))
    }

    pub(crate) fn has_acl_for_some_clients(&self) -> bool {
        self.acls.iter().any(Acl::depends_on_client)
    }

    /// What its rewrites make of `name`, if any applies.
    pub(crate) fn renamed(&self, name: &Name) -> Option<Name> {
        self.renamings.first()?;
        let mut text = text_of(name);
        for renaming in &self.renamings {
            if renaming.pattern.matches(&text) {
                text = renaming.pattern.rewritten(&text, &renaming.replacement);
                // No name is that long, and each further rule could multiply it.
                if !renaming.continues || text.len() > 255 {
                    break;
                }
            }
        }
        text.parse().ok().filter(|new| new != name)
    }
}
