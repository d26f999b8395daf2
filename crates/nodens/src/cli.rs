//! The commands.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use nodens_config::Flags;

use crate::commands::{
    compare, explain, flush, preflight, probe, status, tail, teardown, test_dns, top,
};
use crate::control::client::ControlSocket;

/// A DNS agent for every Kubernetes node.
#[derive(Parser)]
#[command(
    name = "nodens",
    version,
    max_term_width = 120,
    after_help = "Examples:
  nodens preflight > values.yaml
  nodens status
  nodens explain db-1.db --pod shop/web-0
  nodens tail --all-nodes --rcode servfail

Installed as kubectl-nodens, it is a kubectl plugin."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// As a kubectl plugin, its help calls it what the user has typed.
    pub(crate) fn from_arguments() -> Result<Self, clap::Error> {
        let mut arguments: Vec<_> = std::env::args_os().collect();
        if let Some(program) = arguments.first_mut()
            && PathBuf::from(&program).ends_with("kubectl-nodens")
        {
            *program = "kubectl nodens".into();
        }
        Self::try_parse_from(arguments)
    }

    /// Those flags of a faulty `serve` that can be read, each by itself.
    pub(crate) fn readable_serve_flags() -> Option<Flags> {
        let arguments: Vec<_> = std::env::args_os().collect();
        let (command, rest) = arguments.split_at_checked(2)?;
        let flags = rest.chunk_by(|_, next| !next.as_encoded_bytes().starts_with(b"--"));
        let readable = flags.filter(|flag| Self::try_parse_from([command, flag].concat()).is_ok());
        match Self::try_parse_from(command.iter().chain(readable.flatten()))
            .ok()?
            .command
        {
            Command::Serve(flags) => Some(flags),
            _ => None,
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Read a cluster, and print the chart's values that fit it. It changes nothing
    #[command(
        after_help = "The values go to standard output, and the findings to standard error.
Exit status: 0 if it found no harm, 1 if installing would do harm, 2 for an error.

Example:
  nodens preflight > values.yaml"
    )]
    Preflight(preflight::Args),
    /// Show every node's agent, and the nodes that have none
    #[command(
        after_help = "Exit status: 0 if every node has an agent with no problem, 1 if not, 2 for an error."
    )]
    Status(status::Args),
    /// Answer cluster names, and cache and forward the rest
    #[command(after_help = "Examples:
  nodens serve --kubeconfig ~/.kube/config
  kubectl get ns,svc,endpointslices -A -o json | nodens serve --from -")]
    Serve(Flags),
    /// Say why a name does or does not resolve
    #[command(
        after_help = "It asks the agent that runs here, or those that --node, --all-nodes or --pod choose.
With none, or with a flag under \"The cluster\", it reads the cluster itself.
Exit status: 0 if the name resolves or is forwarded, 1 if it does not resolve, 2 if nodens cannot tell.

Examples:
  nodens explain db-1.db.shop.svc.cluster.local
  nodens explain web -n shop --from manifests/
  nodens explain 10.244.1.5 --all-nodes"
    )]
    Explain(explain::Args),
    /// Show what would change if nodens replaced the cluster's present DNS
    #[command(
        after_help = "Exit status: 0 if all differences are by design, 1 if some are not or a directive would be bypassed, 2 for an error.

Examples:
  nodens compare --with 10.96.0.10 --corefile coredns
  kubectl -n kube-system port-forward service/kube-dns 5353:53 &
  nodens compare --with 127.0.0.1:5353 --tcp"
    )]
    Compare(compare::Args),
    /// Show queries as they are answered
    #[command(after_help = "Examples:
  nodens tail --pod shop/web-0
  nodens tail --all-nodes --namespace shop --rcode servfail,nxdomain
  nodens tail --node worker-1 --slower-than 100ms --output json")]
    Tail(tail::Args),
    /// Show the busiest pods and names
    #[command(
        after_help = format!("On a terminal it updates until Ctrl-C. Otherwise it counts for {} s, or --for, and prints once.

Example:
  nodens top --node worker-1", top::SAMPLE.as_secs())
    )]
    Top(top::Args),
    /// Drop answers from the cache
    #[command(after_help = "Example:
  nodens flush corp.example --all-nodes")]
    Flush(flush::Args),
    /// Check settings without starting. Takes the flags of `serve`, and exits with 1 for a fault
    #[command(
        after_help = "With no flags, beside a running agent, it shows the settings that the agent runs.

Examples:
  nodens check-config --config nodens.yaml
  kubectl -n kube-system exec ds/nodens -- nodens check-config"
    )]
    CheckConfig(Flags),
    /// Ask the running agent whether it is ready or alive. Exits with 1 if not
    Probe(probe::Args),
    /// Check from a pod that nodens answers at these addresses. Exits with 1 if not
    Test(test_dns::Args),
    /// Join standard input and output to the private socket
    #[command(hide = true)]
    Relay(ControlSocket),
    /// Remove the addresses and rules of --node-setup. Stop the agent first, or it puts them back
    Teardown(teardown::Args),
    /// Print a shell's completions
    #[command(after_help = "Example:
  source <(nodens completions bash)")]
    Completions { shell: clap_complete::Shell },
}
