//! `nodens flush`.

use std::fmt;
use std::process::ExitCode;

use anyhow::Result;
use nodens_wire::Name;
use serde::Serialize;

use super::Output;
use crate::control::client::ControlSocket;
use crate::control::protocol::Request;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// This name and those beneath it [default: all]
    name: Option<Name>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    socket: ControlSocket,
}

#[derive(Serialize)]
struct Flushed {
    flushed: usize,
}

impl fmt::Display for Flushed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "dropped {} from this node's cache",
            if self.flushed == 1 {
                "1 answer".to_owned()
            } else {
                format!("{} answers", self.flushed)
            }
        )
    }
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let zone = args.name.unwrap_or(Name::ROOT).to_string();
    args.output.print(&Flushed {
        flushed: args.socket.ask(&Request::Flush(zone)).await?,
    })?;
    Ok(ExitCode::SUCCESS)
}
