//! `hosts`: its own lines, and those of its file.

use std::net::IpAddr;

use nodens_wire::Name;

use super::{Block, Directive, Effect, Pattern, Rule, Source, Zones, fallthrough};

/// `has_root` says that relative paths start at another folder than the Corefile's.
pub(super) fn read(
    directive: &Directive,
    has_root: bool,
    source: &Source,
    block: &mut Block,
) -> Option<()> {
    let arguments = directive.arguments();
    let (&path, named) = arguments.split_first().unwrap_or((&"/etc/hosts", &[]));
    let zones = Zones::parse(named, &block.zones)?;
    let rule = || Rule::new(&directive.line, &zones);
    // Without `fallthrough`, it fails the names that it does not have. Reverse names always go on.
    let except = fallthrough(directive)?;
    if !except.has(&Name::ROOT) {
        let reverse = Zones::parse(&["in-addr.arpa", "ip6.arpa"], &except)?;
        let except = except.iter().chain(reverse.iter()).collect();
        block.before_kubernetes.push(Rule { except, ..rule() });
    }

    let file = source.hosts_files.get(path).and_then(Option::as_deref);
    let file = file.filter(|_| !has_root || path.starts_with('/'));
    match path {
        // The kubelet writes that file, and all its names have one label.
        "/etc/hosts" => block.before_kubernetes.push(Rule {
            pattern: Some(Pattern::OneLabel),
            effect: Effect::PodsOwnHosts,
            ..rule()
        }),
        "/dev/null" => {}
        _ if file.is_none() => block.unknown.push(rule()),
        _ => {}
    }

    let mut wildcards = Vec::new();
    let gives_pointers = !directive.has("no_reverse");
    let mut add = |words: &[&str]| {
        let Some((Ok(address), names)) =
            (words.split_first()).map(|(first, names)| (first.parse::<IpAddr>(), names))
        else {
            return;
        };
        let address = address.to_canonical();
        let names = names.iter().filter_map(|name| name.parse::<Name>().ok());
        for name in names.filter(|name| zones.hold(name)) {
            // Newer releases take it for the names beneath its parent.
            if name.labels().next() == Some(b"*") {
                wildcards.extend(name.suffixes().nth(1).and_then(Name::from_wire));
                continue;
            }
            let pointer = gives_pointers.then(|| (Name::reverse(address), None));
            for (name, address) in pointer.into_iter().chain([(name, Some(address))]) {
                let empty = || (directive.line.clone(), Effect::Addresses(Vec::new()));
                let entry = block.names.entry(name.as_bytes().into());
                if let (_, Effect::Addresses(addresses)) = entry.or_insert_with(empty) {
                    addresses.extend(address);
                }
            }
        }
    };
    for line in file.unwrap_or_default().split(['\n', '\r']) {
        let (code, _comment) = line.split_once('#').unwrap_or((line, ""));
        add(&code.split_whitespace().collect::<Vec<_>>());
    }
    for option in &directive.block {
        add(&option.all_words().collect::<Vec<_>>());
    }
    if !wildcards.is_empty() {
        let rule = Rule::new(&directive.line, &wildcards.into_iter().collect());
        block.before_kubernetes.push(rule);
    }
    Some(())
}
