//! The commands.

use clap::{Parser, Subcommand};

use crate::commands::{probe, teardown};
use crate::settings::Flags;

/// A DNS agent for every Kubernetes node.
#[derive(Parser)]
#[command(name = "nodens", version, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Answer cluster names, and cache and forward the rest.
    #[command(after_help = "Examples:
  nodens serve --kubeconfig ~/.kube/config
  kubectl get ns,svc,endpointslices -A -o json | nodens serve --from -")]
    Serve(Flags),
    /// Check settings without starting. Takes the flags of `serve`, and exits with 1 for a fault.
    #[command(after_help = "Example:
  nodens check-config --config nodens.yaml")]
    CheckConfig(Flags),
    /// Ask the running agent whether it is ready or alive. Exits with 1 if not.
    Probe(probe::Args),
    /// Remove the addresses and rules of --node-setup. Stop the agent first, or it puts them back.
    Teardown(teardown::Args),
}
