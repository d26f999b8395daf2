//! A Corefile, as nodens's settings.

mod caddyfile;
mod plugins;

use std::fmt;

use nodens_wire::Name;
use serde::Serialize;
use serde_json::{Map, Value, json};

use self::caddyfile::Directive;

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
