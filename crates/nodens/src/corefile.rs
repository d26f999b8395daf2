//! A Corefile, as nodens's settings.

mod caddyfile;

use std::fmt;
use std::net::IpAddr;

use nodens_config::ServerAddress;
use nodens_wire::Name;
use serde::Serialize;
use serde_json::{Map, Value, json};

use self::caddyfile::Directive;

/// What nodens does anyway, or has no use for.
const BUILT_IN: [&str; 11] = [
    "errors",
    "health",
    "ready",
    "prometheus",
    "loop",
    "reload",
    "bind",
    "loadbalance",
    "debug",
    "pprof",
    "multisocket",
];

#[derive(Default, Serialize)]
pub(crate) struct Translation {
    pub settings: Map<String, Value>,
    pub bypassed: Vec<Bypassed>,
    /// The zones that go to the node's resolvers, each with the directive that says so.
    #[serde(skip)]
    to_resolv_conf: Vec<(String, Bypassed)>,
}

#[derive(Serialize)]
pub(crate) struct Bypassed {
    line: usize,
    pub directive: String,
}

pub(crate) fn translate(text: &str) -> Result<Translation, (usize, String)> {
    let servers = caddyfile::parse(text)?;
    let mut translation = Translation::default();
    for directive in servers
        .iter()
        .flat_map(|server| &server.block)
        .filter(|directive| directive.split().0 == "kubernetes")
    {
        translation.kubernetes(directive);
    }
    // Pods reach one port, and the server that has the cluster's names is on it.
    let has_cluster =
        |server: &&Directive| server.block.iter().any(|one| one.split().0 == "kubernetes");
    let main = servers.iter().find(has_cluster).or(servers.first());
    let main_port = main.and_then(|server| keys(server).next()).map(port);
    let domain = translation.domain();
    for server in &servers {
        let reached = keys(server).filter(|&key| Some(port(key)) == main_port);
        let zones = reached.map(zone).collect::<Option<Vec<_>>>();
        // The agent answers or denies every name in the cluster domain itself.
        let is_usable = |zones: &Vec<String>| {
            !zones.is_empty() && !zones.iter().any(|zone| is_beneath(zone, &domain))
        };
        match zones.filter(|zones| is_usable(zones) && !server.block.is_empty()) {
            Some(zones) => server
                .block
                .iter()
                .for_each(|directive| translation.plugin(directive, &zones)),
            None => translation.bypass(server),
        }
    }
    translation.tidy();
    Ok(translation)
}

fn keys(server: &Directive) -> impl Iterator<Item = &str> {
    let keys = server.words.iter().flat_map(|word| word.split(','));
    keys.filter(|key| !key.is_empty())
}

fn port(key: &str) -> u16 {
    let port = key.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    port.unwrap_or(53)
}

fn is_beneath(zone: &str, above: &str) -> bool {
    zone != above && (above == "." || zone.ends_with(&format!(".{above}")))
}

/// A server's key, such as `.:53` or `10.0.0.0/8`, as a key of `routes`.
fn zone(key: &str) -> Option<String> {
    let key = key.trim_start_matches("dns://");
    if let Ok(network) = key.split(':').next()?.parse::<ipnet::Ipv4Net>() {
        let labels = Name::reverse(network.network().into()).to_string();
        let kept = labels
            .split('.')
            .skip(4 - usize::from(network.prefix_len() / 8));
        return network.prefix_len().is_multiple_of(8).then(|| {
            kept.collect::<Vec<_>>()
                .join(".")
                .trim_end_matches('.')
                .to_owned()
        });
    }
    // NodeLocal DNSCache's manifest has placeholders.
    name(
        key.split_once(':')
            .filter(|(_, port)| !port.contains('/'))
            .map_or(key, |(zone, _)| zone)
            .replace("__PILLAR__DNS__DOMAIN__", "cluster.local")
            .as_str(),
    )
}

fn name(text: &str) -> Option<String> {
    let name = text.parse::<Name>().ok().filter(|_| !text.contains('*'))?;
    Some(if name == Name::ROOT {
        ".".to_owned()
    } else {
        name.to_string().trim_end_matches('.').to_owned()
    })
}

impl Bypassed {
    fn new(directive: &Directive) -> Self {
        Self {
            line: directive.line,
            directive: directive.words.join(" ").replace(char::is_control, "?"),
        }
    }
}

impl Translation {
    /// What the Corefile has that changes answers, and that nodens does only if it is told to.
    pub(crate) fn rules(&self) -> Vec<&'static str> {
        let has = |key| self.settings.contains_key(key);
        let routes = self.settings.get("routes").and_then(Value::as_object);
        let mut routes = routes.into_iter().flat_map(Map::values);
        let rules = [
            (has("upstream"), "upstreams"),
            (
                routes.any(|route| !route["upstream"].is_null()),
                "stub domains",
            ),
            (has("hosts") || has("hosts-file"), "hosts"),
            (has("aliases"), "rewrites"),
            (has("cluster-domain"), "cluster domain"),
        ];
        let present = rules.into_iter().filter(|&(is_there, _)| is_there);
        present.map(|(_, name)| name).collect()
    }

    fn bypass(&mut self, directive: &Directive) {
        self.bypassed.push(Bypassed::new(directive));
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.settings.insert(key.to_owned(), value.into());
    }

    fn section(&mut self, section: &str, key: &str) -> &mut Value {
        &mut self.settings.entry(section).or_insert_with(|| json!({}))[key]
    }

    fn set_routes(&mut self, zones: &[String], key: &str, value: impl Into<Value>) {
        let value = value.into();
        for zone in zones {
            self.section("routes", zone)[key] = value.clone();
        }
    }

    fn plugin(&mut self, directive: &Directive, zones: &[String]) {
        let (plugin, arguments) = directive.split();
        let understood = match plugin.as_str() {
            "kubernetes" => Some(()),
            "forward" => self.forward(directive, &arguments, zones),
            "cache" => self.cache(directive, &arguments, zones),
            "hosts" => self.hosts(directive, &arguments),
            // The new name stays in its server block, where an alias would take the route of its own zone.
            "rewrite" if zones.iter().any(|zone| zone == ".") => {
                self.rewrite(directive, &arguments)
            }
            "bufsize" => {
                let size = arguments
                    .first()
                    .map_or(Ok(1232), |size| size.parse::<u16>());
                size.ok().map(|size| self.set("max-udp-size", size))
            }
            "log" | "autopath" => {
                self.set(
                    if plugin == "log" {
                        "query-log"
                    } else {
                        "search-shortcut"
                    },
                    true,
                );
                Some(())
            }
            _ => BUILT_IN.contains(&plugin.as_str()).then_some(()),
        };
        if understood.is_none() {
            self.bypass(directive);
        }
    }

    fn kubernetes(&mut self, directive: &Directive) {
        let mut zones = directive
            .split()
            .1
            .into_iter()
            .filter_map(zone)
            .filter(|zone| !zone.ends_with("arpa") && zone != ".");
        if let Some(domain) = zones.next().filter(|domain| domain != "cluster.local") {
            self.set("cluster-domain", domain);
        }
        // nodens has one cluster domain.
        if zones.next().is_some() {
            self.bypass(directive);
        }
        self.set("pod-records", false);
        for option in &directive.block {
            let (key, values) = option.split();
            match (key.as_str(), &values[..]) {
                ("pods", ["insecure"]) => drop(self.settings.remove("pod-records")),
                ("ttl", [seconds]) => self.set("ttl", format!("{seconds}s")),
                ("pods", ["disabled"])
                | ("endpoint_pod_names" | "endpoint" | "kubeconfig" | "tls", _) => {}
                ("fallthrough", [_, ..])
                    if values
                        .iter()
                        .all(|zone| zone.trim_end_matches('.').ends_with("arpa")) => {}
                ("pods", _) => {
                    self.settings.remove("pod-records");
                    self.bypass(option);
                }
                _ => self.bypass(option),
            }
        }
    }

    fn forward(
        &mut self,
        directive: &Directive,
        arguments: &[&str],
        zones: &[String],
    ) -> Option<()> {
        let (from, to) = arguments.split_first()?;
        let zones = &if *from == "." {
            zones.to_vec()
        } else {
            vec![zone(from)?]
        };
        let domain = self.domain();
        if zones.iter().any(|zone| is_beneath(zone, &domain)) {
            return None;
        }
        let upstream =
            |to: &&str| match to.trim_start_matches("dns://").trim_start_matches("tls://") {
                "__PILLAR__CLUSTER__DNS__" => Some("cluster-dns".to_owned()),
                address => address
                    .parse::<ServerAddress>()
                    .ok()
                    .map(|_| address.to_owned()),
            };
        // The node's resolvers are the default, which a route has unless it names others.
        if matches!(to, ["/etc/resolv.conf" | "__PILLAR__UPSTREAM__SERVERS__"]) {
            let each = zones
                .iter()
                .map(|zone| (zone.clone(), Bypassed::new(directive)));
            self.to_resolv_conf.extend(each);
        } else {
            self.set_routes(
                zones,
                "upstream",
                to.iter()
                    .map(upstream)
                    .collect::<Option<Vec<_>>>()
                    .filter(|all| !all.is_empty())?,
            );
        }
        if to.len() > 1 {
            self.set_routes(zones, "order", "random");
        }
        let over_tls = to.iter().any(|to| to.starts_with("tls://"));
        if over_tls {
            self.set_routes(zones, "protocol", "tls");
            self.set_routes(
                zones,
                "tls-server-name",
                to[0]
                    .trim_start_matches("tls://")
                    .parse::<ServerAddress>()
                    .ok()?
                    .0
                    .ip()
                    .to_string(),
            );
        }
        for option in &directive.block {
            let (key, values) = option.split();
            match (key.as_str(), &values[..]) {
                ("force_tcp", []) if !over_tls => self.set_routes(zones, "protocol", "tcp"),
                ("tls_servername", [name]) if over_tls => {
                    self.set_routes(zones, "tls-server-name", *name);
                }
                ("tls", [ca]) if over_tls => self.set_routes(zones, "tls-ca", *ca),
                ("policy", ["sequential"]) => self.set_routes(zones, "order", "sequential"),
                ("max_age", [age]) => self.set_routes(zones, "max-connection-age", *age),
                ("tls", [])
                | (
                    "policy" | "force_tcp" | "prefer_udp" | "max_concurrent" | "max_fails"
                    | "health_check" | "expire" | "failover",
                    _,
                ) => {}
                _ => self.bypass(option),
            }
        }
        Some(())
    }

    fn cache(&mut self, directive: &Directive, arguments: &[&str], zones: &[String]) -> Option<()> {
        let ttl = arguments.first().filter(|ttl| ttl.parse::<u32>().is_ok());
        let named = arguments
            .iter()
            .skip(ttl.iter().count())
            .map(|text| zone(text))
            .collect::<Option<Vec<_>>>()?;
        let zones = if named.is_empty() { zones } else { &named };
        if let Some(ttl) = ttl {
            self.set_routes(zones, "max-ttl", format!("{ttl}s"));
        }
        let domain = self.domain();
        for option in &directive.block {
            let (key, values) = option.split();
            match (key.as_str(), &values[..]) {
                ("success", [_, max, floor @ ..]) => {
                    self.set_routes(zones, "max-ttl", format!("{max}s"));
                    if let [floor] = floor {
                        self.set_routes(zones, "min-ttl", format!("{floor}s"));
                    }
                }
                ("denial", [_, max, ..]) => {
                    self.set_routes(zones, "max-negative-ttl", format!("{max}s"));
                }
                ("servfail", [time]) => self.set_routes(zones, "failure-ttl", *time),
                ("serve_stale", [time, ..]) => self.set_routes(zones, "serve-stale", *time),
                // The zone is never cached.
                ("disable", [_, only]) if zone(only).as_ref() == Some(&domain) => {}
                ("success" | "denial" | "prefetch" | "serve_stale", _) => {}
                _ => self.bypass(option),
            }
        }
        Some(())
    }

    fn hosts(&mut self, directive: &Directive, arguments: &[&str]) -> Option<()> {
        if let Some(file) = arguments.first() {
            self.settings
                .entry("hosts-file")
                .or_insert_with(|| json!([]))
                .as_array_mut()?
                .push((*file).into());
        }
        for entry in &directive.block {
            let (first, names) = entry.split();
            match (
                first.parse::<IpAddr>(),
                names.into_iter().map(name).collect::<Option<Vec<_>>>(),
            ) {
                (Ok(address), Some(names)) => {
                    for name in names {
                        let addresses = self.section("hosts", &name);
                        *addresses = addresses
                            .as_array()
                            .into_iter()
                            .flatten()
                            .cloned()
                            .chain([address.to_string().into()])
                            .collect();
                    }
                }
                _ if matches!(first.as_str(), "fallthrough" | "ttl" | "reload") => {}
                _ => self.bypass(entry),
            }
        }
        Some(())
    }

    /// Only a rule for names, exact or by suffix. nodens always answers under the name asked.
    fn rewrite(&mut self, directive: &Directive, arguments: &[&str]) -> Option<()> {
        let inner: Vec<&str> = directive
            .block
            .iter()
            .flat_map(|line| &line.words)
            .map(String::as_str)
            .collect();
        let words = [arguments, &inner].concat();
        let rule = words
            .strip_prefix(&["stop"])
            .or_else(|| words.strip_prefix(&["continue"]))
            .unwrap_or(&words);
        let (from, to) = match rule.strip_suffix(&["answer", "auto"]).unwrap_or(rule) {
            ["name", from, to] | ["name", "exact", from, to] => (name(from)?, name(to)?),
            ["name", "suffix", from, to] => [from, to]
                .map(|suffix| Some(format!("*.{}", name(suffix.strip_prefix('.')?)?)))
                .into_iter()
                .collect::<Option<Vec<_>>>()
                .map(|both| (both[0].clone(), both[1].clone()))?,
            _ => return None,
        };
        let alias = self.section("aliases", &from);
        // In a Corefile the first rule wins.
        if alias.is_null() {
            *alias = to.into();
        }
        Some(())
    }

    fn domain(&self) -> String {
        self.settings
            .get("cluster-domain")
            .and_then(Value::as_str)
            .unwrap_or("cluster.local")
            .to_owned()
    }

    /// The root's route moves to the top. The cluster domain needs none.
    fn tidy(&mut self) {
        let domain = self.domain();
        if let Some(Value::Object(mut routes)) = self.settings.remove("routes") {
            routes.remove(&domain);
            // A route inherits the upstreams above it, and has no word for the node's own.
            for (zone, directive) in std::mem::take(&mut self.to_resolv_conf) {
                let mut above = routes.iter().filter(|(above, _)| is_beneath(&zone, above));
                if above.any(|(_, route)| !route["upstream"].is_null()) {
                    self.bypassed.push(directive);
                }
            }
            self.settings.extend(
                routes
                    .remove(".")
                    .into_iter()
                    .filter_map(|root| root.as_object().cloned())
                    .flatten(),
            );
            self.settings
                .extend((!routes.is_empty()).then(|| ("routes".to_owned(), routes.into())));
        }
        self.bypassed.sort_by_key(|bypassed| bypassed.line);
    }
}

impl fmt::Display for Translation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules = self.rules();
        if !rules.is_empty() {
            writeln!(
                f,
                "# The Corefile's {} would be BYPASSED until nodens has the settings below.",
                rules.join(", ")
            )?;
        }
        if self.bypassed.is_empty() && rules.is_empty() {
            writeln!(f, "# Nothing in the Corefile would be bypassed.")?;
        } else if self.bypassed.is_empty() {
            writeln!(f, "# Each of its directives has an equivalent.")?;
        } else {
            writeln!(f, "# These have no equivalent, and would be BYPASSED:")?;
            self.bypassed
                .iter()
                .try_for_each(|Bypassed { line, directive }| {
                    writeln!(f, "#   line {line}: {directive}")
                })?;
            writeln!(
                f,
                "# To keep them, route their zones to cluster-dns, and turn on fallthrough for cluster names."
            )?;
        }
        writeln!(
            f,
            "# The equivalent settings:\n{}",
            serde_saphyr::to_string(&self.settings).map_err(|_| fmt::Error)?
        )
    }
}
