//! `nodens teardown`.

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Wait for SIGTERM afterwards, as a DaemonSet's container must
    #[arg(long)]
    stay: bool,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let stop = crate::signals::stop_signal()?;
    match &nodens_node::teardown()?[..] {
        [] => println!("nothing to remove"),
        removed => println!("removed {}", removed.join(", ")),
    }
    if args.stay {
        stop.await;
    }
    Ok(ExitCode::SUCCESS)
}
