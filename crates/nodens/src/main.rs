//! The `nodens` binary: the commands on every system, and the agent on Linux.

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory as _, Parser, Subcommand};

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
struct Cli {
    #[command(subcommand)]
    command: Command,
}

impl Cli {
    /// As a kubectl plugin, its help calls it what the user has typed.
    fn from_arguments() -> Result<Self, clap::Error> {
        let mut arguments: Vec<_> = std::env::args_os().collect();
        if let Some(program) = arguments.first_mut()
            && Path::new(program).file_stem() == Some("kubectl-nodens".as_ref())
        {
            *program = "kubectl nodens".into();
        }
        Self::try_parse_from(arguments)
    }
}

#[derive(Subcommand)]
#[expect(
    clippy::large_enum_variant,
    reason = "there is one, and it is made once"
)]
enum Command {
    #[command(flatten)]
    Cli(nodens_cli::Command),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Agent(nodens_agent::Command),
    /// Print a shell's completions
    #[command(after_help = "Example:
  source <(nodens completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> std::io::Result<ExitCode> {
    // One thread, however many cores the node has.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // The agent reserves a thread for blocking work, which must not time out.
        .thread_keep_alive(std::time::Duration::MAX)
        .build()?;
    let status = runtime.block_on(run());
    // A program that the node's set-up is still waiting for must not hold up the exit.
    runtime.shutdown_background();
    Ok(status)
}

async fn run() -> ExitCode {
    let command = match Cli::from_arguments() {
        Ok(cli) => cli.command,
        Err(error) => {
            // The chart makes flags of some settings, so a typo there ends up here.
            #[cfg(target_os = "linux")]
            if error.use_stderr()
                && let Some(flags) = readable_serve_flags()
                && let Some(status) = nodens_agent::fail_open_before_exiting(flags).await
            {
                return status;
            }
            error.exit()
        }
    };
    match command {
        Command::Cli(command) => command.run().await,
        #[cfg(target_os = "linux")]
        Command::Agent(command) => command.run().await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nodens", &mut script);
            nodens_cli::print(&String::from_utf8_lossy(&script))
                .map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
        }
    }
}

/// Those flags of a faulty `serve` that can be read, each by itself.
#[cfg(target_os = "linux")]
fn readable_serve_flags() -> Option<nodens_config::Flags> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let (command, rest) = arguments.split_at_checked(2)?;
    let flags = rest.chunk_by(|_, next| !next.as_encoded_bytes().starts_with(b"--"));
    let readable = flags.filter(|flag| Cli::try_parse_from([command, flag].concat()).is_ok());
    match Cli::try_parse_from(command.iter().chain(readable.flatten()))
        .ok()?
        .command
    {
        Command::Agent(nodens_agent::Command::Serve(flags)) => Some(flags),
        _ => None,
    }
}
