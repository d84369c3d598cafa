//! Keeping long computations off the threads that serve requests.

use tidings_events::error::{Error, Result};

/// Runs `work` on a thread that may block.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::Stopping)
}
