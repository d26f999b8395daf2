//! The `nodens` binary: the command line, and the wiring of the other crates.

mod admin;
mod cli;
mod commands;
mod control;
mod discovery;
mod domain_check;
mod logging;
mod metrics;
mod readiness;
mod serve;
mod settings;
mod source;
mod supervisor;

use std::process::ExitCode;

use clap::Parser as _;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // One thread, however many cores the node has. The server and the forwarder rely on that.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        // A program that the node's set-up is still waiting for must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        logging::fatal(&error);
        ExitCode::FAILURE
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(flags) => serve::run(flags).await.map(|()| ExitCode::SUCCESS),
        Command::CheckConfig(flags) => commands::check_config::run(flags),
        Command::Probe(args) => commands::probe::run(args).await,
        Command::Teardown(args) => commands::teardown::run(args).await,
    }
}
