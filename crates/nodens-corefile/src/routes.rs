//! The routes. Each zone at which anything can change is asked for its outcome, from the root down, and
//! gets the settings that differ from those that it would inherit.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::caddyfile::Directive;
use super::cluster::Cluster;
use super::draft::Draft;
use super::plugins::{Effect, Forward};
use super::servers::{Outcome, Server, Servers};
use super::translation::Settings;
use super::zone::Zone;

/// What a route takes from the one above only together with the upstreams.
const TRANSPORT: [&str; 2] = ["protocol", "tls-server-name"];

/// What nodens would do in a zone, given the routes so far.
#[derive(Clone, Default, PartialEq)]
struct InForce {
    /// Those that are set here or above.
    settings: Settings,
    /// One of nodens's own zones has the last word, until a route beneath it names upstreams.
    is_own: bool,
    /// A name that the zone lacks is asked of the cluster's DNS.
    falls_through: bool,
}

impl InForce {
    fn get(&self, key: &str) -> Value {
        let default = || match key {
            "protocol" => "udp".into(),
            "order" => "sequential".into(),
            "max-connection-age" => "30s".into(),
            "min-ttl" | "min-negative-ttl" => 0.into(),
            "max-ttl" => 3600.into(),
            "max-negative-ttl" => self.get("max-ttl").as_u64().min(Some(1800)).into(),
            "failure-ttl" => "2s".into(),
            "serve-stale" => "1h".into(),
            "aaaa" => true.into(),
            "dns64" => false.into(),
            _ => Value::Null,
        };
        self.settings.get(key).cloned().unwrap_or_else(default)
    }
}

/// The route of one zone, while it is made.
struct Route<'r, 'a> {
    zone: &'r Zone,
    in_force: InForce,
    cluster: &'r Cluster<'a>,
    draft: &'r mut Draft<'a>,
}

pub(super) fn translate<'a>(servers: &Servers<'a>, cluster: &Cluster<'a>, draft: &mut Draft<'a>) {
    let mut in_force: HashMap<Zone, InForce> = HashMap::new();
    let mut fallthrough = Vec::new();
    let boundaries = draft.boundaries();
    for zone in &boundaries {
        let above = zone.ancestors().find_map(|above| in_force.get(&above));
        let mut route = Route {
            zone,
            in_force: above.cloned().unwrap_or_default(),
            cluster,
            draft,
        };
        let server = servers.owner(zone);
        if let Some(outcome) = route.after_own_zone(servers, server, &mut fallthrough) {
            route.follow(outcome, server);
        }
        if above != Some(&route.in_force) {
            in_force.insert(zone.clone(), route.in_force);
        }
        // The draft will refuse the Corefile as it finishes.
        if draft.check_size(servers.first.line).is_err() {
            return;
        }
    }
    if let Some(&(ref first, origin)) = fallthrough.first() {
        draft.need_cluster_dns(origin);
        if *first == cluster.domain {
            draft.set(origin, "fallthrough", true);
        } else {
            let zones = fallthrough.iter().map(|(zone, _)| zone.to_string());
            draft.set(origin, "fallthrough", zones.collect::<Vec<_>>());
        }
    }
    check_reverse(servers, cluster, &boundaries, draft);
}

/// nodens answers the PTR of any cluster address, and a Corefile does not say which those are.
fn check_reverse<'a>(
    servers: &Servers<'a>,
    cluster: &Cluster<'a>,
    boundaries: &[Zone],
    draft: &mut Draft<'a>,
) {
    let Some(directive) = cluster.plugin else {
        return;
    };
    let reverse = boundaries.iter().filter(|zone| zone.is_reverse());
    let (served, others): (Vec<_>, Vec<_>) = reverse.partition(|zone| {
        let plugins = servers.owner(zone).map(|server| &server.plugins);
        let kubernetes = plugins.and_then(|plugins| plugins.kubernetes.as_ref());
        let is_hidden =
            matches!(servers.outcome(zone), Outcome::Blocked(_, by) if by.name() != "kubernetes");
        kubernetes.is_some_and(|plugin| zone.is_in(&plugin.scope.zones)) && !is_hidden
    });
    if served.is_empty() {
        let why = "it gets no reverse zone, but nodens answers the PTRs of cluster addresses";
        draft.remarks.minor(directive, why);
    } else if let Some(other) = others.last() {
        let why = format!(
            "it does not get {other}; if cluster addresses are there, nodens answers their PTRs"
        );
        draft.remarks.note(directive, why);
    }
}

impl<'a> Route<'_, 'a> {
    /// nodens asks its own zones before any route. This returns the outcome that is left for a route to bring about.
    fn after_own_zone<'s>(
        &mut self,
        servers: &'s Servers<'a>,
        server: Option<&'s Server<'a>>,
        fallthrough: &mut Vec<(Zone, &'a Directive)>,
    ) -> Option<Outcome<'s, 'a>> {
        let (zone, cluster) = (self.zone, self.cluster);
        let outcome = servers.outcome(zone);
        let Some(own) = cluster.zone_of(zone) else {
            return Some(outcome);
        };
        self.in_force.is_own |= own == zone;
        let origin = match (outcome, server) {
            (Outcome::Cluster, Some(server)) => {
                self.check_own_addresses(server);
                // Beneath a route, the names that it lacks would go to that route's upstreams.
                return (!self.in_force.is_own)
                    .then_some(Outcome::Blocked("nxdomain", server.directive));
            }
            (Outcome::ClusterFirst(directive), Some(server)) => {
                self.check_own_addresses(server);
                let next = server.last_resort(zone);
                if *own != cluster.domain || !self.in_force.is_own {
                    return Some(next);
                }
                if matches!(next, Outcome::Failed(_)) {
                    let why = "no plugin follows it, so CoreDNS answers SERVFAIL where nodens answers NXDOMAIN";
                    self.draft.remarks.minor(directive, why);
                }
                if !std::mem::replace(&mut self.in_force.falls_through, true) {
                    fallthrough.push((zone.clone(), directive));
                }
                return None;
            }
            // A node cache sends cluster names on to the cluster's DNS.
            (Outcome::Forwarded(here), _)
                if cluster.plugin.is_none()
                    && matches!(servers.outcome(own), Outcome::Forwarded(there) if std::ptr::eq(here, there)) =>
            {
                return None;
            }
            (Outcome::Failed(_) | Outcome::Blocked(..), _)
                if cluster.plugin.is_none() && own == zone =>
            {
                return None;
            }
            (Outcome::Forwarded(forward), _) => {
                server.map_or(forward.directive, |server| server.directive)
            }
            (Outcome::Blocked(_, directive) | Outcome::Failed(directive), _) => directive,
            _ => return None,
        };
        if cluster.can_have_names_in(zone) {
            let why = format!("nodens first answers the cluster's names in {zone} itself");
            self.draft.remarks.lost(origin, why);
        }
        (own != zone).then_some(outcome)
    }

    /// `aaaa` and `dns64` are for outside names.
    fn check_own_addresses(&mut self, server: &Server<'a>) {
        if let Some(directive) = server.without_aaaa(self.zone) {
            let why = "cluster names keep their AAAA records and their NXDOMAIN";
            self.draft.remarks.minor(directive, why);
        }
        if let Some(dns64) = &server.plugins.dns64 {
            let why = "nodens synthesises no AAAA for cluster names";
            self.draft.remarks.minor(dns64.directive, why);
        }
    }

    fn follow(&mut self, outcome: Outcome<'_, 'a>, server: Option<&Server<'a>>) {
        match outcome {
            Outcome::Forwarded(forward) => {
                self.forward(forward);
                if let Some(server) = server {
                    self.cache(server);
                    self.addresses(server);
                }
            }
            Outcome::Blocked(code, directive) => {
                self.send_to(directive, &json!({"upstream": code}));
                self.check_blocked_aaaa(directive, server);
            }
            Outcome::Failed(directive) => {
                let why = "nothing answers its other names, so CoreDNS says SERVFAIL; nodens says REFUSED";
                self.draft.remarks.minor(directive, why);
                self.send_to(directive, &json!({"upstream": "refuse"}));
            }
            // A further domain of the cluster's is an alias, or has been reported.
            Outcome::Cluster | Outcome::ClusterFirst(_) | Outcome::Unknown => {}
        }
    }

    /// A route that answers by itself gives the same code for every type.
    fn check_blocked_aaaa(&mut self, blocking: &Directive, server: Option<&Server<'a>>) {
        let intercepts = server
            .into_iter()
            .flat_map(|server| &server.plugins.intercepts);
        let mut earlier = intercepts.take_while(|rule| !std::ptr::eq(rule.directive, blocking));
        let found = earlier
            .find(|rule| rule.effect == Effect::NoAaaa && rule.names.zone().holds(self.zone));
        if let Some(rule) = found.filter(|_| !self.zone.is_reverse()) {
            let why = "in a blocked zone, AAAA queries are blocked too";
            self.draft.remarks.minor(rule.directive, why);
        }
    }

    fn forward(&mut self, forward: &Forward<'a>) {
        let origin = forward.directive;
        let mut wanted = Value::from(forward.settings.clone());
        // A route inherits the upstreams above it, and has no word for the node's own.
        if wanted["upstream"].is_null()
            && (self.in_force.is_own || !self.in_force.get("upstream").is_null())
        {
            let why = "beneath other upstreams, a route cannot go back to the node's resolvers";
            if self.cluster.plugin.is_none() {
                return self
                    .draft
                    .remarks
                    .lost(origin, format!("{why}; name their addresses"));
            }
            self.draft.remarks.note(
                origin,
                format!("{why}, so it asks CoreDNS; or name their addresses"),
            );
            wanted = json!({"upstream": ["cluster-dns"]});
        }
        if wanted["upstream"][0] == "cluster-dns" {
            self.draft.need_cluster_dns(origin);
        }
        self.send_to(origin, &wanted);
        let or_default = |key| (key, or_default(&wanted[key], key));
        self.set(origin, [or_default("order")]);
        self.set(origin, [or_default("max-connection-age")]);
    }

    /// Sets the upstreams, and how they are spoken to.
    fn send_to(&mut self, origin: &'a Directive, wanted: &Value) {
        let upstream = &wanted["upstream"];
        let is_new = std::mem::take(&mut self.in_force.is_own)
            || *upstream != self.in_force.get("upstream")
            || TRANSPORT
                .iter()
                .any(|key| or_default(&wanted[key], key) != self.in_force.get(key));
        if is_new && !upstream.is_null() {
            let is_reset = |key: &str| key == "upstream" || TRANSPORT.contains(&key);
            self.in_force.settings.retain(|key, _| !is_reset(key));
        }
        let keys = ["upstream"].into_iter().chain(TRANSPORT);
        self.set(origin, keys.map(|key| (key, or_default(&wanted[key], key))));
    }

    fn cache(&mut self, server: &Server<'a>) {
        let cache = server.plugins.cache.as_ref();
        // nodens caches all the same, but then never for longer than a TTL.
        let Some(cache) = cache.filter(|cache| self.zone.is_in(&cache.zones)) else {
            let floors = ["min-ttl", "min-negative-ttl"];
            return self.set(server.directive, floors.map(|key| (key, 0.into())));
        };
        let [(min, max), (min_negative, max_negative)] = cache.bounds(self.zone);
        let bounds = [
            ("max-ttl", max),
            ("min-ttl", min),
            ("max-negative-ttl", max_negative),
            ("min-negative-ttl", min_negative),
        ];
        self.set(
            cache.directive,
            bounds.map(|(key, seconds)| (key, seconds.into())),
        );
        for (key, time) in [
            ("failure-ttl", &cache.failure_ttl),
            ("serve-stale", &cache.serve_stale),
        ] {
            self.set(cache.directive, [(key, or_default(&json!(time), key))]);
        }
    }

    fn addresses(&mut self, server: &Server<'a>) {
        // No address is looked up there, and a route would only lengthen the settings.
        if self.zone.is_reverse() {
            return;
        }
        let dns64 = server.plugins.dns64.as_ref();
        let origin = dns64.map_or(server.directive, |dns64| dns64.directive);
        let prefix = dns64.map_or(false.into(), |dns64| dns64.prefix.as_str().into());
        let without = server.without_aaaa(self.zone);
        let has_aaaa = without.is_none() && !dns64.is_some_and(|dns64| dns64.translates_all);
        // A route that turns AAAA off does not inherit a prefix.
        if !has_aaaa && self.in_force.get("aaaa") == true {
            self.in_force.settings.remove("dns64");
        }
        // In one entry, since either alone would mean something else.
        let origin = without.filter(|_| dns64.is_none()).unwrap_or(origin);
        self.set(origin, [("aaaa", has_aaaa.into()), ("dns64", prefix)]);
    }

    /// Writes down those that are not in force already. A number is a time in seconds.
    fn set(
        &mut self,
        origin: &'a Directive,
        wanted: impl IntoIterator<Item = (&'static str, Value)>,
    ) {
        let mut changes = Settings::new();
        for (key, value) in wanted {
            if self.in_force.get(key) != value {
                let written = value
                    .as_u64()
                    .map_or(value.clone(), |time| format!("{time}s").into());
                changes.insert(key.to_owned(), written);
                self.in_force.settings.insert(key.to_owned(), value);
            }
        }
        let zone = self.zone.to_string();
        let path = if *self.zone == Zone::ROOT {
            &[][..]
        } else {
            &["routes", &zone]
        };
        self.draft.set_in(origin, path, changes);
    }
}

fn or_default(value: &Value, key: &str) -> Value {
    if value.is_null() {
        InForce::default().get(key)
    } else {
        value.clone()
    }
}
