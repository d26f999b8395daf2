//! The command line, kept apart so that it can be laid over each new version of the file.

use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

use crate::layer::Layer;
use crate::settings::{Settings, default_socket_path, flags_of};

pub(crate) trait CommandLine {
    fn given(&self) -> &Layer;
    fn lay_over(&self, settings: &mut Settings) -> Result<(), Error>;
}

/// Every setting, for `serve` and `check-config`.
#[derive(Clone)]
pub struct Flags(Layer);

impl Flags {
    /// The private socket, if the flags say nothing else.
    pub fn only_socket(&self) -> Option<PathBuf> {
        let is_alone = self.0.texts().all(|(field, _)| field == "socket");
        is_alone.then(|| self.0.get("socket").unwrap_or_else(default_socket_path))
    }
}

impl CommandLine for Flags {
    fn given(&self) -> &Layer {
        &self.0
    }

    fn lay_over(&self, settings: &mut Settings) -> Result<(), Error> {
        self.0.lay_over(settings)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        Ok(Self(Layer::new(matches)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0 = Layer::new(matches);
        Ok(())
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        Settings::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Settings::augment_args_for_update(command)
    }
}

/// The few settings that say what a cluster's names are, for the commands that read one themselves.
#[derive(Clone)]
pub struct ClusterFlags(Layer);

const CLUSTER_FIELDS: [&str; 8] = [
    "from",
    "kubeconfig",
    "config",
    "cluster_domain",
    "pod_names",
    "pod_records",
    "ttl",
    "upstream",
];

impl ClusterFlags {
    pub fn is_empty(&self) -> bool {
        !CLUSTER_FIELDS.iter().any(|field| self.0.sets(field))
    }

    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.0.get("kubeconfig")
    }

    /// Whether any is given that a running agent would have of its own.
    pub fn has_settings(&self) -> bool {
        let mut settings = CLUSTER_FIELDS
            .iter()
            .filter(|field| **field != "kubeconfig");
        settings.any(|field| self.0.sets(field))
    }

    pub fn names_upstream(&self) -> bool {
        self.0.sets("upstream")
    }
}

impl CommandLine for ClusterFlags {
    fn given(&self) -> &Layer {
        &self.0
    }

    fn lay_over(&self, settings: &mut Settings) -> Result<(), Error> {
        fn set<T>(setting: &mut T, given: Option<T>) {
            if let Some(value) = given {
                *setting = value;
            }
        }
        let Settings {
            config,
            answers,
            route,
            startup,
        } = settings;
        let flags = &self.0;
        set(&mut startup.from, flags.get_list("from"));
        set(&mut startup.kubeconfig, flags.get("kubeconfig").map(Some));
        set(config, flags.get("config").map(Some));
        set(&mut startup.cluster_domain, flags.get("cluster_domain"));
        set(&mut answers.pod_names, flags.get("pod_names"));
        set(&mut answers.pod_records, flags.get("pod_records"));
        set(&mut answers.ttl, flags.get("ttl"));
        set(&mut route.upstream, flags.get_list("upstream"));
        Ok(())
    }
}

impl FromArgMatches for ClusterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        Ok(Self(Layer::new(matches)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0 = Layer::new(matches);
        Ok(())
    }
}

impl Args for ClusterFlags {
    fn augment_args(command: Command) -> Command {
        let serve = flags_of::<Settings>();
        let ours = CLUSTER_FIELDS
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::defaults;

    fn laid_over_defaults<T: Args + FromArgMatches + CommandLine>(words: &[&str]) -> String {
        let matches = flags_of::<T>().try_get_matches_from(words).unwrap();
        let flags = T::from_arg_matches(&matches).unwrap();
        let mut settings: Settings = defaults().unwrap();
        flags.lay_over(&mut settings).unwrap();
        format!("{settings:?}")
    }

    #[test]
    fn each_cluster_flag_means_what_it_does_for_serve() {
        let words = [
            "--from=a.yaml",
            "--kubeconfig=b",
            "--config=c.yaml",
            "--cluster-domain=k8s.example",
            "--pod-names=off",
            "--pod-records=off",
            "--ttl=9",
            "--upstream=127.0.0.1,127.0.0.2",
        ];
        assert_eq!(words.len(), CLUSTER_FIELDS.len());
        for word in words {
            let for_tools = laid_over_defaults::<ClusterFlags>(&[word]);
            assert_eq!(for_tools, laid_over_defaults::<Flags>(&[word]));
            assert_ne!(for_tools, laid_over_defaults::<Flags>(&[]));
        }
    }
}
