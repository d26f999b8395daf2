//! The commands that people run. They work on Linux, macOS and Windows.
//!
//! A command reads the cluster through the API, or asks agents: the one beside it through its
//! private socket, or those that `fleet` finds in the cluster.

mod await_teardown;
mod check_config;
mod compare;
mod corefile;
mod explain;
mod fleet;
mod flush;
mod identity;
mod live_queries;
mod objects;
mod output;
mod preflight;
mod progress;
mod status;
mod tail;
mod test_dns;
mod top;

use std::process::ExitCode;

use clap::Subcommand;
use nodens_config::Flags;

pub use self::output::print;

#[derive(Subcommand)]
pub enum Command {
    /// Check a cluster before an install, and print the chart values that fit it. It changes nothing
    #[command(
        after_help = "The values go to standard output, and the findings to standard error.
Exit status: 0 if it found no harm, 1 if installing would do harm, 2 for an error.

Examples:
  nodens preflight > values.yaml
  nodens preflight --policies > policies.yaml
  nodens preflight | Set-Content values.yaml    (in Windows PowerShell, whose > writes UTF-16 that Helm rejects)"
    )]
    Preflight(preflight::Args),
    /// Show every node's agent, and the nodes that have none
    #[command(
        after_help = "Exit status: 0 if every node has an agent with no problem, 1 if not, 2 for an error."
    )]
    Status(status::Args),
    /// Say why a name does or does not resolve
    #[command(
        after_help = "It asks the agents that you choose with --node, --all-nodes or --pod, or else the agent on this machine.
If there is no agent here, or if you give a flag under \"The cluster\", it reads the cluster's objects itself.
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
    #[command(
        after_help = "Exit status: 0, or 1 if --for ended it before --count was reached, or 2 for an error, such as losing an agent.

Examples:
  nodens tail --pod shop/web-0
  nodens tail --all-nodes --namespace shop --rcode servfail,nxdomain
  nodens tail --node worker-1 --slower-than 100ms --output json"
    )]
    Tail(tail::Args),
    /// Show the busiest pods and names
    #[command(
        after_help = format!("On a terminal, it updates the tables until you press Ctrl-C. Otherwise it counts for {} s, or for the time in --for, and prints once.
Exit status: 0, or 1 for an error, such as losing an agent.

Example:
  nodens top --node worker-1", top::SAMPLE.as_secs())
    )]
    Top(top::Args),
    /// Remove answers from the agents' caches
    #[command(after_help = "Exit status: 0 if every chosen agent did so, 1 if not.

Example:
  nodens flush corp.example --all-nodes")]
    Flush(flush::Args),
    /// Check an agent's settings without starting it. It takes the flags of `serve`, and exits with 1 if they are invalid
    #[command(
        after_help = "If you run it with no flags in an agent's pod, it shows the settings that the agent is using.

Examples:
  nodens check-config --config nodens.yaml
  kubectl -n kube-system exec ds/nodens -- nodens check-config"
    )]
    CheckConfig(Flags),
    /// Check from a pod that nodens answers at these addresses. Exits with 1 if not
    Test(test_dns::Args),
    /// Wait until the chart's teardown has cleaned every node
    #[command(hide = true)]
    AwaitTeardown(await_teardown::Args),
}

impl Command {
    pub async fn run(self) -> ExitCode {
        let error_status = self.error_status();
        let outcome = match self {
            Self::Preflight(args) => preflight::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Explain(args) => explain::run(args).await,
            Self::Compare(args) => compare::run(args).await,
            Self::Tail(args) => tail::run(args).await,
            Self::Top(args) => top::run(args).await,
            Self::Flush(args) => flush::run(args).await,
            Self::CheckConfig(flags) => check_config::run(flags).await,
            Self::Test(args) => test_dns::run(&args),
            Self::AwaitTeardown(args) => await_teardown::run(args).await,
        };
        outcome.unwrap_or_else(|error| {
            output::note(&format!("nodens: {error:#}"));
            ExitCode::from(error_status)
        })
    }

    fn error_status(&self) -> u8 {
        match self {
            // For these, 1 is a finding, as it is for grep and diff.
            Self::Preflight(_)
            | Self::Status(_)
            | Self::Explain(_)
            | Self::Compare(_)
            | Self::Tail(_) => 2,
            Self::Top(_)
            | Self::Flush(_)
            | Self::CheckConfig(_)
            | Self::Test(_)
            | Self::AwaitTeardown(_) => 1,
        }
    }
}
