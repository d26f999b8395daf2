//! The `hosts`: from the plugin of that name, and from templates that give addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::caddyfile::Directive;
use super::draft::Draft;
use super::files::Mount;
use super::plugins::{Effect, Hosts, Intercept};
use super::servers::{Server, Servers};
use super::zone::{Names, Zone};

/// A name that a block has addresses for.
struct Candidate<'a> {
    directive: &'a Directive,
    /// Those from `hosts`. Templates come before them.
    addresses: Option<Vec<IpAddr>>,
}

/// Returns the files that the agents are to read themselves.
pub(super) fn translate<'a>(servers: &Servers<'a>, draft: &mut Draft<'a>) -> Vec<Mount> {
    let mut mounts = Vec::new();
    for server in &servers.all {
        let mut candidates = of_templates(servers, server, draft);
        if let Some(hosts) = &server.plugins.hosts {
            let is_asked =
                |name: &Zone| name.is_in(&hosts.scope.zones) && servers.owns(server, name);
            let mount = hosts
                .mount
                .clone()
                .filter(|_| can_mount(server, hosts, is_asked));
            let copied = if mount.is_some() {
                &[][..]
            } else {
                &hosts.in_file
            };
            if !copied.is_empty() {
                let why =
                    "its file is copied into hosts; to follow changes, mount it and set hosts-file";
                draft.remarks.note(hosts.directive, why);
            }
            mounts.extend(mount);
            for (name, address) in copied
                .iter()
                .chain(&hosts.inline)
                .filter(|host| is_asked(&host.0))
            {
                let candidate = candidates
                    .entry(Names::Exact(name.clone()))
                    .or_insert(Candidate {
                        directive: hosts.directive,
                        addresses: None,
                    });
                candidate.addresses.get_or_insert_default().push(*address);
            }
        }
        for (names, candidate) in &candidates {
            add(server, names, candidate, draft);
        }
    }
    mounts.sort();
    mounts.dedup();
    mounts
}

/// nodens serves all of a hosts file, so CoreDNS must as well.
fn can_mount(server: &Server<'_>, hosts: &Hosts<'_>, is_asked: impl Fn(&Zone) -> bool) -> bool {
    hosts.in_file.iter().all(|(name, address)| {
        let names = Names::Exact(name.clone());
        is_asked(name) && first_intercept(server, &names, address.is_ipv6()).is_none()
    })
}

fn of_templates<'a>(
    servers: &Servers<'a>,
    server: &Server<'a>,
    draft: &mut Draft<'a>,
) -> BTreeMap<Names, Candidate<'a>> {
    let mut candidates = BTreeMap::new();
    let intercepts = &server.plugins.intercepts;
    for (index, rule) in intercepts.iter().enumerate() {
        if !matches!(rule.effect, Effect::Addresses(_)) {
            continue;
        }
        let directive = rule.directive;
        let is_hole = |earlier: &Intercept<'_>| {
            matches!(earlier.effect, Effect::Block(_))
                && rule.names.covers(&earlier.names)
                && !earlier.covers(&rule.names)
        };
        let reaching = if intercepts[..index].iter().any(is_hole) {
            Err("an earlier rule blocks some of its names, which a wildcard would take too")
        } else {
            servers.reaching(server, &rule.names)
        };
        let reaching = reaching.inspect_err(|why| draft.remarks.lost(directive, why));
        for names in reaching.unwrap_or_default() {
            let addresses = None;
            candidates.entry(names).or_insert(Candidate {
                directive,
                addresses,
            });
        }
    }
    candidates
}

/// The rule that takes the A or the AAAA questions about `names`.
fn first_intercept<'s, 'a>(
    server: &'s Server<'a>,
    names: &Names,
    is_ipv6: bool,
) -> Option<&'s Intercept<'a>> {
    server.plugins.intercepts.iter().find(|rule| {
        let has_type = match &rule.effect {
            Effect::Block(_) | Effect::Cname(_) => true,
            Effect::NoAaaa => is_ipv6,
            Effect::Addresses(addresses) => {
                addresses.iter().any(|address| address.is_ipv6() == is_ipv6)
            }
        };
        has_type && rule.covers(names)
    })
}

/// An entry of `hosts` decides both A and AAAA, where CoreDNS may have a rule for each, or for one alone.
fn add<'a>(server: &Server<'a>, names: &Names, candidate: &Candidate<'a>, draft: &mut Draft<'a>) {
    let families = [false, true].map(|is_ipv6| {
        match first_intercept(server, names, is_ipv6).map(|rule| &rule.effect) {
            Some(Effect::Addresses(addresses)) => Some(addresses.clone()),
            Some(Effect::NoAaaa) => Some(Vec::new()),
            Some(Effect::Block(_) | Effect::Cname(_)) => None,
            None => (candidate.addresses.as_ref()).map(|all| {
                all.iter()
                    .copied()
                    .filter(|address| address.is_ipv6() == is_ipv6)
                    .collect()
            }),
        }
    });
    let addresses: Vec<_> = families
        .iter()
        .flatten()
        .flatten()
        .map(IpAddr::to_string)
        .collect();
    let directive = candidate.directive;
    if addresses.is_empty() {
        if families[0].is_some() {
            let why = "a name whose addresses are all hidden by a rule for AAAA is left out";
            draft.remarks.minor(directive, why);
        }
        return;
    }
    if families.contains(&None) {
        let why =
            "its names get no addresses of the other family, which CoreDNS leaves to later plugins";
        draft.remarks.minor(directive, why);
    }
    if let Some(dns64) = &server.plugins.dns64 {
        let why = "nodens synthesises no AAAA for hosts";
        draft.remarks.minor(dns64.directive, why);
    }
    draft.set_in(
        directive,
        &["hosts"],
        [(names.to_string(), addresses.into())],
    );
}
