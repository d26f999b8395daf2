//! The agent's private socket: one line of JSON in, lines of JSON out.
//!
//! It is a file in the pod, not a port. On the host's network, an old pod could answer a new pod's
//! probe, and anyone could read who asks what.

mod server;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, Lines};
use tokio::net::UnixStream;

pub(crate) use self::server::{Control, listen};
use crate::explanation::Inquiry;
use crate::observe::Filter;

/// An explanation may wait for a dead upstream at each step of a search path.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Request {
    /// The reply is a list of reasons why the agent is not ready.
    Obstacles,
    Explain(Inquiry),
    /// The first reply is empty, and says that it has begun. Then come events.
    Tail(Filter),
    /// The reply is how many entries at and beneath this name were dropped.
    Flush(String),
}

#[derive(clap::Args)]
pub(crate) struct Socket {
    /// The running agent's private socket [default: /run/nodens/control.sock; without root, in the user's runtime folder]
    #[arg(long, value_name = "PATH", env = "NODENS_SOCKET")]
    socket: Option<PathBuf>,
}

pub(crate) fn default_path() -> PathBuf {
    let own = std::env::var_os("XDG_RUNTIME_DIR").filter(|_| !nix::unistd::geteuid().is_root());
    PathBuf::from(own.unwrap_or_else(|| "/run".into())).join("nodens/control.sock")
}

pub(crate) struct Replies(Lines<BufReader<UnixStream>>);

impl Socket {
    /// Whether one was named, or an agent listens at the usual place.
    pub(crate) fn is_wanted(&self) -> bool {
        self.socket.is_some() || std::os::unix::net::UnixStream::connect(self.path()).is_ok()
    }

    fn path(&self) -> PathBuf {
        self.socket.clone().unwrap_or_else(default_path)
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
        tokio::time::timeout(PATIENCE, exchange)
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
