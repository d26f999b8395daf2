//! `nodens probe`, for the kubelet.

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
    /// It is synced, listening and set up
    Ready,
    /// It is not frozen
    Live,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let not_ready_reasons: Vec<String> = args.socket.agent().ask(&Request::NotReadyReasons).await?;
    if args.check == Check::Live || not_ready_reasons.is_empty() {
        println!("ok");
        return Ok(ExitCode::SUCCESS);
    }
    println!("not ready: {}", not_ready_reasons.join("; "));
    Ok(ExitCode::FAILURE)
}
