//! `forward`.

use nodens_config::ServerAddress;
use serde_json::{Value, json};

use super::{Directive, Draft, NO_SUCH_OPTION, Read, Zone, Zones};
use crate::translation::Settings;

const MAX_UPSTREAMS: usize = 64;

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

pub(crate) struct Forward<'a> {
    pub directive: &'a Directive,
    from: Zone,
    except: Zones,
    /// Those of a route, without `upstream` for the node's resolvers. `None` if there is no equivalent.
    pub settings: Option<Settings>,
}

impl<'a> Forward<'a> {
    pub(super) fn read(directive: &'a Directive, draft: &mut Draft<'a>) -> Read<Self> {
        let lower_case = directive.lower_case();
        let [_, from, ref to @ ..] = lower_case.words()[..] else {
            return Err("it names no zone");
        };
        let mut forward = Self {
            directive,
            // Of a network that takes several zones, CoreDNS uses the first.
            from: draft.zones(&[from], &Zones::new())?[0].clone(),
            except: Zones::new(),
            settings: None,
        };
        let mut settings = upstreams(to)
            .inspect_err(|why| draft.remarks.lost(directive, why))
            .ok();
        for option in &directive.block {
            let read = match (option.name().as_str(), &mut settings) {
                ("except", _) => (draft.zones(&option.arguments(), &Zones::new()))
                    .map(|zones| forward.except.extend(zones)),
                (_, Some(settings)) => read_option(&option.lower_case().words(), settings),
                (_, None) => Ok(()),
            };
            if let Err(why) = read {
                draft.remarks.lost(option, why);
            }
        }
        if let Some(settings) = &mut settings
            && is_tls(settings)
            && !settings.contains_key("tls-server-name")
        {
            let names: Vec<_> = to.iter().map(|to| name_in_certificate(to)).collect();
            if names.iter().any(|name| *name != names[0]) {
                let why = "a route checks one name in all its upstreams' certificates";
                draft.remarks.lost(directive, why);
            }
            settings.insert("tls-server-name".to_owned(), json!(names[0]));
        }
        forward.settings = settings;
        Ok(forward)
    }

    pub(crate) fn takes(&self, name: &Zone) -> bool {
        self.from.holds(name) && !name.is_in(&self.except)
    }
}

fn is_tls(settings: &Settings) -> bool {
    settings
        .get("protocol")
        .is_some_and(|protocol| protocol == "tls")
}

/// `tls://192.0.2.1%dns.example:853` without its scheme and its name, and that name.
fn split_tls(upstream: &str) -> Option<(String, Option<&str>)> {
    let address = upstream.strip_prefix("tls://")?;
    let Some((host, rest)) = address.split_once('%') else {
        return Some((address.to_owned(), None));
    };
    let (name, end) = rest.split_at(rest.find([']', ':']).unwrap_or(rest.len()));
    Some((format!("{host}{end}"), Some(name)))
}

fn name_in_certificate(upstream: &str) -> Option<String> {
    let (address, name) = split_tls(upstream)?;
    let ip = || Some(address.parse::<ServerAddress>().ok()?.0.ip().to_string());
    name.map(str::to_owned).or_else(ip)
}

fn upstreams(to: &[&str]) -> Read<Settings> {
    let mut settings = Settings::new();
    let mut set = |key: &str, value: Value| settings.insert(key.to_owned(), value);
    match to {
        [] => return Err("it names no upstream"),
        _ if to.len() > MAX_UPSTREAMS => return Err("a route has at most 64 upstreams"),
        // NodeLocal DNSCache's manifest has placeholders.
        ["/etc/resolv.conf" | "__pillar__upstream__servers__"] => {}
        ["__pillar__cluster__dns__"] => drop(set("upstream", json!(["cluster-dns"]))),
        [first, ..] => {
            let over_tls = split_tls(first).is_some();
            let address = |to: &&str| {
                let address = if over_tls {
                    split_tls(to)?.0
                } else {
                    to.trim_start_matches("dns://").to_owned()
                };
                address.parse::<ServerAddress>().is_ok().then_some(address)
            };
            let addresses: Option<Vec<_>> = to.iter().map(address).collect();
            let why = "a route takes /etc/resolv.conf alone, or addresses that are all plain DNS or all TLS";
            set("upstream", addresses.ok_or(why)?.into());
            if to.len() > 1 {
                set("order", "random".into());
            }
            if over_tls {
                set("protocol", "tls".into());
            }
        }
    }
    Ok(settings)
}

fn read_option(words: &[&str], settings: &mut Settings) -> Read<()> {
    let over_tls = is_tls(settings);
    let (key, value) = match *words {
        ["force_tcp"] if !over_tls => ("protocol", "tcp"),
        ["tls_servername", name] if over_tls => ("tls-server-name", name),
        ["policy", "sequential"] => ("order", "sequential"),
        ["policy", "random" | "round_robin"] => ("order", "random"),
        // With no limit, nodens keeps its own.
        ["max_age", "0" | "0s"] => return Ok(()),
        ["max_age", age] => ("max-connection-age", age),
        ["tls", _ca] if over_tls => {
            return Err(
                "its CA is a file in CoreDNS's pods; give the agents a copy, and set tls-ca",
            );
        }
        ["tls", _, _, ..] if over_tls => return Err("nodens presents no client certificate"),
        ["force_tcp" | "tls_servername" | "tls", ..] => return Ok(()),
        ["failover", ref codes @ ..] => {
            let is_built_in = |code: &&str| ["servfail", "refused"].contains(code);
            let why = "nodens tries the next upstream after SERVFAIL and REFUSED alone";
            return codes.iter().all(is_built_in).then_some(()).ok_or(why);
        }
        [option, ..] if TUNING.contains(&option) => return Ok(()),
        _ => return Err(NO_SUCH_OPTION),
    };
    settings.insert(key.to_owned(), value.into());
    Ok(())
}
