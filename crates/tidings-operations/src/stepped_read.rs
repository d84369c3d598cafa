//! Running a long read in steps, each in a transaction of its own.

use std::ops::ControlFlow;

use tidings_engine::OrganizationSerial;
use tidings_events::error::Result;
use tidings_pipeline::long_reads::LongReads;
use tidings_store::Tx;

/// Runs `first_step`, and then `next_step` on the state that each step leaves, until one gives the
/// result. Each step waits for its turn anew, so a long search holds up no other read.
pub(crate) async fn read_in_steps<T, State, First, Next>(
    long_reads: &LongReads,
    organization: OrganizationSerial,
    first_step: impl FnOnce(Tx) -> First + Send + 'static,
    next_step: impl FnOnce(Tx, State) -> Next + Copy + Send + 'static,
) -> Result<T>
where
    T: Send + 'static,
    State: Send + 'static,
    First: Future<Output = Result<ControlFlow<T, State>>> + Send + 'static,
    Next: Future<Output = Result<ControlFlow<T, State>>> + Send + 'static,
{
    let mut progress = long_reads.read(organization, first_step).await?;
    loop {
        let state = match progress {
            ControlFlow::Break(result) => return Ok(result),
            ControlFlow::Continue(state) => state,
        };
        let step = move |tx: Tx| next_step(tx, state);
        progress = long_reads.read(organization, step).await?;
    }
}
