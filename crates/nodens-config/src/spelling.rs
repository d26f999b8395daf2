//! Keys and words as people type them.

/// `cluster-domain`, `clusterDomain` and `CLUSTER_DOMAIN` are one key.
pub(crate) fn spelling(key: &str) -> String {
    key.replace(['-', '_'], "").to_ascii_lowercase()
}

pub(crate) fn nearest<'a>(text: &str, choices: impl Iterator<Item = &'a str>) -> &'a str {
    let text = spelling(text);
    let likeness = |choice: &&str| strsim::jaro_winkler(&text, &spelling(choice));
    choices
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .unwrap_or_default()
}

/// The message for a word that is none of `choices`.
pub(crate) fn not_one_of(text: &str, choices: &[&str]) -> String {
    format!(
        "{text:?} is not one of {}; the nearest is {}",
        choices.join(", "),
        nearest(text, choices.iter().copied())
    )
}
