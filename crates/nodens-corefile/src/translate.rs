//! Settings that do what a Corefile does, for a Corefile that is going away.
//!
//! Only exact translations are made. Any other zone gets a route to the cluster's DNS, if the Corefile
//! is that server's own. Otherwise its rule is reported as bypassed.
//!
//! Each zone at which anything can change is asked for the settings that it needs, from the root
//! down, and gets a route with those that differ from what it would inherit.

mod report;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use nodens_wire::{Name, Type};
use serde_json::{Value, json};

pub use self::report::{Remark, Settings, Translation};
use crate::block::{Block, Effect, Rule, first_match};
use crate::caddyfile::Line;
use crate::corefile::Corefile;
use crate::plugins::Setting;
use crate::zones::{Zones, is_reverse};

/// All that a zone's route comes to. A key that is absent has nodens's default.
type Route = BTreeMap<&'static str, Value>;

/// What a route takes from the one above only together with the upstreams.
const TRANSPORT: [&str; 3] = ["upstream", "protocol", "tls-server-name"];
/// For a route that must not inherit a setting.
const DEFAULTS: [(&str, &str); 8] = [
    ("aaaa", "on"),
    ("failure-ttl", "2s"),
    ("max-negative-ttl", "30m"),
    ("max-ttl", "1h"),
    ("min-negative-ttl", "0s"),
    ("min-ttl", "0s"),
    ("order", "sequential"),
    ("serve-stale", "1h"),
];
const NOT_EXACT: &str = "no setting does exactly this";

struct Translator<'a> {
    corefile: &'a Corefile,
    accepts: &'a dyn Fn(&Setting) -> bool,
    /// Whether the Corefile is that of the cluster's DNS, and not of a node cache.
    has_coredns: bool,
    result: Translation,
}

/// `accepts` says whether nodens takes a setting.
pub fn translate(corefile: &Corefile, accepts: &dyn Fn(&Setting) -> bool) -> Translation {
    let mut translator = Translator {
        corefile,
        accepts,
        has_coredns: corefile.cluster_domains().next().is_some(),
        result: Translation::default(),
    };
    translator.routes();
    for block in &corefile.blocks {
        translator.single_names(block);
        translator.clients(block);
    }
    translator.cluster_names();
    translator.result.finish()
}

fn value(setting: &Setting) -> Value {
    match (setting.key, &setting.values[..]) {
        ("upstream" | "namespaces", values) => values.into(),
        (_, values) => values.concat().into(),
    }
}

/// As the settings file has it.
fn key(name: &Name) -> String {
    name.to_string().trim_end_matches('.').to_owned()
}

fn to(upstream: Value) -> Route {
    Route::from([("upstream", upstream)])
}

impl Translator<'_> {
    fn routes(&mut self) {
        let corefile = self.corefile;
        let mut zones = HashSet::from([Name::ROOT]);
        for block in &corefile.blocks {
            let own = block
                .zone_lists()
                .filter(|it| it.len_beside(&block.zones) > 0);
            zones.extend(own.chain([&block.zones]).flat_map(Zones::iter));
        }
        let mut zones = Vec::from_iter(zones);
        zones.sort_by_cached_key(|zone| (zone.labels().count(), zone.to_string()));
        let mut in_force: HashMap<Box<[u8]>, Rc<Route>> = HashMap::new();
        for zone in zones {
            let above = zone.suffixes().find_map(|above| in_force.get(above));
            let mut above = above.cloned().unwrap_or_default();
            let Some(route) = self.route(&zone, &above) else {
                continue;
            };
            // Within the cluster domain, a route counts only if it names its upstreams.
            if zone.below(&corefile.domain).is_some() {
                Rc::make_mut(&mut above).remove("upstream");
            }
            if route != *above {
                self.write_route(&zone, &route, &above);
                in_force.insert(zone.as_bytes().into(), Rc::new(route));
            }
        }
    }

    /// `None` where nodens answers from the cluster's objects.
    fn route(&mut self, zone: &Name, above: &Route) -> Option<Route> {
        let corefile = self.corefile;
        let Some(block) = corefile.owner(zone) else {
            return (*zone != corefile.domain).then(|| to("refuse".into()));
        };
        let is_with_cluster = corefile.owns(block, &corefile.domain);
        if zone.below(&corefile.domain).is_some() && is_with_cluster {
            return None;
        }
        let mut route = Route::new();
        let cache = block.cache.iter().flat_map(|cache| cache.settings_at(zone));
        let cache = cache.filter(|setting| (self.accepts)(setting));
        route.extend(cache.map(|setting| (setting.key, value(setting))));
        let through_coredns = |mut route: Route| {
            route.remove("aaaa");
            route.append(&mut to(json!(["cluster-dns"])));
            Some(route)
        };

        let mut inexact = Vec::from_iter(&corefile.unknown);
        let acls = block.acls.iter().filter(|acl| acl.zones.hold(zone));
        inexact.extend(acls.map(|acl| &acl.line));
        let mut denial = None;
        let rules = block.before_kubernetes.iter().chain(&block.unknown);
        for rule in rules.filter(|rule| rule.holds(zone)) {
            match rule.effect {
                Effect::Deny(word) if !route.contains_key("aaaa") => denial = denial.or(Some(word)),
                Effect::NoAaaa if denial.is_none() => drop(route.insert("aaaa", "off".into())),
                Effect::PodsOwnHosts | Effect::NoAaaa => {}
                _ => inexact.push(&rule.line),
            }
        }
        if let Some(plugin) = block.kubernetes.as_ref().filter(|it| it.zones.hold(zone)) {
            if !is_reverse(zone) {
                inexact.push(&plugin.line);
            } else if !plugin.fallthrough.hold(zone) {
                denial = denial.or(Some("nxdomain"));
            }
        }
        let last = first_match(&block.after_kubernetes, zone, Type::A);
        // A route has no word for the node's resolvers.
        let needs_upstream =
            above.contains_key("upstream") || zone.below(&corefile.domain).is_some();
        let forward = last.and_then(|rule| self.forward(rule, needs_upstream));
        if denial.is_none() && forward.is_none() {
            inexact.push(last.map_or(&block.line, |rule| &rule.line));
        }
        for line in &inexact {
            self.inexact(line);
        }
        match (denial, forward) {
            _ if self.has_coredns && !inexact.is_empty() => through_coredns(route),
            (None, Some(settings)) => {
                route.extend(settings.iter().map(|it| (it.key, value(it))));
                Some(route)
            }
            // The names of a zone whose upstreams are lost must not go to others.
            (denial, _) => {
                let mut route = above.clone();
                route.retain(|key, _| !TRANSPORT.contains(key));
                route.append(&mut to(denial.unwrap_or("refuse").into()));
                Some(route)
            }
        }
    }

    fn forward<'r>(&self, rule: &'r Rule, needs_upstream: bool) -> Option<&'r [Setting]> {
        let Effect::Forward(forward) = &rule.effect else {
            return None;
        };
        // A node cache is on the node's network, so its loopback is the agent's too.
        let is_elsewhere = forward.is_to_sidecar && self.has_coredns;
        let is_exact = !(is_elsewhere || needs_upstream && forward.is_to_nodes_resolvers());
        let settings = forward.settings.as_deref();
        settings.filter(|settings| is_exact && settings.iter().all(self.accepts))
    }

    fn inexact(&mut self, line: &Line) {
        if self.has_coredns {
            let why = "its names go to the cluster's DNS, since no setting does exactly this";
            self.result.note(line, why);
        } else {
            self.result.bypass(line, NOT_EXACT);
        }
    }

    fn write_route(&mut self, zone: &Name, route: &Route, above: &Route) {
        let has_new_upstreams = TRANSPORT.iter().any(|key| route.get(key) != above.get(key));
        let mut changes = Settings::new();
        for (&key, value) in route {
            if above.get(key) != Some(value) || has_new_upstreams && TRANSPORT.contains(&key) {
                changes.insert(key.to_owned(), value.clone());
            }
        }
        let protocol = (!route.contains_key("upstream")).then_some(("protocol", "udp"));
        for (key, default) in DEFAULTS.into_iter().chain(protocol) {
            if above.contains_key(key) && !route.contains_key(key) {
                // With no setting of its own, a denial is kept no longer than an answer.
                let follows = route.get("max-ttl").filter(|_| key == "max-negative-ttl");
                changes.insert(key.to_owned(), follows.cloned().unwrap_or(default.into()));
            }
        }
        if *zone == Name::ROOT {
            self.result.settings.extend(changes);
        } else if !changes.is_empty() {
            self.result.set("routes", key(zone), changes.into());
        }
    }

    /// Hosts and rewrites of one name.
    fn single_names(&mut self, block: &Block) {
        let corefile = self.corefile;
        let is_own = |name: &Name| corefile.owns(block, name);
        let has_other_rule = |name: &Name| {
            let mut rules = block.before_kubernetes.iter();
            let is_other =
                |rule: &Rule| rule.holds(name) && !matches!(rule.effect, Effect::PodsOwnHosts);
            rules.any(is_other) || block.acls.iter().any(|acl| acl.zones.hold(name))
        };
        for (name, (line, effect)) in &block.names {
            let Some(name) = Name::from_wire(name).filter(is_own) else {
                continue;
            };
            let text = key(&name);
            let is_plain =
                |text: &str| !text.contains('*') && text.parse::<std::net::IpAddr>().is_err();
            let is_exact = !has_other_rule(&name) && is_plain(&text) && name != Name::ROOT;
            match effect {
                // The PTR record of a host.
                Effect::Addresses(addresses) if addresses.is_empty() => {}
                Effect::Addresses(addresses) if is_exact => {
                    self.result.set("hosts", text, json!(addresses));
                }
                // A rewritten name stays in its server block, and an alias goes wherever the new name would.
                Effect::Alias(target)
                    if is_exact
                        && is_own(target)
                        && is_plain(&key(target))
                        && **target != Name::ROOT
                        && !has_other_rule(target)
                        && !block.names.contains_key(target.as_bytes()) =>
                {
                    self.result.set("aliases", text, key(target).into());
                }
                _ if name.below(&corefile.domain).is_some() => self.in_cluster(line),
                _ => {
                    self.inexact(line);
                    if self.has_coredns && is_plain(&text) && name != Name::ROOT {
                        self.result
                            .set("routes", text, json!({"upstream": ["cluster-dns"]}));
                    }
                }
            }
        }
    }

    fn clients(&mut self, block: &Block) {
        let acls = block.acls.iter().filter(|acl| acl.depends_on_client());
        for line in acls.map(|acl| &acl.line).chain(&block.for_each_client) {
            let why = "it depends on the client, and the cluster's DNS would see only the node";
            self.result.bypass(line, why);
        }
    }

    fn cluster_names(&mut self) {
        let corefile = self.corefile;
        let domain = &corefile.domain;
        for setting in corefile.cluster_defaults() {
            (self.result.settings).insert(setting.key.to_owned(), value(setting));
        }
        // The routes for other domains rely on it, so then even the default is written down.
        if corefile
            .cluster_domains()
            .any(|own| key(&own) != "cluster.local")
        {
            (self.result.settings).insert("cluster-domain".to_owned(), key(domain).into());
        }
        let touches_cluster = |zones: &Zones| {
            zones.hold(domain) || zones.iter().any(|zone| zone.below(domain).is_some())
        };
        let mut lines = Vec::from_iter(&corefile.unknown);
        for block in &corefile.blocks {
            let is_main = corefile.owns(block, domain);
            if !is_main {
                let services = domain.child([&b"svc"[..]]).unwrap_or(Name::ROOT);
                let has_services = block
                    .zones
                    .iter()
                    .any(|zone| zone.below(&services).is_some());
                lines.extend(has_services.then_some(&block.line));
                continue;
            }
            let rules = block.before_kubernetes.iter().chain(&block.unknown);
            let rules = rules.filter(|rule| !matches!(rule.effect, Effect::PodsOwnHosts));
            lines.extend(
                rules
                    .filter(|rule| touches_cluster(&rule.zones))
                    .map(|rule| &rule.line),
            );
            lines.extend(
                block
                    .acls
                    .iter()
                    .filter(|acl| touches_cluster(&acl.zones))
                    .map(|acl| &acl.line),
            );
            if let Some(plugin) = &block.kubernetes {
                lines.extend((!plugin.is_like_agent).then_some(&plugin.line));
                if touches_cluster(&plugin.fallthrough) {
                    self.result
                        .settings
                        .insert("fallthrough".to_owned(), "on".into());
                }
            }
        }
        for line in lines {
            self.in_cluster(line);
        }
        // Where the cluster's DNS leaves the PTR of a cluster address to others.
        let plugins = corefile.blocks.iter().flat_map(|block| &block.kubernetes);
        let mut own =
            plugins.filter(|it| it.is_like_agent && it.first_domain.as_ref() == Some(domain));
        if self.has_coredns && !own.any(|plugin| plugin.zones.iter().any(|zone| is_reverse(&zone)))
        {
            let why =
                "nodens answers the PTR of every cluster address itself, in its one cluster domain";
            self.result.differ(&corefile.first_line, why);
        }
    }

    /// For a rule that may touch the cluster's own names.
    fn in_cluster(&mut self, line: &Line) {
        if self.has_coredns {
            self.result
                .settings
                .insert("fallthrough".to_owned(), "on".into());
            let why = "it may touch cluster names, and nodens answers those that exist by itself";
            self.result.differ(line, why);
        } else {
            self.result.bypass(line, NOT_EXACT);
        }
    }
}
