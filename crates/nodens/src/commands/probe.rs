//! `nodens probe`, for the kubelet.

use std::process::ExitCode;

use anyhow::Result;

use crate::control::client::Socket;
use crate::control::protocol::Request;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(default_value = "ready")]
    check: Check,
    #[command(flatten)]
    socket: Socket,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Check {
    /// It is synced, listening and set up
    Ready,
    /// It is not frozen
    Live,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let obstacles: Vec<String> = args.socket.ask(&Request::Obstacles).await?;
    if args.check == Check::Live || obstacles.is_empty() {
        println!("ok");
        return Ok(ExitCode::SUCCESS);
    }
    println!("not ready: {}", obstacles.join("; "));
    Ok(ExitCode::FAILURE)
}
