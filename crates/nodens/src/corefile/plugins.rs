//! The settings for each of CoreDNS's plugins. `None` means that there is no equivalent.

use std::net::IpAddr;

use nodens_config::ServerAddress;
use serde_json::json;

use super::caddyfile::Directive;
use super::{Bypassed, Translation, is_beneath, name, zone};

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

impl Translation {
    pub(super) fn plugin(&mut self, directive: &Directive, zones: &[String]) {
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

    pub(super) fn kubernetes(&mut self, directive: &Directive) {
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
}
