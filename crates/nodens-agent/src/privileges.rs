//! What the server needs privileges for. It asks its supervisor, or without one does it itself.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd as _, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodens_config::{ProcessConfig, file_names};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::protocol::{self, Failure, Request, SERVER_VARIABLE};
use crate::sockets::{self, Endpoint};
use crate::threads::off_main_thread;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The slowest reply is to the first request for a file, for which the supervisor reads the settings.
const LONGEST_REPLY: Duration = Duration::from_secs(30);

/// The server's end of the socket to its supervisor.
#[derive(Clone)]
pub(crate) struct SupervisorLink {
    socket: Arc<OwnedFd>,
    /// Held from a request until its reply.
    turn: Arc<Mutex<()>>,
    waiting_since: Arc<Mutex<Option<Instant>>>,
}

impl SupervisorLink {
    /// `None` unless a supervisor has started this process.
    pub(crate) fn inherited() -> Option<Self> {
        std::env::var_os(SERVER_VARIABLE)?;
        Some(Self {
            socket: Arc::new(io::stdout().as_fd().try_clone_to_owned().ok()?),
            turn: Arc::default(),
            waiting_since: Arc::default(),
        })
    }

    fn ask_blocking<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        let _turn = self.turn.lock();
        protocol::send(&self.socket, request, &[])?;
        *self.waiting_since.lock() = Some(Instant::now());
        let received = protocol::receive::<Result<T, Failure>>(&self.socket);
        *self.waiting_since.lock() = None;
        let (reply, files) = received?;
        Ok((reply?, files))
    }

    pub(crate) async fn ask<T: DeserializeOwned + Send + 'static>(
        &self,
        request: Request,
    ) -> io::Result<T> {
        let link = self.clone();
        Ok(off_main_thread(move || link.ask_blocking(&request))
            .await?
            .0)
    }

    /// It blocks.
    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        let ((), mut files) = self.ask_blocking(&Request::Open(path.to_owned()))?;
        // The kernel leaves out what this process has no room for.
        Ok(files.pop().ok_or(nix::errno::Errno::EMFILE)?.into())
    }

    /// Shows the supervisor that the main thread is not frozen.
    pub(crate) async fn send_heartbeats(self) {
        loop {
            let _ = protocol::send(&self.socket, &Request::Heartbeat, &[]);
            tokio::time::sleep(HEARTBEAT).await;
        }
    }
}

#[derive(Clone)]
pub(crate) enum Privileges {
    Own(ProcessConfig),
    Supervisor(SupervisorLink),
}

impl Privileges {
    /// It blocks.
    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        match self {
            Self::Own(_) => File::open(path),
            Self::Supervisor(link) => link.open(path),
        }
    }

    /// It blocks.
    pub(crate) fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        match self {
            Self::Own(_) => file_names(folder),
            Self::Supervisor(link) => Ok(link.ask_blocking(&Request::List(folder.to_owned()))?.0),
        }
    }

    pub(crate) async fn listen(&self, endpoint: Endpoint) -> io::Result<Vec<OwnedFd>> {
        match self.clone() {
            Self::Own(config) => sockets::bind(endpoint, &config),
            Self::Supervisor(link) => {
                let ask = move || link.ask_blocking::<usize>(&Request::Listen(endpoint));
                match off_main_thread(ask).await? {
                    (sent, sockets) if sockets.len() == sent => Ok(sockets),
                    _ => Err(nix::errno::Errno::EMFILE.into()),
                }
            }
        }
    }

    pub(crate) async fn node_addresses(&self) -> io::Result<Vec<IpAddr>> {
        match self {
            Self::Own(_) => Ok(crate::clients::node_addresses()),
            Self::Supervisor(link) => link.ask(Request::NodeAddresses).await,
        }
    }

    /// Reloads and the node's upkeep have then stopped, though queries are still answered.
    pub(crate) fn supervisor_hangs(&self) -> bool {
        let is_overdue = |since: Instant| since.elapsed() > LONGEST_REPLY;
        matches!(self, Self::Supervisor(link) if link.waiting_since.lock().is_some_and(is_overdue))
    }

    pub(crate) async fn is_shared(&self, address: SocketAddr) -> io::Result<bool> {
        match self {
            Self::Own(_) => nodens_server::is_shared(address),
            Self::Supervisor(link) => link.ask(Request::IsShared(address)).await,
        }
    }

    /// Call it before closing the sockets at `address`, so that no new query is drawn to them.
    pub(crate) async fn close(&self, address: SocketAddr) {
        self.tell(Request::Close(address)).await;
    }

    /// The same for all sockets.
    pub(crate) async fn stop(&self) {
        self.tell(Request::Stop).await;
    }

    async fn tell(&self, request: Request) {
        if let Self::Supervisor(link) = self {
            // It fails only if the supervisor is gone, and its sockets with it.
            let _ = link.ask::<()>(request).await;
        }
    }
}
