//! All that the server can ask of the supervisor, and how the messages travel.
//!
//! Each message is one packet of JSON on a Unix socket. Only replies carry file descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::SystemTime;

use nodens_node::{NodeFindings, Role, Status};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recv, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sockets::Endpoint;

/// Set for the server, whose standard output is its end of the socket.
pub(crate) const SERVER_VARIABLE: &str = "NODENS_SUPERVISED";

/// The most that the kernel passes in one message.
const MAX_DESCRIPTORS: usize = 253;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// The server's main thread is running. This alone has no reply.
    Heartbeat,
    /// Gives a [`Welcome`].
    Hello,
    /// Gives a descriptor to read a file that the settings name.
    Open(PathBuf),
    /// Gives the names in a folder that the Corefile imports from.
    List(PathBuf),
    /// Gives the addresses of the node's interfaces.
    NodeAddresses,
    /// Says whether another program listens at an address.
    IsShared(SocketAddr),
    /// Gives the sockets of an endpoint that the settings name. They outlive the server.
    Listen(Endpoint),
    /// The supervisor closes its copies of the sockets at an address, and stops drawing queries there.
    Close(SocketAddr),
    /// The same for all sockets, since the agent is stopping.
    Stop,
    /// Gives a [`NodeReport`].
    SetUpNode {
        addresses: ServiceAddresses,
        /// Those of the cluster's DNS that have no pod behind them.
        unserved: Vec<IpAddr>,
        /// The networks of `allow`, which a reload may have changed.
        allow: Vec<String>,
        role: Role,
    },
    /// The server cannot start, so the node should fail open as far as these addresses allow.
    FailOpen(ServiceAddresses),
}

/// The part of the node's set-up that comes from the API. The supervisor reads the rest itself.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ServiceAddresses {
    pub cluster_dns: Vec<IpAddr>,
    /// The cluster IPs of `take-service`.
    pub taken: Vec<IpAddr>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Welcome {
    /// Where queries are already waiting, since an earlier server listened there.
    pub listening: Vec<SocketAddr>,
    pub restarts: Option<Restarts>,
    /// The supervisor's own, as text.
    pub metrics: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Restarts {
    pub count: u64,
    pub last_at: SystemTime,
    pub last_cause: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NodeReport {
    pub status: Status,
    pub findings: NodeFindings,
    pub metrics: String,
}

/// An [`io::Error`] that can be sent.
#[derive(Serialize, Deserialize)]
pub(crate) enum Failure {
    System(i32),
    Other(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        (error.raw_os_error()).map_or_else(|| Self::Other(error.to_string()), Self::System)
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::System(code) => Self::from_raw_os_error(code),
            Failure::Other(cause) => Self::other(cause),
        }
    }
}

/// It never waits, so neither process can hold up the other by not reading.
pub(crate) fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    files: &[OwnedFd],
) -> io::Result<()> {
    let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&files)) {
        return Err(io::Error::other("there are too many workers"));
    }
    let text = serde_json::to_vec(message)?;
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    sendmsg(socket, &[IoSlice::new(&text)], &mut control, flags)?;
    Ok(())
}

/// For the server: waits for a reply.
pub(crate) fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    let peek = || recv(&socket, &mut [0_u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC);
    let (_, length) = rustix::io::retry_on_intr(peek)?;
    let mut text = vec![0; length];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(
        &socket,
        &mut [IoSliceMut::new(&mut text)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let files = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files.collect(),
        _ => Vec::new(),
    });
    Ok((serde_json::from_slice(&text)?, files.collect()))
}
