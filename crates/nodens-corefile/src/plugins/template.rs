//! `template`.

use nodens_wire::{Name, Type};

use super::{Block, Directive, Effect, Pattern, Rule, Zones, fallthrough};

pub(super) fn read(directive: &Directive, block: &mut Block) -> Option<()> {
    let arguments = directive.arguments();
    let [class, qtype, ref named @ ..] = arguments[..] else {
        return None;
    };
    let knows_client = |word: &str| word.contains(".Remote") || word.contains(".Meta");
    if directive.all_words().any(knows_client) || directive.has("expr") || directive.has("var") {
        block.for_each_client.get_or_insert(directive.line.clone());
    }
    if !class.eq_ignore_ascii_case("in") && !class.eq_ignore_ascii_case("any") {
        return Some(());
    }
    let zones = Zones::parse(named, &block.zones)?;
    let qtype = Some(qtype.parse().ok()?).filter(|&qtype| qtype != Type::ANY);
    let rule = || Rule {
        qtype,
        ..Rule::new(&directive.line, &zones)
    };
    let options = |name| directive.block.iter().filter(move |it| it.name() == name);
    let rules = &mut block.before_kubernetes;
    if !directive.has("match") {
        let rcode = options("rcode").next_back().map(Directive::keywords);
        let effect = match (qtype, rcode.as_deref().unwrap_or("noerror")) {
            _ if directive.has("answer") => Effect::Other,
            (None, "nxdomain") => Effect::Deny("nxdomain"),
            (None, "refused") => Effect::Deny("refuse"),
            (Some(Type::AAAA), "noerror") => Effect::NoAaaa,
            _ => Effect::Other,
        };
        rules.push(Rule { effect, ..rule() });
        return Some(());
    }
    // Without `fallthrough`, it fails the names that it does not match.
    let except = fallthrough(directive)?;
    if !except.has(&Name::ROOT) {
        rules.push(Rule { except, ..rule() });
    }
    for regex in options("match").flat_map(Directive::arguments) {
        // One that cannot be read may match any name in the zones.
        let pattern = Pattern::new("regex", regex);
        rules.push(Rule { pattern, ..rule() });
    }
    Some(())
}
