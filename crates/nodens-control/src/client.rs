//! A command's end of the private socket: directly, or through the API and `nodens relay`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use nodens_kube::{Exec, UserClient};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, Lines};

use self::socket::Stream;
pub use self::socket::is_listening;
use super::protocol::{Request, TIMEOUT};

#[cfg(target_os = "linux")]
mod socket {
    use std::io;
    use std::path::Path;

    pub(super) type Stream = tokio::net::UnixStream;

    pub(super) fn connect(path: &Path) -> impl Future<Output = io::Result<Stream>> {
        Stream::connect(path)
    }

    pub fn is_listening(path: &Path) -> bool {
        std::os::unix::net::UnixStream::connect(path).is_ok()
    }
}

/// No agent runs on another system, so a command there reaches agents only through the API.
#[cfg(not(target_os = "linux"))]
mod socket {
    use std::io;
    use std::path::Path;

    pub(super) type Stream = tokio::io::Empty;

    pub(super) fn connect(_: &Path) -> impl Future<Output = io::Result<Stream>> {
        std::future::ready(Err(io::Error::other("the agent runs only on Linux")))
    }

    pub fn is_listening(_: &Path) -> bool {
        false
    }
}

const BROKEN: &str = "the connection to the agent broke";

pub fn default_socket_path() -> PathBuf {
    let own = std::env::var_os("XDG_RUNTIME_DIR");
    #[cfg(target_os = "linux")]
    let own = own.filter(|_| !nix::unistd::geteuid().is_root());
    PathBuf::from(own.unwrap_or_else(|| "/run".into())).join("nodens/control.sock")
}

#[derive(clap::Args)]
pub struct ControlSocket {
    /// The running agent's private socket [default: /run/nodens/control.sock; without root, in the user's runtime folder]
    #[arg(long, value_name = "PATH", env = "NODENS_SOCKET", hide = cfg!(not(target_os = "linux")))]
    socket: Option<PathBuf>,
}

#[derive(Clone)]
pub enum Agent {
    Here(PathBuf),
    InPod {
        api: UserClient,
        node: String,
        namespace: String,
        pod: String,
    },
}

pub enum Replies {
    Socket(Lines<BufReader<Stream>>),
    Relayed(Box<Exec>),
}

impl ControlSocket {
    /// Whether one was named, or an agent listens at the usual place.
    pub fn is_wanted(&self) -> bool {
        self.socket.is_some() || is_listening(&self.path())
    }

    pub fn path(&self) -> PathBuf {
        self.socket.clone().unwrap_or_else(default_socket_path)
    }

    pub fn agent(&self) -> Agent {
        Agent::Here(self.path())
    }
}

impl Agent {
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Here(_) => None,
            Self::InPod { node, .. } => Some(node),
        }
    }

    /// Returns the first reply, and the way to any others.
    pub async fn open<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, Replies)> {
        let exchange = async {
            let mut replies = self.send(request).await?;
            let first = replies.next().await?.context("the agent gave no reply")?;
            Ok((first, replies))
        };
        tokio::time::timeout(TIMEOUT, exchange)
            .await
            .context("the agent does not reply")?
    }

    /// For a request with one reply.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(self.open(request).await?.0)
    }

    async fn send(&self, request: &Request) -> Result<Replies> {
        let line = serde_json::to_string(request)? + "\n";
        match self {
            Self::Here(path) => {
                let mut stream = socket::connect(path)
                    .await
                    .with_context(|| format!("no agent is running at {}", path.display()))?;
                stream.write_all(line.as_bytes()).await.context(BROKEN)?;
                Ok(Replies::Socket(BufReader::new(stream).lines()))
            }
            Self::InPod {
                api,
                namespace,
                pod,
                ..
            } => {
                let command = ["nodens", "relay"];
                let exec = api.exec(namespace, pod, "nodens", &command, line.as_bytes());
                Ok(Replies::Relayed(Box::new(exec.await?)))
            }
        }
    }
}

impl Replies {
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let line = match self {
            Self::Socket(lines) => lines.next_line().await.context(BROKEN)?,
            Self::Relayed(exec) => exec.next_line().await?,
        };
        let Some(line) = line else {
            return Ok(None);
        };
        serde_json::from_str::<Result<T, String>>(&line)?
            .map(Some)
            .map_err(|refusal| anyhow!(refusal))
    }
}
