//! `rewrite`: rules that change one name or a suffix, and the one that turns AAAA into A.

use super::{Directive, Draft, Effect, Intercept, Names, Plugins, Read, Zone};
use crate::pattern::{Group, Pattern};

pub(crate) struct Rewrite<'a> {
    pub directive: &'a Directive,
    pub names: Vec<Names>,
    pub target: Target,
    /// Later rules see the new name.
    pub continues: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Target {
    One(Zone),
    Suffix { from: Zone, to: Zone },
}

impl Target {
    /// `None` if the new names would be too long.
    pub(crate) fn of(&self, names: &Names) -> Option<Names> {
        match self {
            Self::One(name) => Some(Names::Exact(name.clone())),
            Self::Suffix { from, to } => names.moved(from, to),
        }
    }
}

const NOT_A_SUFFIX: &str = "an alias stands for one name, or for all names under a suffix";

/// A rule for names, and how an alias would differ from it.
struct Rule {
    names: Vec<Names>,
    target: Target,
    difference: Option<&'static str>,
}

pub(super) fn read<'a>(
    directive: &'a Directive,
    plugins: &mut Plugins<'a>,
    draft: &mut Draft<'a>,
) -> Read<()> {
    // A rule may be spread over the lines of a block.
    let inner = directive.block.iter().flat_map(|line| &line.words);
    let words: Vec<_> = directive.words[1..].iter().chain(inner).collect();
    let lower_case: Vec<_> = words.iter().map(|word| word.to_ascii_lowercase()).collect();
    let lower_case: Vec<_> = lower_case.iter().map(String::as_str).collect();
    let mode = lower_case
        .first()
        .filter(|word| ["stop", "continue"].contains(word));
    let start = mode.iter().count();
    let (rule, answers) = match lower_case[start..] {
        ["name", from, to] => (exact(from, to), &[][..]),
        ["name", "exact", from, to, ref answers @ ..] => (exact(from, to), answers),
        ["name", "suffix", from, to, ref answers @ ..] => (suffix(from, to), answers),
        ["name", "regex", _, to, ref answers @ ..] => (regex(words[start + 2], to), answers),
        ["name", ..] => return Err(NOT_A_SUFFIX),
        ["type", "aaaa", "a"] => {
            let why = "AAAA questions get no records, where CoreDNS gives them A records";
            draft.remarks.minor(directive, why);
            let intercepts = Intercept::each(directive, &[Zone::ROOT].into(), &Effect::NoAaaa);
            plugins.intercepts.extend(intercepts);
            return Ok(());
        }
        _ => return Err("nodens rewrites names alone"),
    };
    let has_root = |rule: &Rule| matches!(&rule.target, Target::Suffix { from, to } if [from, to].contains(&&Zone::ROOT));
    let rule = rule.filter(|rule| !has_root(rule)).ok_or(NOT_A_SUFFIX)?;
    if let Some(why) = rule.difference {
        draft.remarks.minor(directive, why);
    }
    if !only_restores(answers, &rule) {
        let why = "nodens answers under the name asked, and renames nothing else";
        draft.remarks.minor(directive, why);
    }
    let continues = mode == Some(&"continue");
    plugins.continuing_rewrites += usize::from(continues);
    plugins.rewrites.push(Rewrite {
        directive,
        names: rule.names,
        target: rule.target,
        continues,
    });
    Ok(())
}

fn exact(from: &str, to: &str) -> Option<Rule> {
    Some(Rule {
        names: vec![Names::Exact(Zone::parse(from)?)],
        target: Target::One(Zone::parse(to)?),
        difference: None,
    })
}

/// CoreDNS compares text, so only a leading dot ties the suffix to a label.
fn suffix(from: &str, to: &str) -> Option<Rule> {
    let (is_at_label, from, to) = match (from.strip_prefix('.'), to.strip_prefix('.')) {
        (Some(from), Some(to)) => (true, Zone::parse(from)?, Zone::parse(to)?),
        _ => (false, Zone::parse(from)?, Zone::parse(to)?),
    };
    let mut names = Vec::from(Names::whole(&from));
    names.drain(..usize::from(is_at_label));
    let why = "without a leading dot it also matches within a label, and an alias does not";
    Some(Rule {
        names,
        target: Target::Suffix { from, to },
        difference: (!is_at_label).then_some(why),
    })
}

fn regex(regex: &str, replacement: &str) -> Option<Rule> {
    let pattern = Pattern::parse(regex).filter(|pattern| pattern.suffix != Zone::ROOT)?;
    let new_suffix = match pattern.group {
        Group::Labels => replacement.strip_prefix("{1}."),
        Group::LabelsAndDot => replacement.strip_prefix("{1}"),
        Group::Other => None,
    };
    let target = match new_suffix {
        Some(to) => Target::Suffix {
            from: pattern.suffix.clone(),
            to: Zone::parse(to)?,
        },
        None => Target::One(Zone::parse(replacement)?),
    };
    Some(Rule {
        names: pattern.names(),
        target,
        difference: pattern.difference(),
    })
}

/// Whether the words after a rule do no more than put the name asked back into the answer.
fn only_restores(answers: &[&str], rule: &Rule) -> bool {
    match *answers {
        [] | ["answer", "auto"] => true,
        ["answer", "name", from, to] => regex(from, to).is_some_and(|back| {
            rule.names.iter().all(|asked| {
                let new = rule.target.of(asked);
                let new = new.filter(|new| back.names.iter().any(|names| names.covers(new)));
                new.and_then(|new| back.target.of(&new)).as_ref() == Some(asked)
            })
        }),
        _ => false,
    }
}
