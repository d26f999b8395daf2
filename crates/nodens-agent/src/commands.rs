//! The commands that run on a node.

mod probe;
mod relay;
mod teardown;

use std::process::ExitCode;

use clap::Subcommand;
use nodens_config::Flags;
use nodens_control::client::ControlSocket;

use crate::logging;

#[derive(Subcommand)]
pub enum Command {
    /// Answer cluster names, and cache and forward the rest
    #[command(after_help = "Examples:
  nodens serve --kubeconfig ~/.kube/config
  kubectl get ns,svc,endpointslices -A -o json | nodens serve --from -")]
    Serve(Flags),
    /// Ask the running agent whether it is ready or alive. Exits with 1 if not
    Probe(probe::Args),
    /// Join standard input and output to the private socket
    #[command(hide = true)]
    Relay(ControlSocket),
    /// Remove the addresses and rules of --node-setup. Stop the agent first, or it puts them back
    Teardown(teardown::Args),
}

impl Command {
    pub async fn run(self) -> ExitCode {
        let outcome = match self {
            Self::Serve(flags) => Box::pin(crate::run::serve(flags)).await,
            Self::Probe(args) => probe::run(args).await,
            Self::Relay(socket) => relay::run(&socket),
            Self::Teardown(args) => teardown::run(args).await,
        };
        let status = outcome.unwrap_or_else(|error| {
            logging::fatal(&error);
            ExitCode::FAILURE
        });
        logging::flush();
        status
    }
}
