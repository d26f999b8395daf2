//! Who answers a query, and whether its client may ask. When in doubt, CoreDNS answers: that is
//! slower, and never wrong.

use std::net::IpAddr;

use nodens_wire::{Name, Type};

use crate::acl::{self, AclAction};
use crate::block::{Block, Effect, first_match};
use crate::caddyfile::Line;
use crate::corefile::Corefile;
use crate::plugins::Kubernetes;
use crate::zones::{Zones, is_reverse};

/// Each line is the one that sends the name to CoreDNS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision<'a> {
    /// The Corefile has a rule for this name, or for its zone.
    CoreDns(&'a Line),
    /// The cluster's objects come first. A name that they lack goes to CoreDNS if there is a line,
    /// and is otherwise treated as it is with no Corefile.
    Cluster(Option<&'a Line>),
    /// The same for a name in this second cluster domain, which has the names of the first.
    SecondDomain(&'a [u8], Option<&'a Line>),
    /// It is no name of the cluster's. With no line, it goes to the agent's own upstreams.
    Outside(Option<&'a Line>),
}

impl Corefile {
    #[inline]
    pub fn decide<'a>(&'a self, name: &'a Name, qtype: Type) -> Decision<'a> {
        let Some(block) = self.owner(name) else {
            return Decision::CoreDns(&self.first_line);
        };
        if let Some((line, _)) = block.names.get(name.as_bytes()) {
            return Decision::CoreDns(line);
        }
        if let Some(rule) = first_match(&block.before_kubernetes, name, qtype) {
            return Decision::CoreDns(&rule.line);
        }
        if let Some(plugin) = &block.kubernetes
            && let Some(zone) = plugin.zones.longest(name)
        {
            return self.in_kubernetes(block, plugin, zone, name, qtype);
        }
        match self.after_kubernetes(block, name, qtype) {
            Decision::Outside(line) if name.below(&self.domain).is_some() => {
                Decision::CoreDns(line.unwrap_or(&block.line))
            }
            decision => decision,
        }
    }

    #[inline]
    fn in_kubernetes<'a>(
        &'a self,
        block: &'a Block,
        plugin: &'a Kubernetes,
        zone: &'a [u8],
        name: &Name,
        qtype: Type,
    ) -> Decision<'a> {
        let is_reverse = is_reverse(name);
        let is_exact = if is_reverse {
            plugin.first_domain.as_ref() == Some(&self.domain)
        } else {
            // In a second domain, other records would name the first.
            let is_address = matches!(qtype, Type::A | Type::AAAA);
            (zone == self.domain.as_bytes() || is_address) && !plugin.multicluster.hold(name)
        };
        if !is_exact || !plugin.is_like_agent {
            return Decision::CoreDns(&plugin.line);
        }
        let if_missing = match (plugin.fallthrough.hold(name), is_reverse) {
            (true, true) => match self.after_kubernetes(block, name, qtype) {
                Decision::CoreDns(line) | Decision::Outside(Some(line)) => Some(line),
                _ => None,
            },
            (false, false) => self.unknown_for(block, name, qtype),
            // The agent sends no cluster name outside, and denies no address by itself.
            _ => Some(&plugin.line),
        };
        if is_reverse || zone == self.domain.as_bytes() {
            Decision::Cluster(if_missing)
        } else {
            Decision::SecondDomain(zone, if_missing)
        }
    }

    #[inline]
    fn unknown_for<'a>(&'a self, block: &'a Block, name: &Name, qtype: Type) -> Option<&'a Line> {
        let own = first_match(&block.unknown, name, qtype).map(|rule| &rule.line);
        own.or(self.unknown.as_ref())
    }

    #[inline]
    fn after_kubernetes<'a>(&'a self, block: &'a Block, name: &Name, qtype: Type) -> Decision<'a> {
        let rule = first_match(&block.after_kubernetes, name, qtype);
        let line = rule.map_or(&block.line, |rule| &rule.line);
        let is_for_root = block.zones.longest(name) == Some(Name::ROOT.as_bytes())
            && rule.is_none_or(|rule| rule.zones.has(&Name::ROOT));
        if !is_for_root {
            return Decision::CoreDns(line);
        }
        let is_on_node = rule.is_some_and(|rule| match &rule.effect {
            Effect::Forward(forward) => self.has_own_upstreams || forward.is_to_nodes_resolvers(),
            _ => false,
        });
        let unknown = self.unknown_for(block, name, qtype);
        Decision::Outside(unknown.or((!is_on_node).then_some(line)))
    }

    /// What CoreDNS's `rewrite` makes of `name`, if any rule applies.
    pub fn renamed(&self, name: &Name) -> Option<Name> {
        self.owner(name)?.renamed(name)
    }

    /// The same name in the agent's cluster domain, if it is in another that the `kubernetes` plugin serves.
    pub fn in_first_domain(&self, name: &Name) -> Option<Name> {
        let zone = self.owner(name)?.kubernetes.as_ref()?.zones.longest(name)?;
        let own_labels = name.suffixes().position(|suffix| suffix == zone)?;
        let is_second = !is_reverse(name) && zone != self.domain.as_bytes();
        is_second.then(|| self.domain.child(name.labels().take(own_labels)))?
    }

    /// What an `acl` does with a query, unless it lets it pass. With no client, only lists that treat
    /// all clients alike apply.
    #[inline]
    pub fn judge(
        &self,
        name: &Name,
        qtype: Type,
        client: Option<IpAddr>,
    ) -> Option<(AclAction, &Line)> {
        let block = self.owner(name).filter(|block| !block.acls.is_empty())?;
        let is_for_some = block.has_acl_for_some_clients();
        let client = client.or((!is_for_some).then_some([0; 4].into()))?;
        // Since February 2026 CoreDNS judges the rewritten name, and before that the name asked.
        // Neither may be lifted. A list for all clients is left to CoreDNS, which knows its own order.
        let renamed = block.renamed(name);
        let is_judged_here = is_for_some || renamed.is_none();
        let mut names = [name]
            .into_iter()
            .chain(&renamed)
            .filter(|_| is_judged_here);
        names.find_map(|name| acl::judge(&block.acls, name, qtype, client))
    }

    /// Whether this client gets the same replies as all others of which that is true.
    #[inline]
    pub fn is_unrestricted(&self, client: IpAddr) -> bool {
        let mut guarded = self.guarded.iter();
        guarded.all(|&index| acl::pass_all(&self.blocks[index].acls, client))
    }

    /// An `acl` that tells clients apart, and has `name` in its zones.
    pub fn acl_for_some_clients(&self, name: &Name) -> Option<&Line> {
        let mut acls = self.owner(name)?.acls.iter();
        let acl = acls.find(|acl| acl.depends_on_client() && acl.zones.hold(name));
        acl.map(|acl| &acl.line)
    }

    /// Each `acl` that tells clients apart and guards names that go to CoreDNS, with a zone of it. It
    /// must allow the node. `sends_all` says that the agent's settings may send CoreDNS any name.
    pub fn acls_before_coredns(&self, sends_all: bool) -> impl Iterator<Item = (&Line, Name)> {
        self.guarded.iter().flat_map(move |&index| {
            let block = &self.blocks[index];
            let acls = block.acls.iter().filter(|acl| acl.depends_on_client());
            acls.filter_map(move |acl| {
                let mut zones = acl.zones.iter().chain(block.zones.iter());
                let zone = zones.find(|zone| self.owns(block, zone) && acl.zones.hold(zone))?;
                (sends_all || self.sends_any_of(block, &acl.zones)).then_some((&acl.line, zone))
            })
        })
    }

    fn sends_any_of(&self, block: &Block, zones: &Zones) -> bool {
        let is_sent = |zone: Name| {
            let is_on_node = |it| matches!(it, Decision::Cluster(None) | Decision::Outside(None));
            let has_rule = block.before_kubernetes.iter().any(|rule| {
                let is_for_zone =
                    !matches!(rule.effect, Effect::PodsOwnHosts) || zone == Name::ROOT;
                is_for_zone && rule.holds(&zone)
            });
            zones.hold(&zone)
                && self.owns(block, &zone)
                && (has_rule || !is_on_node(self.decide(&zone, Type::SRV)))
        };
        let own_lists = block
            .zone_lists()
            .filter(|it| it.len_beside(&block.zones) > 0);
        let lists = [zones, &block.zones].into_iter().chain(own_lists);
        // What follows a rewrite's last placeholder shows the zone of its new names.
        let targets = block.renamings.iter().filter_map(|renaming| {
            let end = renaming.replacement.rsplit('}').next()?;
            end.trim_start_matches('.').parse::<Name>().ok()
        });
        let names = block.names.keys().filter_map(|name| Name::from_wire(name));
        names.chain(targets).any(|name| zones.hold(&name))
            || lists.flat_map(Zones::iter).any(is_sent)
    }
}
