//! The cause of a negative answer, and the helpers that put one into words.

use std::fmt;

use crate::model::slice::Endpoint;

/// The most items that one message lists.
const MAX_LISTED: usize = 10;

#[derive(Clone, Debug)]
pub struct Cause {
    /// For programs.
    pub code: &'static str,
    pub why: String,
    pub fix: String,
    /// Whether the name looks meant for the cluster, rather than made by a search path.
    pub near: bool,
}

impl Cause {
    pub fn new(code: &'static str, why: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            code,
            why: why.into(),
            fix: fix.into(),
            near: true,
        }
    }
}

/// An endpoint as a person would look for it.
impl fmt::Display for Endpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self
            .address()
            .map(|address| address.to_string())
            .or_else(|| self.fqdn().map(ToString::to_string));
        match self.pod().map(|(_, pod)| pod).or(self.hostname()) {
            Some(name) => write!(f, "{name} ({})", address.unwrap_or_default()),
            None => f.write_str(&address.unwrap_or_default()),
        }
    }
}

/// `a, b, c and 7 more`, sorted and without repeats.
pub(super) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: std::collections::BTreeSet<_> =
        items.into_iter().map(|item| item.to_string()).collect();
    let listed = items
        .iter()
        .take(MAX_LISTED)
        .cloned()
        .collect::<Vec<_>>()
        .join(", ");
    if items.len() > MAX_LISTED {
        format!("{listed} and {} more", items.len() - MAX_LISTED)
    } else {
        listed
    }
}

/// Whether `candidate` could be what was meant by `typed`.
pub(super) fn is_near(typed: &str, candidate: &str) -> bool {
    let extends = |long: &str, short: &str| {
        long.strip_prefix(short)
            .is_some_and(|rest| rest.starts_with('-'))
    };
    let typos = if typed.len() > 5 { 2 } else { 1 };
    typed != candidate
        && (strsim::damerau_levenshtein(typed, candidate) <= typos
            || extends(typed, candidate)
            || extends(candidate, typed))
}

/// A label from a query, safe to print.
pub(super) fn text(label: &[u8]) -> String {
    label.escape_ascii().to_string()
}
