//! The signals that stop a command.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Takes over SIGTERM and SIGINT at once; the future waits for one.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}
