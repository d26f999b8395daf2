//! The settings file as a tree that knows its lines.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Budget, Spanned, UserMessageFormatter};

use crate::text::LineError;

pub(crate) struct YamlNode {
    pub line: u64,
    value: Content,
}

enum Content {
    Empty,
    Text(String),
    List(Vec<YamlNode>),
    Map(Vec<YamlEntry>),
}

pub(crate) struct YamlEntry {
    pub key: String,
    pub line: u64,
    pub value: YamlNode,
}

impl YamlEntry {
    pub(crate) fn fault(&self, cause: impl fmt::Display) -> LineError {
        LineError(self.line, format!("{}: {cause}", self.key.escape_debug()))
    }

    /// One value or a list of them, each with its line.
    pub(crate) fn texts(&self) -> Result<Vec<(u64, &str)>, LineError> {
        let nodes = match &self.value.value {
            Content::Empty => &[],
            Content::List(nodes) => nodes.as_slice(),
            _ => std::slice::from_ref(&self.value),
        };
        let text = |node: &'_ YamlNode| matches!(node.value, Content::Text(_));
        if !nodes.iter().all(text) {
            return Err(self.fault(
                "this takes a value or a list of values; quote one that has a colon or a bracket",
            ));
        }
        Ok(nodes
            .iter()
            .filter_map(|node| {
                if let Content::Text(text) = &node.value {
                    Some((node.line, text.trim()))
                } else {
                    None
                }
            })
            .collect())
    }
}

impl YamlNode {
    pub(crate) fn is_list(&self) -> bool {
        matches!(self.value, Content::List(_))
    }

    /// `None` unless it is a mapping, or empty.
    pub(crate) fn entries(&self) -> Option<&[YamlEntry]> {
        match &self.value {
            Content::Empty => Some(&[]),
            Content::Map(entries) => Some(entries),
            Content::Text(_) | Content::List(_) => None,
        }
    }
}

/// The one document that is not empty, if there is one.
pub(crate) fn parse(text: &str) -> Result<Option<YamlNode>, LineError> {
    if let Some((_, line)) = text.lines().zip(1..).find(|(line, _)| {
        line.split('#')
            .next()
            .is_some_and(|code| code.contains('\u{a0}'))
    }) {
        return Err(LineError(
            line,
            "this has a no-break space, which YAML does not take for a space".to_owned(),
        ));
    }
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget());
    options.strict_booleans = true;
    options.with_snippet = false;
    options.leading_zero_numbers_as_strings = true;
    let documents: Vec<YamlNode> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| {
            LineError(
                error.location().map_or(1, |at| at.line()),
                error.render_with_formatter(&UserMessageFormatter),
            )
        })?;
    let mut documents = documents
        .into_iter()
        .filter(|document| !matches!(document.value, Content::Empty));
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(LineError(
            second.line,
            "a second document begins; settings are one".to_owned(),
        )),
        (first, None) => Ok(first),
    }
}

/// The file's size limits all that it spells out. What its aliases repeat keeps the parser's own limits.
fn budget() -> Budget {
    let mut budget = Budget::default();
    budget.max_events = usize::MAX;
    budget.max_nodes = usize::MAX;
    budget.max_aliases = usize::MAX;
    budget.max_anchors = usize::MAX;
    budget.max_merge_keys = usize::MAX;
    budget.max_buffered_comment_events = usize::MAX;
    budget.enforce_alias_anchor_ratio = false;
    budget
}

impl<'de> Deserialize<'de> for YamlNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Content>::deserialize(deserializer)?;
        Ok(Self {
            line: spanned.referenced.line(),
            value: spanned.value,
        })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::Empty)
    }
}

/// Every scalar becomes text, as it would be on the command line.
impl<'de> Visitor<'de> for Content {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a setting")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self::Empty)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self, E> {
        Ok(Self::Text(if value { "on" } else { "off" }.to_owned()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Ok(Self::Text(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Ok(Self::Text(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Ok(Self::Text(value.to_string()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self, E> {
        Ok(Self::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Self::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, YamlNode>()? {
            entries.push(YamlEntry {
                line: key.referenced.line(),
                key: key.value.trim().to_owned(),
                value,
            });
        }
        Ok(Self::Map(entries))
    }
}
