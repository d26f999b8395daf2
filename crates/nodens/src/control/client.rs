//! A command's end of the private socket.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use nodens_config::{default_socket_path, socket_help};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, Lines};
use tokio::net::UnixStream;

use super::protocol::{Request, TIMEOUT};

#[derive(clap::Args)]
pub(crate) struct ControlSocket {
    #[arg(long, value_name = "PATH", env = "NODENS_SOCKET", help = socket_help("The running agent's private socket"))]
    socket: Option<PathBuf>,
}

pub(crate) struct Replies(Lines<BufReader<UnixStream>>);

impl ControlSocket {
    /// Whether one was named, or an agent listens at the usual place.
    pub(crate) fn is_wanted(&self) -> bool {
        self.socket.is_some() || std::os::unix::net::UnixStream::connect(self.path()).is_ok()
    }

    fn path(&self) -> PathBuf {
        self.socket.clone().unwrap_or_else(default_socket_path)
    }

    pub(crate) async fn send(&self, request: &Request) -> Result<Replies> {
        let path = self.path();
        let mut stream = UnixStream::connect(&path)
            .await
            .with_context(|| format!("no agent is running at {}", path.display()))?;
        stream
            .write_all((serde_json::to_string(request)? + "\n").as_bytes())
            .await?;
        Ok(Replies(BufReader::new(stream).lines()))
    }

    /// For a request with one reply.
    pub(crate) async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let exchange = async {
            self.send(request)
                .await?
                .next()
                .await?
                .context("the agent gave no reply")
        };
        tokio::time::timeout(TIMEOUT, exchange)
            .await
            .context("the agent does not reply")?
    }
}

impl Replies {
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some(line) = self.0.next_line().await? else {
            return Ok(None);
        };
        serde_json::from_str::<Result<T, String>>(&line)?
            .map(Some)
            .map_err(|refusal| anyhow!(refusal))
    }
}
