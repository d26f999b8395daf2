//! A Corefile as a whole: the server blocks that pods reach, and what they mean for an agent's settings.

use std::collections::HashMap;

use nodens_wire::Name;

use crate::block::{Block, Effect};
use crate::caddyfile::{Directive, Fault, Line};
use crate::plugins::{Kubernetes, Setting};
use crate::source::Source;
use crate::zones::Zones;

/// Of one block. They are tried in turn for each query.
const MAX_RULES: usize = 1000;
/// Each is compiled, and keeps a cache.
const MAX_REGEXES: usize = 1000;
const MAX_ZONES: usize = 50_000;

/// What the Corefile is read for.
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    pub domain: &'a Name,
    /// Whether its operator has named upstreams. They replace those of the Corefile's `forward .`.
    pub has_upstreams: bool,
    /// Whether it can work with such a setting.
    pub accepts: &'a dyn Fn(&Setting) -> bool,
}

#[derive(Debug)]
pub struct Corefile {
    pub(crate) blocks: Vec<Block>,
    by_zone: HashMap<Box<[u8]>, usize, foldhash::fast::RandomState>,
    /// Outside any block, so that it may stand for blocks of any zone.
    pub(crate) unknown: Option<Line>,
    /// It stands for the Corefile as a whole.
    pub(crate) first_line: Line,
    pub(crate) domain: Name,
    pub(crate) has_own_upstreams: bool,
    /// The blocks whose `acl` tells clients apart.
    pub(crate) guarded: Vec<usize>,
    pub digest: u64,
}

/// A key of a server block, such as `dns://corp.example:53`: its zone and its port. `None` unless it is plain DNS.
fn key(word: &str) -> Option<(&str, Option<&str>)> {
    let (scheme, address) = word.split_once("://").unwrap_or(("dns", word));
    let key = match address.rsplit_once(':') {
        Some((zone, port)) if !port.contains('/') => (zone, Some(port)),
        _ => (address, None),
    };
    scheme.eq_ignore_ascii_case("dns").then_some(key)
}

fn keys(block: &Directive) -> impl Iterator<Item = (&str, Option<&str>)> {
    let words = block.words.iter().flat_map(|word| word.split(','));
    words.filter(|word| !word.is_empty()).filter_map(key)
}

/// Pods reach one port: 53, unless the cluster's names are only on another.
fn main_port(blocks: &[Directive]) -> Option<&str> {
    let servers = blocks.iter().filter(|block| block.has_block);
    let ports = servers.flat_map(|block| {
        let lacks_cluster = !block.has("kubernetes");
        keys(block).map(move |(_, port)| (lacks_cluster, port.unwrap_or("53")))
    });
    let main = ports.min_by_key(|&(lacks_cluster, port)| (lacks_cluster, port != "53"));
    main.map(|(_, port)| port)
}

/// Counts what a block would compile, before it does.
fn regexes(server: &Directive) -> usize {
    let count = |plugin: &Directive| match plugin.name().as_str() {
        "rewrite" => (plugin
            .all_words()
            .any(|it| it.eq_ignore_ascii_case("regex")))
        .into(),
        "template" => {
            let matches = plugin.block.iter().filter(|it| it.name() == "match");
            matches.map(|option| option.words.len() - 1).sum()
        }
        _ => 0,
    };
    server.block.iter().map(count).sum()
}

/// Counts the zones that its words could stand for, before they take any memory.
fn zones_at_most(directive: &Directive) -> usize {
    let of_word = |word: &String| match key(word).map(|(zone, _)| zone.parse()) {
        Some(Ok(network)) => Name::reverse_zones(network).len(),
        _ => 0,
    };
    let inner = directive.block.iter();
    // The networks of an `acl` are its clients.
    let inner = inner.filter(|_| directive.name() != "acl");
    directive.words.iter().map(of_word).sum::<usize>() + inner.map(zones_at_most).sum::<usize>()
}

impl Corefile {
    pub fn new(source: &Source, agent: Agent<'_>) -> Result<Self, Fault> {
        let mut corefile = Self {
            blocks: Vec::new(),
            by_zone: HashMap::default(),
            unknown: None,
            first_line: source.blocks[0].line.clone(),
            domain: agent.domain.clone(),
            has_own_upstreams: agent.has_upstreams,
            guarded: Vec::new(),
            digest: source.digest,
        };
        let port = main_port(&source.blocks);
        let (mut all_regexes, mut all_zones) = (0, 0);
        for server in &source.blocks {
            let over = |limit: usize, what: &str| {
                Fault::at(
                    &server.line,
                    format!("this is over the limit of {limit} {what}"),
                )
            };
            all_regexes += regexes(server);
            if all_regexes > MAX_REGEXES {
                return Err(over(MAX_REGEXES, "regular expressions"));
            } else if all_zones + zones_at_most(server) > MAX_ZONES {
                return Err(over(MAX_ZONES, "zones"));
            }
            let Some(zones) = zones_of(server, port, agent.domain) else {
                corefile.unknown.get_or_insert(server.line.clone());
                continue;
            };
            if zones.iter().next().is_none() {
                continue;
            }
            let block = Block::read(server, zones, source);
            let lists = block.zone_lists().map(|it| it.len_beside(&block.zones));
            all_zones += block.zones.len_beside(&Zones::default()) + lists.sum::<usize>();
            let policies = block.acls.iter().map(|acl| acl.policies().max(1));
            if all_zones > MAX_ZONES {
                return Err(over(MAX_ZONES, "zones"));
            } else if block.rules().count() + policies.sum::<usize>() > MAX_RULES {
                return Err(over(MAX_RULES, "rules in one server block"));
            }
            corefile.add(block);
        }
        corefile.compare_kubernetes(agent.accepts);
        Ok(corefile)
    }

    fn add(&mut self, block: Block) {
        let index = self.blocks.len();
        for zone in block.zones.iter() {
            let first = *self.by_zone.entry(zone.as_bytes().into()).or_insert(index);
            // Only `view` and `bind` allow a zone twice, and then the address decides.
            if let Some(earlier) = self.blocks.get_mut(first) {
                earlier.for_each_client.get_or_insert(block.line.clone());
            }
        }
        self.guarded
            .extend(block.has_acl_for_some_clients().then_some(index));
        self.blocks.push(block);
    }

    /// The agent has one set of cluster names: those of the plugin that serves its domain.
    fn compare_kubernetes(&mut self, accepts: &dyn Fn(&Setting) -> bool) {
        let main = self.main_kubernetes();
        let main = main.filter(|main| main.settings.iter().all(accepts));
        let options = main.map(Kubernetes::options);
        for plugin in self.blocks.iter_mut().flat_map(|it| &mut it.kubernetes) {
            plugin.is_like_agent = Some(plugin.options()) == options;
        }
    }

    fn main_kubernetes(&self) -> Option<&Kubernetes> {
        let plugin = self.owner(&self.domain)?.kubernetes.as_ref();
        plugin.filter(|plugin| plugin.zones.has(&self.domain))
    }

    /// The block that gets the queries for `name`.
    #[inline]
    pub(crate) fn owner(&self, name: &Name) -> Option<&Block> {
        let index = name.suffixes().find_map(|zone| self.by_zone.get(zone));
        index.map(|&index| &self.blocks[index])
    }

    pub(crate) fn owns(&self, block: &Block, name: &Name) -> bool {
        (self.owner(name)).is_some_and(|owner| std::ptr::eq(owner, block))
    }

    /// The cluster domains that it serves. The first of each plugin is the one in its PTR records.
    pub fn cluster_domains(&self) -> impl Iterator<Item = Name> {
        let plugins = self.blocks.iter().flat_map(|block| &block.kubernetes);
        plugins.flat_map(|plugin| {
            let is_other =
                |zone: &Name| crate::zones::is_reverse(zone) || plugin.multicluster.has(zone);
            plugin.zones.iter().filter(move |zone| !is_other(zone))
        })
    }

    /// The options of `kubernetes`, if the agent can take them all.
    pub fn cluster_defaults(&self) -> &[Setting] {
        let main = self.main_kubernetes().filter(|main| main.is_like_agent);
        main.map_or(&[], |main| &main.settings)
    }

    /// How the root's block caches and forwards. A later setting replaces an earlier one.
    pub fn root_defaults(&self) -> Vec<&Setting> {
        let Some(root) = self.owner(&Name::ROOT) else {
            return Vec::new();
        };
        let forward = root
            .after_kubernetes
            .iter()
            .find_map(|rule| match &rule.effect {
                Effect::Forward(forward) if forward.is_to_nodes_resolvers() => {
                    forward.settings.as_ref()
                }
                _ => None,
            });
        let forward = forward.filter(|_| !self.has_own_upstreams);
        let cache = root.cache.iter().flat_map(|it| it.settings_at(&Name::ROOT));
        cache.chain(forward.into_iter().flatten()).collect()
    }

    /// The zones beneath the root in which `cache` is disabled, each with the settings that say so.
    pub fn uncached_zones(&self) -> impl Iterator<Item = (Name, &[Setting])> {
        let caches = self.blocks.iter().flat_map(move |block| {
            let disabled = block.cache.iter().flat_map(|cache| &cache.disabled);
            disabled.flat_map(move |(zones, off)| {
                let zones = if zones.has(&Name::ROOT) {
                    &block.zones
                } else {
                    zones
                };
                let is_own = move |zone: &Name| self.owns(block, zone);
                zones.iter().filter(is_own).map(|zone| (zone, &off[..]))
            })
        });
        caches.filter(|(zone, _)| *zone != Name::ROOT)
    }

    /// A directive whose answers depend on the client in a way that no agent can keep.
    /// `is_dual_stack` says that the cluster's DNS has addresses in both families.
    pub fn rule_for_each_client(&self, is_dual_stack: bool) -> Option<&Line> {
        self.blocks.iter().find_map(|block| {
            let for_one_family = block.for_one_family.as_ref().filter(|_| is_dual_stack);
            block.for_each_client.as_ref().or(for_one_family)
        })
    }

    /// What it cannot read or does not know.
    pub fn unknown(&self) -> impl Iterator<Item = &Line> {
        let rules = self.blocks.iter().flat_map(|block| &block.unknown);
        self.unknown.iter().chain(rules.map(|rule| &rule.line))
    }
}

/// Its zones on `port`. `None` if that cannot be told.
fn zones_of(server: &Directive, port: Option<&str>, domain: &Name) -> Option<Zones> {
    let is_unclear = |word: &String| crate::caddyfile::has_variable(word);
    if !server.has_block || server.words.iter().any(is_unclear) {
        return None;
    }
    let domain = domain.to_string();
    // A key with no port has the one that CoreDNS was started with.
    let keys = keys(server).filter(|(_, own)| own.is_none() || *own == port);
    let zones = keys.map(|(zone, _)| {
        // NodeLocal DNSCache's manifest has placeholders.
        let is_placeholder = zone.eq_ignore_ascii_case("__pillar__dns__domain__");
        if is_placeholder { &domain } else { zone }
    });
    Zones::parse(&zones.collect::<Vec<_>>(), &Zones::default())
}
