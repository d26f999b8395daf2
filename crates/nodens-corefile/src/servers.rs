//! The server blocks that pods reach, and what each does with a name.

use std::collections::{HashMap, HashSet};

use super::caddyfile::Directive;
use super::draft::Draft;
use super::files::Files;
use super::plugins::{Effect, Forward, Plugins};
use super::translation::Fault;
use super::zone::{Names, Zone, Zones};

/// Of one rule, in a block with several zones beneath its suffix.
const MAX_PARTS: usize = 32;

pub(super) struct Server<'a> {
    pub directive: &'a Directive,
    pub zones: Zones,
    pub plugins: Plugins<'a>,
}

pub(super) struct Servers<'a> {
    pub all: Vec<Server<'a>>,
    /// It stands for the Corefile as a whole.
    pub first: &'a Directive,
    by_zone: HashMap<Zone, usize>,
    /// The names beneath which another block begins.
    split: HashSet<Zone>,
}

/// Where a name ends up, unless a rewrite, a template or a host takes that very name.
#[derive(Clone, Copy)]
pub(super) enum Outcome<'s, 'a> {
    Forwarded(&'s Forward<'a>),
    /// With nodens's word for the code: `nxdomain` or `refuse`.
    Blocked(&'static str, &'a Directive),
    /// SERVFAIL, since this directive has no answer and passes nothing on.
    Failed(&'a Directive),
    /// Answered, positively or negatively, from the cluster's objects.
    Cluster,
    /// Answered from them, or else passed on to the next plugin.
    ClusterFirst(&'a Directive),
    /// Up to a directive that has been reported already.
    Unknown,
}

/// A key of a server block, such as `dns://corp.example:53`.
struct Key {
    zone: String,
    port: String,
    is_plain_dns: bool,
}

fn keys(block: &Directive, domain: &Zone) -> Vec<Key> {
    let words = block.words.iter().flat_map(|word| word.split(','));
    let key = |word: &str| {
        // NodeLocal DNSCache's manifest has placeholders.
        let word = word.to_ascii_lowercase();
        let word = word.replace("__pillar__dns__domain__", &domain.to_string());
        let (scheme, address) = word.split_once("://").unwrap_or(("dns", &word));
        let with_port = address.rsplit_once(':');
        let with_port = with_port.filter(|(_, port)| !port.contains('/'));
        let (zone, port) = with_port.unwrap_or((address, "53"));
        Key {
            zone: zone.to_owned(),
            port: port.to_owned(),
            is_plain_dns: scheme == "dns",
        }
    };
    words.filter(|word| !word.is_empty()).map(key).collect()
}

fn has(block: &Directive, plugin: &str) -> bool {
    block
        .block
        .iter()
        .any(|directive| directive.name() == plugin)
}

/// Pods reach one port: 53, unless the cluster's names are only on another.
fn main_port(blocks: &[Directive], domain: &Zone) -> Option<String> {
    let ranked = blocks
        .iter()
        .filter(|block| block.has_block)
        .flat_map(|block| {
            let lacks_cluster = !has(block, "kubernetes");
            let plain = keys(block, domain)
                .into_iter()
                .filter(|key| key.is_plain_dns);
            plain.map(move |key| ((lacks_cluster, key.port != "53"), key.port))
        });
    ranked.min_by_key(|&(rank, _)| rank).map(|(_, port)| port)
}

impl<'a> Servers<'a> {
    /// There is at least one of `blocks`.
    pub(super) fn read(
        blocks: &'a [Directive],
        files: &Files,
        domain: &Zone,
        draft: &mut Draft<'a>,
    ) -> Result<Self, Fault> {
        let mut servers = Self {
            all: Vec::new(),
            first: &blocks[0],
            by_zone: HashMap::new(),
            split: HashSet::new(),
        };
        let port = main_port(blocks, domain);

        for directive in blocks {
            let mut keys = keys(directive, domain);
            keys.retain(|key| key.is_plain_dns && Some(&key.port) == port.as_ref());
            match servers.claim(directive, &keys, draft) {
                Ok(zones) => {
                    let plugins = Plugins::read(directive, &zones, files, draft)?;
                    servers.all.push(Server {
                        directive,
                        zones,
                        plugins,
                    });
                }
                Err(why) => draft.remarks.lost(directive, why),
            }
            draft.check_size(directive.line)?;
        }
        for (zone, &index) in &servers.by_zone {
            let parent = zone.ancestors().nth(1);
            let is_another = |parent: &Zone| !servers.owns(&servers.all[index], parent);
            let above: Vec<_> = parent
                .filter(is_another)
                .iter()
                .flat_map(Zone::ancestors)
                .collect();
            servers.split.extend(above);
        }
        Ok(servers)
    }

    /// Gives a block those of its zones that no earlier one has.
    fn claim(
        &mut self,
        block: &Directive,
        keys: &[Key],
        draft: &mut Draft<'_>,
    ) -> Result<Zones, &'static str> {
        const TWICE: &str = "an earlier block has the same zone, and only that one is translated";
        if !block.has_block {
            return Err("this stands outside any server block");
        } else if keys.is_empty() {
            return Err("pods do not ask on this port, or by this protocol");
        } else if has(block, "view") {
            return Err("nodens has no views: every client gets the same answers");
        }
        let words: Vec<_> = keys.iter().map(|key| key.zone.as_str()).collect();
        let (taken, zones): (Zones, Zones) = (draft.zones(&words, &Zones::new())?.into_iter())
            .partition(|zone| self.by_zone.contains_key(zone));
        if zones.is_empty() {
            return Err(TWICE);
        } else if !taken.is_empty() {
            draft.remarks.lost(block, TWICE);
        }
        let index = self.all.len();
        let claims = zones.iter().map(|zone| (zone.clone(), index));
        self.by_zone.extend(claims);
        Ok(zones)
    }

    /// The block that gets the questions about `name`.
    pub(super) fn owner(&self, name: &Zone) -> Option<&Server<'a>> {
        let index = name.ancestors().find_map(|zone| self.by_zone.get(&zone));
        index.map(|&index| &self.all[index])
    }

    pub(super) fn owns(&self, server: &Server<'a>, name: &Zone) -> bool {
        (self.owner(name)).is_some_and(|owner| std::ptr::eq(owner, server))
    }

    /// Whether `names` are in several blocks.
    pub(super) fn splits(&self, names: &Names) -> bool {
        matches!(names, Names::Beneath(above) if self.split.contains(above))
    }

    /// Those of `names` that reach `server`. nodens's tables have no holes, so it is an error if
    /// another block takes some from their midst.
    pub(super) fn reaching(
        &self,
        server: &Server<'a>,
        names: &Names,
    ) -> Result<Vec<Names>, &'static str> {
        let parts = if self.owns(server, names.zone()) {
            vec![names.clone()]
        } else {
            let within = server.zones.iter().flat_map(|zone| names.within(zone));
            let own = within.filter(|part| self.owns(server, part.zone()));
            own.take(MAX_PARTS + 1).collect()
        };
        if parts.len() > MAX_PARTS {
            return Err("it spans too many of its block's zones");
        }
        if parts.iter().any(|part| self.splits(part)) {
            return Err(
                "another server block has some of its names, which a wildcard would take too",
            );
        }
        Ok(parts)
    }

    pub(super) fn outcome(&self, name: &Zone) -> Outcome<'_, 'a> {
        let without_block = Outcome::Blocked("refuse", self.first);
        (self.owner(name)).map_or(without_block, |server| server.outcome(name))
    }
}

impl<'a> Server<'a> {
    /// The plugins run in this order, wherever they stand in the file.
    pub(super) fn outcome(&self, name: &Zone) -> Outcome<'_, 'a> {
        let plugins = &self.plugins;
        if self.directive.block.is_empty() {
            return Outcome::Blocked("refuse", self.directive);
        }
        for intercept in &plugins.intercepts {
            if let Effect::Block(code) = intercept.effect
                && intercept.names.zone().holds(name)
            {
                return Outcome::Blocked(code, intercept.directive);
            }
        }
        // It passes on every PTR question that it cannot answer.
        if let Some(hosts) = &plugins.hosts
            && !name.is_reverse()
            && hosts.scope.ends(name)
        {
            return Outcome::Failed(hosts.directive);
        }
        let external = plugins
            .external
            .iter()
            .map(|plugin| (&plugin.scope, plugin.directive));
        let kubernetes = plugins
            .kubernetes
            .iter()
            .map(|plugin| (&plugin.scope, plugin.directive));
        let mut passed_on = None;
        for (scope, directive) in external.chain(kubernetes) {
            match (scope.ends(name), name.is_reverse()) {
                (true, true) => return Outcome::Blocked("nxdomain", directive),
                (true, false) => return Outcome::Cluster,
                (false, false) if name.is_in(&scope.zones) => passed_on = Some(directive),
                (false, _) => {}
            }
        }
        passed_on.map_or_else(|| self.last_resort(name), Outcome::ClusterFirst)
    }

    /// For a name that every plugin before `forward` has passed on.
    pub(super) fn last_resort(&self, name: &Zone) -> Outcome<'_, 'a> {
        let mut forwards = self.plugins.forwards.iter();
        match forwards.find(|forward| forward.takes(name)) {
            Some(forward) if forward.settings.is_some() => Outcome::Forwarded(forward),
            None if !self.plugins.has_unknown => Outcome::Failed(self.directive),
            _ => Outcome::Unknown,
        }
    }

    /// The directive that leaves AAAA questions in `zone` without an address.
    pub(super) fn without_aaaa(&self, zone: &Zone) -> Option<&'a Directive> {
        let mut intercepts = self.plugins.intercepts.iter();
        let found =
            intercepts.find(|rule| rule.effect == Effect::NoAaaa && rule.names.zone().holds(zone));
        found.map(|rule| rule.directive)
    }
}
