//! Queueing the resends that were asked of one endpoint.

use std::sync::Arc;

use tidings_events::error::Result;
use tidings_store::{Requeue, Tx};

use super::{
    Recovery,
    job::{JobProgress, LaneKey},
};

/// How many resends one transaction queues.
const SLICE_RESENDS: usize = 32;

/// Queues the next resends. Those after `last_seen`, the last sequence that the lanes have been
/// told of, must wait.
pub(super) async fn queue_next_slice(
    recovery: &Arc<Recovery>,
    lane: LaneKey,
    last_seen: i64,
) -> Result<JobProgress> {
    let read = async move |tx: Tx| tx.resend_requests(lane.endpoint, SLICE_RESENDS).await;
    let mut sequences = recovery.store.read(read).await?;
    let Some(&first) = sequences.first() else {
        return Ok(JobProgress::Finished);
    };
    sequences.retain(|&sequence| sequence <= last_seen);
    let Some(&last) = sequences.last() else {
        return Ok(JobProgress::Blocked);
    };

    let queue = async move |tx: Tx, requeue: Option<Requeue>| {
        for sequence in sequences {
            if let Some(requeue) = &requeue {
                tx.queue_resend(requeue, sequence).await?;
            }
            tx.remove_resend_request(lane.endpoint, sequence).await?;
        }
        Ok(())
    };
    recovery.requeue(lane, first..=last, None, queue).await
}
