//! `forward`.

use std::net::{IpAddr, SocketAddr};

use super::{Directive, Effect, Rule, Setting, Zones};

/// As many as CoreDNS takes.
const MAX_UPSTREAMS: usize = 15;

/// They tune what nodens decides for itself.
const TUNING: [&str; 9] = [
    "expire",
    "failfast_all_unhealthy_upstreams",
    "health_check",
    "max_concurrent",
    "max_connect_attempts",
    "max_fails",
    "max_idle_conns",
    "prefer_udp",
    "read_timeout",
];

#[derive(Debug)]
pub(crate) struct Forward {
    /// Those of a route that does the same, without `upstream` for the node's resolvers. `None` if no route can.
    pub settings: Option<Vec<Setting>>,
    /// Whether an upstream is on loopback, and so is in the server's own pod.
    pub is_to_sidecar: bool,
}

impl Forward {
    pub(crate) fn is_to_nodes_resolvers(&self) -> bool {
        let has_none = |all: &Vec<Setting>| all.iter().all(|setting| setting.key != "upstream");
        self.settings.as_ref().is_some_and(has_none)
    }
}

pub(super) fn read(directive: &Directive) -> Option<Rule> {
    let keywords = directive.keywords();
    let words: Vec<_> = keywords.split_whitespace().collect();
    let (from, to) = words.split_first()?;
    let exceptions = directive.block.iter().filter(|it| it.name() == "except");
    let exceptions: Vec<_> = exceptions.flat_map(Directive::arguments).collect();
    let none = Zones::default();
    // Of a network that takes several zones, CoreDNS uses the first.
    let zone = Zones::parse(&[from], &none)?.iter().take(1).collect();
    let mut addresses = to.iter().filter_map(|upstream| address(upstream));
    Some(Rule {
        except: Zones::parse(&exceptions, &none)?,
        effect: Effect::Forward(Forward {
            settings: settings(directive, to),
            is_to_sidecar: addresses.any(|(_, ip)| ip.is_loopback() || ip.is_unspecified()),
        }),
        ..Rule::new(&directive.line, &zone)
    })
}

/// An upstream without its scheme, and its IP address.
fn address(upstream: &str) -> Option<(&str, IpAddr)> {
    let text = (upstream.trim_start_matches("dns://")).trim_start_matches("tls://");
    let with_port = || text.parse().map(|address: SocketAddr| address.ip());
    Some((text, text.parse().or_else(|_| with_port()).ok()?))
}

fn settings(directive: &Directive, to: &[&str]) -> Option<Vec<Setting>> {
    let is_tls = |upstream: &&str| upstream.starts_with("tls://");
    let over_tls = to.iter().any(is_tls);
    let mut settings = Vec::new();
    let mut set = |key, value: &str| settings.push(Setting::new(key, value, directive));
    if over_tls {
        // Without a name, each certificate is checked against its own server's address.
        (to.iter().all(is_tls) && directive.has("tls_servername")).then_some(())?;
        set("protocol", "tls");
    }
    if to.len() > 1 {
        set("order", "random");
    }
    for option in &directive.block {
        match (option.name().as_str(), option.keywords().as_str()) {
            ("force_tcp", _) if !over_tls => set("protocol", "tcp"),
            ("tls_servername", name) if over_tls => set("tls-server-name", name),
            ("policy", "sequential") => set("order", "sequential"),
            ("policy", "random" | "round_robin") if to.len() > 1 => set("order", "random"),
            ("policy" | "force_tcp" | "except" | "max_age", _) | ("tls", "") => {}
            (name, _) if TUNING.contains(&name) => {}
            _ => return None,
        }
    }
    // NodeLocal DNSCache's manifest has placeholders.
    let values = match to {
        ["/etc/resolv.conf" | "__pillar__upstream__servers__"] => return Some(settings),
        ["__pillar__cluster__dns__"] => vec!["cluster-dns".to_owned()],
        _ if to.is_empty() || to.len() > MAX_UPSTREAMS => return None,
        _ => (to.iter().map(|it| Some(address(it)?.0.to_owned()))).collect::<Option<_>>()?,
    };
    settings.push(Setting {
        values,
        ..Setting::new("upstream", "", directive)
    });
    Some(settings)
}
