//! Holds the docs and the chart to `settings`. With `NODENS_REGENERATE` set, as by
//! `scripts/manifests`, it rewrites the parts that come from there.

use std::fmt::Write as _;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::declare::Setting;
use crate::file::SECTIONS;
use crate::settings::{DEFAULT_LISTEN, DEFAULT_MAX_NEGATIVE_TTL, Settings, StartupSettings};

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

fn setting(key: &str) -> &'static Setting {
    Settings::declarations()
        .find(|setting| setting.key == key)
        .unwrap()
}

fn table_row(setting: &Setting) -> String {
    let Setting { key, help, .. } = setting;
    let (meaning, default) = match (help.split_once(" [default: "), setting.default) {
        (None, None) => (*help, String::new()),
        (None, Some(value)) => (*help, format!("`{value}`")),
        (Some((meaning, words)), None) => (meaning, words.trim_end_matches(']').to_owned()),
        (Some(_), Some(_)) => panic!("{key} has two defaults"),
    };
    let value = match setting.words {
        [] => setting.value_name.replace('|', ", "),
        words => words.join(", "),
    };
    let meaning = meaning.replace('<', "\\<");
    format!("| `{key}` | {value} | {default} | {meaning} |\n")
}

#[test]
fn defaults_that_only_the_help_states_are_the_real_ones() {
    let states = |key, default: &str| setting(key).help.contains(&format!("[default: {default}"));
    assert!(states("listen", &DEFAULT_LISTEN.to_string()));
    assert!(states(
        "max-negative-ttl",
        &format!("{}m,", DEFAULT_MAX_NEGATIVE_TTL / 60)
    ));
}

#[test]
fn the_docs_list_every_setting_with_its_default() {
    let page = read("docs/settings.md");
    let (prose, _) = page.split_once(TABLES_BEGIN).unwrap();
    let mut generated = prose.to_owned() + TABLES_BEGIN;
    for (heading, group) in Settings::groups() {
        writeln!(generated, "\n### {heading}\n").unwrap();
        generated += "| Setting | Value | Default | Meaning |\n| --- | --- | --- | --- |\n";
        generated.extend(group.iter().map(table_row));
    }
    hold("docs/settings.md", &generated);
}

#[test]
fn the_chart_knows_every_key_and_its_group() {
    let mut generated = "# The keys of `settings`, by group. scripts/manifests writes this from crates/nodens-config/src/settings.rs.\n".to_owned();
    for (name, (_, group)) in ["answers", "route", "startup"]
        .iter()
        .zip(Settings::groups())
    {
        for setting in group {
            writeln!(generated, "{}: {name}", setting.key).unwrap();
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
    for (value, key) in [
        ("/clusterDomain", "cluster-domain"),
        ("/metrics/prefix", "metrics-prefix"),
        ("/watch", "watch"),
    ] {
        let default = setting(key).default;
        assert_eq!(values.pointer(value).unwrap().as_str(), default, "{value}");
    }
    let startup = StartupSettings::default();
    assert_eq!(values["metrics"]["port"], startup.admin.0.port());
    assert_eq!(values["conntrack"], startup.conntrack.0);
    assert_eq!(
        schema["properties"]["watch"]["enum"],
        Value::from(setting("watch").words)
    );
}
