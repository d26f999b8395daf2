//! The patterns of `rewrite` and `template`. CoreDNS matches them against the name as text, in
//! lower case and with its final dot.

use nodens_wire::Name;
use regex::bytes::{Regex, RegexBuilder};

/// Of one compiled expression, and again of its cache.
const MAX_REGEX_BYTES: usize = 128 << 10;

#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    Exact(String),
    Prefix(String),
    Suffix(String),
    Substring(String),
    Regex(Regex),
    OneLabel,
}

/// As CoreDNS does it, even to a prefix or a substring.
fn normalised(text: &str) -> String {
    let dot = if text.ends_with('.') { "" } else { "." };
    text.to_ascii_lowercase() + dot
}

impl Pattern {
    pub(crate) fn new(kind: &str, text: &str) -> Option<Self> {
        Some(match kind.to_ascii_lowercase().as_str() {
            "exact" => Self::Exact(normalised(text)),
            "prefix" => Self::Prefix(normalised(text)),
            "suffix" => Self::Suffix(normalised(text)),
            "substring" => Self::Substring(normalised(text)),
            "regex" if means_the_same_in_go(text) => {
                let mut builder = RegexBuilder::new(text);
                builder.unicode(false);
                builder.size_limit(MAX_REGEX_BYTES);
                Self::Regex(builder.dfa_size_limit(MAX_REGEX_BYTES).build().ok()?)
            }
            _ => return None,
        })
    }

    /// `name` is as [`text_of`] gives it.
    pub(crate) fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(text) => name == text,
            Self::Prefix(text) => name.starts_with(text),
            Self::Suffix(text) => name.ends_with(text),
            Self::Substring(text) => name.contains(text),
            Self::Regex(regex) => regex.is_match(name.as_bytes()),
            Self::OneLabel => name.find('.') == Some(name.len() - 1),
        }
    }

    /// What `rewrite name` makes of a `name` that it matches.
    pub(crate) fn rewritten(&self, name: &str, replacement: &str) -> String {
        let new = normalised(replacement);
        match self {
            Self::Exact(_) | Self::OneLabel => new,
            Self::Prefix(text) => new + &name[text.len()..],
            Self::Suffix(text) => format!("{}{new}", &name[..name.len() - text.len()]),
            Self::Substring(text) => name.replace(text, &new),
            Self::Regex(regex) => {
                let groups = regex.captures(name.as_bytes());
                let groups = groups.iter().flat_map(|groups| groups.iter().enumerate());
                groups.fold(new, |new, (number, group)| {
                    let text = group.map_or("", |group| &name[group.range()]);
                    new.replace(&format!("{{{number}}}"), text)
                })
            }
        }
    }

    /// A zone that holds all that it matches, if its kind shows one.
    pub(crate) fn zone(&self) -> Option<Name> {
        match self {
            // The suffix may begin within a label.
            Self::Suffix(text) => text.split_once('.')?.1.parse().ok(),
            _ => None,
        }
    }
}

/// Go reads these as plain characters, and the regex crate as operators. Whatever else differs is
/// an error in one of the two.
fn means_the_same_in_go(regex: &str) -> bool {
    let has_operator = |class: &str| {
        let class = class.split(']').next().unwrap_or_default();
        ["--", "&&", "~~"].iter().any(|sign| class.contains(sign))
    };
    let has_boundary = [r"\<", r"\>", r"\b{"].iter().any(|it| regex.contains(it));
    !has_boundary && !regex.split('[').skip(1).any(has_operator)
}

fn is_usual(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_*/".contains(&byte)
}

/// CoreDNS escapes such bytes in a way of its own, so any pattern may match the name.
pub(crate) fn has_unusual_bytes(name: &Name) -> bool {
    !name.labels().flatten().all(|&byte| is_usual(byte))
}

/// With `_` for each unusual byte.
pub(crate) fn text_of(name: &Name) -> String {
    let mut text = String::with_capacity(name.as_bytes().len());
    for label in name.labels() {
        text.extend((label.iter()).map(|&byte| if is_usual(byte) { byte.into() } else { '_' }));
        text.push('.');
    }
    text.extend(text.is_empty().then_some('.'));
    text
}
