//! `rewrite`.

use nodens_wire::Name;

use super::{Block, Directive, Effect, Pattern, Rule, Zones};
use crate::block::Renaming;

pub(super) fn read(directive: &Directive, block: &mut Block) -> Option<()> {
    // A rule may be spread over the lines of a block.
    let words: Vec<_> = directive.all_words().skip(1).collect();
    let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
    let continues = is(words.first()?, "continue");
    let start = usize::from(continues || is(words[0], "stop"));
    let (field, arguments) = words[start..].split_first()?;
    let line = &directive.line;
    let everything = Rule::new(line, &block.zones);
    let (pattern, replacement) = match (field.to_ascii_lowercase().as_str(), arguments) {
        ("name", [from, to]) => (Pattern::new("exact", from)?, Some(to)),
        ("name", [kind, from, to, ..]) => (Pattern::new(kind, from)?, Some(to)),
        ("ttl", [name, _]) | ("rcode", [name, _, _]) => (Pattern::new("exact", name)?, None),
        ("ttl", [kind, name, _]) | ("rcode", [kind, name, _, _]) => {
            (Pattern::new(kind, name)?, None)
        }
        ("type", [from, _]) => {
            let qtype = Some(from.parse().ok()?);
            block.before_kubernetes.push(Rule {
                qtype,
                ..everything
            });
            return Some(());
        }
        // Only upstreams read such options. A placeholder in braces may stand for the client.
        ("edns0", _) => {
            let tells_of_client = |word: &&str| is(word, "subnet") || word.starts_with('{');
            if arguments.iter().any(tells_of_client) {
                block.for_each_client.get_or_insert(line.clone());
            }
            block.after_kubernetes.push(everything);
            return Some(());
        }
        _ => return None,
    };

    let only_renames = arguments.len() <= 3 && !continues;
    let single = match &pattern {
        Pattern::Exact(name) => name.parse::<Name>().ok(),
        _ => None,
    };
    if let Some(name) = single {
        let target = replacement.filter(|_| only_renames);
        let target = target.and_then(|target| target.parse().ok());
        let entry = (
            line.clone(),
            target.map(Box::new).map_or(Effect::Other, Effect::Alias),
        );
        // Of two rules for one name, CoreDNS alone knows which counts.
        let earlier = block.names.entry(name.as_bytes().into());
        (earlier.and_modify(|earlier| earlier.1 = Effect::Other)).or_insert(entry);
    } else {
        let zones = pattern.zone().map(|zone| Zones::from_iter([zone]));
        block.before_kubernetes.push(Rule {
            pattern: Some(pattern.clone()),
            ..Rule::new(line, zones.as_ref().unwrap_or(&block.zones))
        });
    }
    block.renamings.extend(replacement.map(|text| Renaming {
        pattern,
        replacement: (*text).to_owned(),
        continues,
    }));
    Some(())
}
