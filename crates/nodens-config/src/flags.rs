//! The command line, kept apart so that it can be applied over each new version of the file.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

use crate::declare::{Layer, Setting};
use crate::settings::Settings;

/// The one flag that is not also a key of the file.
static CONFIG: LazyLock<Setting> = LazyLock::new(|| {
    let help = "A YAML file of settings, with routes, hosts and aliases. Any flag of `serve` can be a key in it, and flags override it";
    Setting::new::<PathBuf>("config", help, "FILE", None)
});

fn every_flag() -> impl Iterator<Item = &'static Setting> {
    std::iter::once(&*CONFIG).chain(Settings::declarations())
}

/// Every setting, for `serve` and `check-config`.
#[derive(Clone, Default)]
pub struct Flags(pub(crate) Layer);

impl Flags {
    /// Whether they set nothing, apart from the private socket.
    pub fn has_no_settings(&self) -> bool {
        self.0.keys().all(|key| *key == "socket")
    }

    pub fn socket(&self) -> Option<PathBuf> {
        self.path("socket")
    }

    pub fn config(&self) -> Option<PathBuf> {
        self.path("config")
    }

    /// Removes from a file's settings those that the flags override.
    pub(crate) fn drop_overridden(&self, file: &mut Layer) {
        file.retain(|key, _| !self.0.contains_key(key));
        // These two name the cluster in different ways, so either as a flag overrides both in the file.
        if self.0.contains_key("from") || self.0.contains_key("kubeconfig") {
            file.remove("from");
            file.remove("kubeconfig");
        }
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        self.0.get(key)?.first().map(PathBuf::from)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        Ok(Self(given(matches, every_flag())))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0.extend(given(matches, every_flag()));
        Ok(())
    }
}

impl Args for Flags {
    fn augment_args(mut command: Command) -> Command {
        command = command.arg(flag(&CONFIG));
        for (heading, group) in Settings::groups() {
            command = command.args(
                group
                    .iter()
                    .map(|setting| flag(setting).help_heading(heading)),
            );
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// The few settings that say what a cluster's names are, for the commands that read one themselves.
#[derive(Clone, Default)]
pub struct ClusterFlags(pub(crate) Flags);

fn cluster_flags() -> impl Iterator<Item = &'static Setting> {
    let keys = [
        "from",
        "kubeconfig",
        "config",
        "cluster-domain",
        "pod-names",
        "pod-records",
        "ttl",
        "upstream",
    ];
    keys.into_iter()
        .filter_map(|key| every_flag().find(|setting| setting.key == key))
}

impl ClusterFlags {
    pub fn is_empty(&self) -> bool {
        self.keys().next().is_none()
    }

    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.0.path("kubeconfig")
    }

    /// Whether any is given that a running agent would have of its own.
    pub fn has_settings(&self) -> bool {
        self.keys().any(|key| key != "kubeconfig")
    }

    pub fn names_upstream(&self) -> bool {
        self.keys().any(|key| key == "upstream")
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.0.keys().copied()
    }
}

impl FromArgMatches for ClusterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        Ok(Self(Flags(given(matches, cluster_flags()))))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0.0.extend(given(matches, cluster_flags()));
        Ok(())
    }
}

impl Args for ClusterFlags {
    fn augment_args(command: Command) -> Command {
        command
            .args(cluster_flags().map(|setting| flag(setting).help_heading("The cluster")))
            .mut_arg("upstream", |arg| {
                arg.help("Ask this resolver about outside names")
            })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// Without the defaults, which would otherwise override what the file sets.
fn given(matches: &ArgMatches, settings: impl Iterator<Item = &'static Setting>) -> Layer {
    let keys = settings.map(|setting| setting.key.as_str());
    keys.filter(|key| matches.value_source(key) != Some(ValueSource::DefaultValue))
        .filter_map(|key| Some((key, matches.get_many::<String>(key)?.cloned().collect())))
        .collect()
}

fn flag(setting: &'static Setting) -> Arg {
    let key = setting.key.as_str();
    let mut arg = Arg::new(key)
        .long(key)
        .help(setting.help)
        .value_name(setting.value_name)
        .value_parser(setting)
        .default_values(setting.default)
        .value_delimiter(setting.splits_at_commas.then_some(','));
    if setting.is_list {
        arg = arg.action(ArgAction::Append);
    }
    // What is off unless it is asked for can be turned on by its flag alone.
    if setting.value_name.starts_with("on|off") && setting.default == Some("off") {
        arg = arg.num_args(0..=1).default_missing_value("on");
    }
    if setting.is_path {
        arg = arg.value_hint(clap::ValueHint::AnyPath);
    }
    match key {
        "from" => arg.conflicts_with("kubeconfig"),
        "socket" => arg.env("NODENS_SOCKET"),
        _ => arg,
    }
}

/// Checks a value, and keeps its text.
impl TypedValueParser for &'static Setting {
    type Value = String;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        text: &OsStr,
    ) -> Result<String, Error> {
        let check = self.check;
        let parser = StringValueParser::new().try_map(move |text| check(&text).map(|()| text));
        parser.parse_ref(command, arg, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let words = self.words.iter().map(PossibleValue::new);
        (!self.words.is_empty()).then(|| Box::new(words) as _)
    }
}
