//! `nodens probe`, for the kubelet.

use std::io::{self, Write as _};
use std::process::ExitCode;

use anyhow::Result;

use nodens_control::client::ControlSocket;
use nodens_control::protocol::Request;

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "ready")]
    check: Check,
    #[command(flatten)]
    socket: ControlSocket,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Check {
    /// The agent has read the cluster, is listening, and has set up the node
    Ready,
    /// The agent replies at all
    Live,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let not_ready_reasons: Vec<String> = args.socket.agent().ask(&Request::NotReadyReasons).await?;
    let (status, text) = if args.check == Check::Live || not_ready_reasons.is_empty() {
        (ExitCode::SUCCESS, "ok".to_owned())
    } else {
        (
            ExitCode::FAILURE,
            format!("not ready: {}", not_ready_reasons.join("; ")),
        )
    };
    // The exit status is the verdict, whether or not anything reads the text.
    let _ = writeln!(io::stdout(), "{text}");
    Ok(status)
}
