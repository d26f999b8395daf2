//! From what policies in audit mode would have denied to the lists that would allow it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::net::IpAddr;

use nodens_control::summary::LEFT_OUT;
use nodens_wire::Reason;

use super::Entry;
use crate::objects::printable;

/// Pods choose these names. One must not become a wildcard, a network or anything else in a list.
fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        && name.parse::<IpAddr>().is_err()
}

/// `gaps` say which logs could not be read in full.
pub(super) fn draft(entries: &[Entry], gaps: &[String]) -> String {
    let mut lists = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    let mut missing = 0;
    let failures = entries.iter().filter_map(|entry| entry.queries.as_ref());
    for it in failures.filter(|it| it.reason == Reason::PolicyWouldDeny.label()) {
        let name = it.name.trim_end_matches('.');
        match &it.policy {
            Some(policy) if name != LEFT_OUT && is_plain(name) => {
                lists
                    .entry(policy)
                    .or_default()
                    .entry(name)
                    .or_default()
                    .insert(&*it.workload);
            }
            _ => missing += it.count,
        }
    }
    let mut text = "# From `nodens history --draft`. Add these names to those that each policy allows already.\n".to_owned();
    if missing > 0 {
        let _ = writeln!(
            text,
            "# INCOMPLETE: {missing} queries are missing, since their names were left out of the logs, are not plain, or came from unknown pods."
        );
    }
    for gap in gaps {
        let _ = writeln!(text, "# INCOMPLETE: {}.", comment(gap));
    }
    text += if lists.is_empty() {
        "policies: {}\n"
    } else {
        "policies:\n"
    };
    for (policy, names) in lists {
        let _ = writeln!(
            text,
            "  {}:\n    outside:",
            serde_json::Value::from(&**policy)
        );
        for (name, workloads) in names {
            let workloads = crate::objects::some_of(&Vec::from_iter(workloads));
            let _ = writeln!(text, "    - \"{name}\"  # {}", comment(&workloads));
        }
    }
    text
}

/// YAML has more line breaks than ASCII does.
fn comment(text: &str) -> String {
    printable(text).replace(|it: char| !it.is_ascii(), "?")
}

#[cfg(test)]
mod tests {
    use super::super::Queries;
    use super::*;

    #[test]
    fn only_plain_names_get_into_a_list_and_the_others_make_it_incomplete() {
        let entry = |name: &str| Entry {
            time: String::new(),
            node: String::new(),
            event: None,
            queries: Some(Queries {
                workload: "a\n    - \"*.com\"".to_owned(),
                name: name.to_owned(),
                reason: "policy_would_deny".to_owned(),
                policy: Some("box".to_owned()),
                count: 2,
            }),
        };
        let names = [
            "a.example.",
            "a.example.",
            "null.",
            "*.com.",
            "10.0.0.0/8.",
            "10.0.0.1.",
            ".",
            r"a\034.b.",
            LEFT_OUT,
        ];
        let text = draft(&names.map(entry), &[]);
        let read: serde_json::Value = serde_saphyr::from_str(&text).unwrap();
        assert_eq!(
            read,
            serde_json::json!({"policies": {"box": {"outside": ["a.example", "null"]}}})
        );
        assert!(text.contains("INCOMPLETE: 12 queries"), "{text}");
        assert!(!draft(&[entry("a.example.")], &[]).contains("INCOMPLETE"));
    }
}
