//! A command's end of the private socket: directly, or through the API and `nodens relay`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use nodens_config::{default_socket_path, socket_help};
use nodens_kube::{Exec, UserClient};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, Lines};
use tokio::net::UnixStream;

use super::protocol::{Request, TIMEOUT};

#[derive(clap::Args)]
pub struct ControlSocket {
    #[arg(long, value_name = "PATH", env = "NODENS_SOCKET", help = socket_help("The running agent's private socket"))]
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
    Socket(Lines<BufReader<UnixStream>>),
    Relayed(Box<Exec>),
}

impl ControlSocket {
    /// Whether one was named, or an agent listens at the usual place.
    pub fn is_wanted(&self) -> bool {
        self.socket.is_some() || std::os::unix::net::UnixStream::connect(self.path()).is_ok()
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
                let mut stream = UnixStream::connect(path)
                    .await
                    .with_context(|| format!("no agent is running at {}", path.display()))?;
                stream.write_all(line.as_bytes()).await?;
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
            Self::Socket(lines) => lines.next_line().await?,
            Self::Relayed(exec) => exec.next_line().await.map_err(|error| {
                if error.to_string().contains("unrecognized subcommand") {
                    anyhow!("its agent is older than 0.3.0, and answers only `kubectl exec`")
                } else {
                    error.into()
                }
            })?,
        };
        let Some(line) = line else {
            return Ok(None);
        };
        serde_json::from_str::<Result<T, String>>(&line)?
            .map(Some)
            .map_err(|refusal| anyhow!(refusal))
    }
}
