//! One slice of a request to retry an endpoint's failed deliveries now.

use std::sync::Arc;

use tidings_events::error::Result;
use tidings_store::{Requeue, StoreError, Tx};

use super::{
    Recovery,
    job::{JobProgress, LaneKey},
};

/// How many waiting deliveries one transaction goes through.
const SLICE_DELIVERIES: usize = 1000;

/// Makes the next slice's failed deliveries due. `last_seen` is the last sequence that the lanes
/// have been told of.
pub(super) async fn queue_next_slice(
    recovery: &Arc<Recovery>,
    lane: LaneKey,
    last_seen: i64,
) -> Result<JobProgress> {
    let read = async move |tx: Tx| {
        let slice = tx.next_retry_slice(lane.endpoint, SLICE_DELIVERIES).await?;
        let hold = tx.stored_hold(lane.endpoint).await?;
        Ok::<_, StoreError>((slice, hold))
    };
    let (slice, hold) = recovery.store.read(read).await?;
    let Some(slice) = slice else {
        return Ok(JobProgress::Finished);
    };
    if last_seen < *slice.sequences.end() {
        return Ok(JobProgress::Blocked);
    }

    // The hold is lifted last. Otherwise a delivery that it had kept back could fail again before
    // its slice came, and would then spend a second attempt.
    let hold_to_lift = hold.filter(|_| slice.is_last);
    let sequences = slice.sequences.clone();
    let queue = async move |tx: Tx, requeue: Option<Requeue>| {
        if let Some(requeue) = &requeue {
            tx.make_retries_due(requeue, &slice.sequences).await?;
        }
        tx.finish_retry_slice(lane.endpoint, &slice).await
    };
    recovery.requeue(lane, sequences, hold_to_lift, queue).await
}
