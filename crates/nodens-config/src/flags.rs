//! The few settings that say what a cluster's names are, for the commands that read one themselves.

use anyhow::Result;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::Config;
use crate::discovery::Discovered;
use crate::inputs::Inputs;
use crate::load::{Loaded, Machine};
use crate::settings::{Flags, Settings};

const FLAGS: [&str; 8] = [
    "from",
    "kubeconfig",
    "config",
    "cluster_domain",
    "pod_names",
    "pod_records",
    "ttl",
    "upstream",
];

/// The same flags as `serve` has, as the words that they were given in.
#[derive(Clone)]
pub struct ClusterFlags(Vec<std::ffi::OsString>);

fn serve() -> Command {
    Settings::augment_args(Command::new("")).no_binary_name(true)
}

impl ClusterFlags {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names_upstream(&self) -> bool {
        self.0.iter().any(|word| word == "--upstream")
    }

    pub fn build(&self) -> Result<Config> {
        let flags = Flags(serve().try_get_matches_from(&self.0)?);
        Loaded::read(&flags, Machine::Elsewhere, &mut Inputs::default())?
            .build(&Discovered::default())
    }
}

impl FromArgMatches for ClusterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = FLAGS.into_iter().flat_map(|id| {
            matches
                .get_raw(id)
                .into_iter()
                .flatten()
                .map(move |value| (id, value))
        });
        Ok(Self(
            given
                .flat_map(|(id, value)| {
                    [
                        format!("--{}", id.replace('_', "-")).into(),
                        value.to_owned(),
                    ]
                })
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Args for ClusterFlags {
    fn augment_args(command: Command) -> Command {
        let serve = serve();
        let ours = FLAGS
            .into_iter()
            .filter_map(|id| serve.get_arguments().find(|arg| arg.get_id() == id));
        command
            .args(ours.map(|arg| arg.clone().help_heading("The cluster")))
            .mut_arg("upstream", |arg| {
                arg.help("Ask this resolver about outside names")
            })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
