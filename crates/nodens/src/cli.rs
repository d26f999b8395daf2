//! The commands.

use clap::{Parser, Subcommand};
use nodens_config::Flags;

use crate::commands::{compare, explain, flush, probe, tail, teardown, top};

/// A DNS agent for every Kubernetes node.
#[derive(Parser)]
#[command(
    name = "nodens",
    version,
    max_term_width = 120,
    after_help = "Examples:
  nodens serve --from cluster.yaml --upstream 192.0.2.1
  nodens explain db-1.db -n shop
  kubectl -n kube-system exec ds/nodens -- nodens tail --rcode nxdomain"
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Answer cluster names, and cache and forward the rest
    #[command(after_help = "Examples:
  nodens serve --kubeconfig ~/.kube/config
  kubectl get ns,svc,endpointslices -A -o json | nodens serve --from -")]
    Serve(Flags),
    /// Say why a name does or does not resolve
    #[command(
        after_help = "It asks the agent that runs here. With none, or with a flag under \"The cluster\", it reads the cluster itself.
Exit status: 0 if the name resolves or is forwarded, 1 if it does not resolve, 2 if nodens cannot tell.

Examples:
  nodens explain db-1.db.shop.svc.cluster.local
  nodens explain web -n shop --from manifests/
  kubectl -n kube-system exec ds/nodens -- nodens explain 10.244.1.5"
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
    /// Show this node's queries as they are answered
    #[command(after_help = "Examples:
  nodens tail --namespace shop --rcode servfail,nxdomain
  nodens tail --slower-than 100ms --output json")]
    Tail(tail::Args),
    /// Show the busiest pods and names on this node
    #[command(
        after_help = format!("On a terminal it updates until Ctrl-C. Otherwise it counts for {} s, or --for, and prints once.

Example:
  kubectl -n kube-system exec -it ds/nodens -- nodens top", top::SAMPLE.as_secs())
    )]
    Top(top::Args),
    /// Drop answers from this node's cache
    #[command(after_help = "Example:
  nodens flush corp.example")]
    Flush(flush::Args),
    /// Check settings without starting. Takes the flags of `serve`, and exits with 1 for a fault
    #[command(after_help = "Example:
  nodens check-config --config nodens.yaml")]
    CheckConfig(Flags),
    /// Ask the running agent whether it is ready or alive. Exits with 1 if not
    Probe(probe::Args),
    /// Remove the addresses and rules of --node-setup. Stop the agent first, or it puts them back
    Teardown(teardown::Args),
    /// Print a shell's completions
    #[command(after_help = "Example:
  source <(nodens completions bash)")]
    Completions { shell: clap_complete::Shell },
}
