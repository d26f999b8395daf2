//! Work that blocks, or that grows with the settings, and so must not run on the main thread.

/// Tokio panics if it has no thread for such work and cannot start one, as on a node that has run
/// out of process ids. While it has one, the work waits for that. So start one, which the runtime
/// keeps for good.
pub(crate) fn reserve() {
    drop(tokio::task::spawn_blocking(|| {}));
}

pub(crate) async fn off_main_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(outcome) => outcome,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
