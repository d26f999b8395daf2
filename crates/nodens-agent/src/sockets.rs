//! Making the sockets that the agent listens on. The supervisor does it if there is one.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt as _, FileTypeExt as _, PermissionsExt as _};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use nodens_config::ProcessConfig;
use nodens_control::client::default_socket_path;
use nodens_server::{bind_tcp, bind_udp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Endpoint {
    /// A TCP listener, and then a UDP socket for each worker.
    Dns(SocketAddr),
    Admin,
    Control,
}

pub(crate) fn bind(endpoint: Endpoint, config: &ProcessConfig) -> io::Result<Vec<OwnedFd>> {
    match endpoint {
        Endpoint::Dns(address) => {
            let tcp = bind_tcp(address)?;
            // With the port that 0 stood for.
            let address = tcp.local_addr()?;
            let udp = (0..config.workers.get()).map(|_| bind_udp(address).map(OwnedFd::from));
            [Ok(tcp.into())].into_iter().chain(udp).collect()
        }
        Endpoint::Admin => Ok(vec![bind_tcp(config.admin)?.into()]),
        Endpoint::Control => Ok(vec![bind_control(&control_path(config))?.into()]),
    }
}

pub(crate) fn control_path(config: &ProcessConfig) -> PathBuf {
    config.socket.clone().unwrap_or_else(default_socket_path)
}

/// Takes the path over from an agent that is dead, or about to be replaced.
fn bind_control(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
    }
    if fs::symlink_metadata(path).is_ok_and(|old| old.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
