//! What was written against a release keeps working, and what was stored with it still opens.
//!
//! The `.txt` files in `tests/promises` record what the releases offer, one thing to a line. A
//! line is never taken out, and the samples of stored data there are never changed.

mod commands;
mod json;
mod metrics;
mod stored;

use std::collections::BTreeSet;

pub(crate) use self::json::hold_json_keys;
use crate::support::repo;

type Lines = BTreeSet<String>;

fn promised(record: &str) -> Lines {
    let text = std::fs::read_to_string(repo("tests/promises").join(record)).unwrap();
    let lines = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(str::to_owned).collect()
}

/// Fails if something in the record is not offered any more, or something new is not recorded.
#[track_caller]
fn hold(record: &str, offered: &Lines) {
    let promised = promised(record);
    let gone: Vec<_> = promised.difference(offered).collect();
    assert!(
        gone.is_empty(),
        "{record} promises these, and they are gone: {gone:#?}"
    );
    let new: Vec<_> = offered.difference(&promised).cloned().collect();
    assert!(
        new.is_empty(),
        "add these lines to tests/promises/{record}:\n{}\n",
        new.join("\n")
    );
}
