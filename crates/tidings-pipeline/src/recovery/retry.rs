//! One slice of a request to retry an endpoint's failed deliveries now. If a replay has made the
//! request, the slice's waiting deliveries also come to count among its results.

use std::sync::Arc;

use tidings_events::error::Result;
use tidings_store::{Requeue, RetrySlice, StoreError, Tx};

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
        let endpoint = tx.endpoint_by_serial(lane.endpoint).await?;
        let is_ordered = endpoint.is_some_and(|endpoint| endpoint.has_order());
        Ok::<_, StoreError>((slice, is_ordered))
    };
    let (slice, is_ordered) = recovery.store.read(read).await?;
    let Some(slice) = slice else {
        return Ok(JobProgress::Finished);
    };
    if last_seen < *slice.sequences.end() {
        return Ok(JobProgress::Blocked);
    }

    // A replay that joins the live track retries each delivery itself, once it has queued the ones
    // that must arrive before it.
    let is_left_to_replay = slice
        .replay
        .as_ref()
        .is_some_and(|replay| replay.joins_live_track(is_ordered));
    // The hold is lifted last. Otherwise a delivery that it had kept back could fail again before
    // its slice came, and would then spend a second attempt.
    let lifts_hold = slice.is_last() && !is_left_to_replay;
    let hold_to_lift = slice.request.held_until.filter(|_| lifts_hold);

    let sequences = slice.sequences.clone();
    let queue = async move |tx: Tx, requeue: Option<Requeue>| {
        if let Some(requeue) = &requeue {
            let is_still_wanted = take_over(&tx, requeue, &slice).await?;
            if is_still_wanted && !is_left_to_replay {
                tx.make_retries_due(requeue, &slice.sequences, slice.request.visibility)
                    .await?;
            }
        }
        tx.finish_retry_slice(&slice).await
    };
    recovery.requeue(lane, sequences, hold_to_lift, queue).await
}

/// Gives the slice's deliveries to the replay that has asked for them, if one has. Returns false if
/// that replay has been cancelled.
async fn take_over(tx: &Tx, requeue: &Requeue, slice: &RetrySlice) -> Result<bool, StoreError> {
    let Some(replay) = &slice.replay else {
        return Ok(!slice.is_for_replay());
    };
    let is_running = tx.claim_replay(replay).await?;
    if is_running {
        tx.take_over_waiting(requeue, replay, &slice.sequences)
            .await?;
    }
    Ok(is_running)
}
