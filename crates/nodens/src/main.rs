//! The `nodens` binary: the command line, and the wiring of the other crates.

mod agent;
mod cli;
mod commands;
mod control;
mod corefile;
mod explain;
mod fleet;
mod identity;
mod logging;
mod objects;
mod progress;
mod signals;
mod zone_source;

use std::io::Write as _;
use std::process::ExitCode;

use clap::CommandFactory as _;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let command = match Cli::from_arguments() {
        Ok(cli) => cli.command,
        Err(error) => {
            // The chart makes flags of some settings, so a typo there ends up here.
            if error.use_stderr()
                && let Some(flags) = Cli::readable_serve_flags()
                && let Ok(runtime) = runtime()
            {
                runtime.block_on(agent::fail_open_before_exiting(&flags));
            }
            error.exit()
        }
    };
    // For these, 1 is a finding, as it is for grep and diff.
    let failure = if matches!(
        command,
        Command::Explain(_)
            | Command::Compare(_)
            | Command::Tail(_)
            | Command::Preflight(_)
            | Command::Status(_)
    ) {
        2
    } else {
        1
    };
    let outcome = runtime().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        // A program that the node's set-up is still waiting for must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    let code = outcome.unwrap_or_else(|error| {
        // As when the output goes to `head`.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        logging::fatal(&error);
        ExitCode::from(failure)
    });
    logging::flush();
    code
}

/// One thread, however many cores the node has.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(flags) => Box::pin(agent::run(flags))
            .await
            .map(|()| ExitCode::SUCCESS),
        Command::CheckConfig(flags) => commands::check_config::run(flags).await,
        Command::Preflight(args) => commands::preflight::run(args).await,
        Command::Status(args) => commands::status::run(args).await,
        Command::Test(args) => commands::test_dns::run(&args),
        Command::Relay(socket) => commands::relay::run(&socket),
        Command::Explain(args) => commands::explain::run(args).await,
        Command::Compare(args) => commands::compare::run(args).await,
        Command::Tail(args) => commands::tail::run(args).await,
        Command::Top(args) => commands::top::run(args).await,
        Command::Flush(args) => commands::flush::run(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nodens", &mut script);
            std::io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Probe(args) => commands::probe::run(args).await,
        Command::Teardown(args) => commands::teardown::run(args).await,
    }
}
