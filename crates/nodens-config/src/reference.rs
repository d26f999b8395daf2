//! Holds the docs and the chart to `settings`. With `NODENS_REGENERATE` set, as by
//! `scripts/manifests`, it rewrites the parts that come from there.

use std::fmt::Write as _;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{Arg, Command};
use serde_json::Value;

use crate::file::SECTIONS;
use crate::settings::{AnswerSettings, RouteSettings, StartupSettings, defaults, flags_of};

const TABLES_BEGIN: &str =
    "<!-- scripts/manifests writes the rest from crates/nodens-config/src/settings.rs. -->\n";

fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(repo(path)).unwrap()
}

fn hold(path: &str, generated: &str) {
    if std::env::var_os("NODENS_REGENERATE").is_some() {
        fs::write(repo(path), generated).unwrap();
    }
    assert!(
        read(path) == generated,
        "{path} is out of date; run scripts/manifests"
    );
}

/// Each group's flags, by the word that the chart knows it by.
fn groups() -> [(&'static str, Command); 3] {
    [
        ("answers", flags_of::<AnswerSettings>()),
        ("route", flags_of::<RouteSettings>()),
        ("startup", flags_of::<StartupSettings>()),
    ]
}

fn choices(flag: &Arg) -> Vec<String> {
    let possible = flag.get_possible_values();
    possible
        .iter()
        .map(|choice| choice.get_name().to_owned())
        .collect()
}

fn table_row(flag: &Arg) -> String {
    let key = flag.get_long().unwrap();
    let help = flag.get_help().expect("every setting has help").to_string();
    let (meaning, default) = match (help.split_once(" [default: "), flag.get_default_values()) {
        (None, []) => (help.as_str(), String::new()),
        (None, [value]) => (help.as_str(), format!("`{}`", value.display())),
        (Some((meaning, words)), []) => (meaning, words.trim_end_matches(']').to_owned()),
        _ => panic!("{key} has two defaults"),
    };
    let value = match choices(flag).as_slice() {
        [] => flag.get_value_names().unwrap()[0].replace('|', ", "),
        choices => choices.join(", "),
    };
    let meaning = meaning.replace('<', "\\<");
    format!("| `{key}` | {value} | {default} | {meaning} |\n")
}

#[test]
fn the_docs_list_every_setting_with_its_default() {
    let page = read("docs/settings.md");
    let (prose, _) = page.split_once(TABLES_BEGIN).unwrap();
    let mut generated = prose.to_owned() + TABLES_BEGIN;
    for (_, group) in groups() {
        let first = group.get_arguments().next().unwrap();
        writeln!(generated, "\n### {}\n", first.get_help_heading().unwrap()).unwrap();
        generated += "| Setting | Value | Default | Meaning |\n| --- | --- | --- | --- |\n";
        generated.extend(group.get_arguments().map(table_row));
    }
    hold("docs/settings.md", &generated);
}

#[test]
fn the_chart_knows_every_key_and_its_group() {
    let mut generated = "# The keys of `settings`, by group. scripts/manifests writes this from crates/nodens-config/src/settings.rs.\n".to_owned();
    for (name, group) in groups() {
        for flag in group.get_arguments() {
            writeln!(generated, "{}: {name}", flag.get_long().unwrap()).unwrap();
        }
    }
    for section in SECTIONS {
        writeln!(generated, "{section}: section").unwrap();
    }
    hold("manifests/chart/files/settings.yaml", &generated);
}

#[test]
fn the_charts_own_values_have_the_defaults_and_choices_of_their_settings() {
    let values: Value = serde_saphyr::from_str(&read("manifests/chart/values.yaml")).unwrap();
    let schema: Value = serde_json::from_str(&read("manifests/chart/values.schema.json")).unwrap();
    let flags = flags_of::<StartupSettings>();
    let flag = |key| {
        flags
            .get_arguments()
            .find(|flag| flag.get_long() == Some(key))
            .unwrap()
    };
    for (value, key) in [
        ("/clusterDomain", "cluster-domain"),
        ("/metrics/prefix", "metrics-prefix"),
        ("/watch", "watch"),
    ] {
        let default = flag(key).get_default_values()[0].to_str();
        assert_eq!(values.pointer(value).unwrap().as_str(), default, "{value}");
    }
    let startup: StartupSettings = defaults().unwrap();
    assert_eq!(values["metrics"]["port"], startup.admin.0.port());
    assert_eq!(values["conntrack"], startup.conntrack.0);
    assert_eq!(
        schema["properties"]["watch"]["enum"],
        Value::from(choices(flag("watch")))
    );
}
