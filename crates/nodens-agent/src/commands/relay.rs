//! `nodens relay`: joins standard input and output to the private socket. Other commands run it in
//! an agent's pod, through the API.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::{Context as _, Result};

use nodens_control::client::ControlSocket;

pub(crate) fn run(socket: &ControlSocket) -> Result<ExitCode> {
    let path = socket.path();
    let mut replies = UnixStream::connect(&path)
        .with_context(|| format!("no agent is running at {}", path.display()))?;
    let mut requests = replies.try_clone()?;
    std::thread::spawn(move || {
        // The end of the input is how the agent learns that a reader has left.
        let _ = io::copy(&mut io::stdin(), &mut requests);
        requests.shutdown(Shutdown::Write)
    });
    io::copy(&mut replies, &mut io::stdout())?;
    Ok(ExitCode::SUCCESS)
}
