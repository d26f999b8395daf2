//! The agent's end of the private socket.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt as _, FileTypeExt as _, PermissionsExt as _};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::{PATIENCE, Request};
use crate::readiness::Readiness;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST: u64 = 16 << 10;

pub(crate) struct Control {
    pub readiness: Arc<Readiness>,
}

/// Takes the path over from an agent that is dead, or about to be replaced.
pub(crate) fn listen(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    if fs::symlink_metadata(path).is_ok_and(|old| old.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

impl Control {
    pub(crate) async fn serve(self: Arc<Self>, listener: UnixListener) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            if connections.len() < MAX_CONNECTIONS {
                connections.spawn(Arc::clone(&self).converse(stream));
            }
        }
    }

    async fn converse(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let mut line = String::new();
        tokio::time::timeout(PATIENCE, BufReader::new((&mut stream).take(MAX_REQUEST)).read_line(&mut line))
            .await??;
        match serde_json::from_str(&line) {
            Ok(Request::Obstacles) => reply(&mut stream, Ok(self.readiness.obstacles())).await,
            Err(error) => {
                reply::<()>(
                    &mut stream,
                    Err(format!("the agent cannot read the request; is it another version? {error}")),
                )
                .await
            }
        }
    }
}

async fn reply<T: Serialize>(stream: &mut UnixStream, reply: Result<T, String>) -> io::Result<()> {
    stream.write_all((serde_json::to_string(&reply)? + "\n").as_bytes()).await
}
