//! Keeping long computations off the threads that serve requests, and sharing the processor among
//! the organizations that ask for them.

use std::{num::NonZero, sync::LazyLock, thread};

use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};

use crate::turns::{TurnLimits, Turns};

/// The turns at the processor. They are static because the cores belong to the whole process.
///
/// One organization, or all the slow ones together, leave a core for the runtime and the store's
/// writer. The two further turns are for short jobs, which so need not wait for a long one to end.
static PROCESSOR: LazyLock<Turns> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let spare_cores = (cores - 1).max(1);
    Turns::new(TurnLimits {
        total: spare_cores + 2,
        per_organization: spare_cores,
        slow: spare_cores,
    })
});

/// Runs `work` on a thread that may block, at once. This is for the node's own tasks, which are
/// few. Whatever a caller can ask for goes through [`run_blocking_for`], unless it is already
/// within a turn at the readers.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::Stopping)
}

/// Runs `work` on a thread that may block, once it is the organization's turn. If the caller stops
/// waiting before then, `work` is dropped.
pub async fn run_blocking_for<T: Send + 'static>(
    organization: OrganizationSerial,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let turn = PROCESSOR.take(organization).await?;
    run_blocking(move || {
        // The turn lasts until the work ends, even if the caller has gone.
        let _turn = turn;
        work()
    })
    .await
}
