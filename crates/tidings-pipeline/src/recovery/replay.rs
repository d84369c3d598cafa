//! One slice of a replay. It is found in a read, which holds up no commit, and then queued in a
//! short write.
//!
//! A replay queues deliveries that have ended, and may also make the [missing](super::missing)
//! ones. If it includes those that are waiting, it begins only when its
//! [request to retry](super::retry) has taken them over.

use std::{ops::RangeInclusive, sync::Arc};

use tidings_engine::{Include, ReplayStatus, Time};
use tidings_events::{catalog::Catalog, error::Result};
use tidings_store::{Delivery, Endpoint, Horizon, Order, Replay, Requeue, StoreError, Stored, Tx};

use super::{
    MissingEvents, Recovery,
    job::{JobProgress, LaneKey},
};
use crate::directory::Directory;

/// How many events one slice covers.
const SLICE_EVENTS: usize = 256;
/// A replay pauses while this many resent or replayed deliveries are waiting. It never runs far
/// ahead of its receiver, so cancelling it stops the sending too. Deliveries that wait for their
/// keys do not count, or one stuck key would hold up all the others.
const MAX_WAITING_DELIVERIES: usize = 4096;

struct Slice {
    replay: Stored<Replay>,
    sequences: RangeInclusive<i64>,
    /// New deliveries for the missing events among `sequences`.
    missing: Vec<Delivery>,
    /// The end of the endpoint's hold, if this slice is to lift it.
    hold_to_lift: Option<Time>,
}

enum NextSlice {
    Ready(Box<Slice>),
    /// The replay must wait for the lanes or for its receiver.
    Blocked,
    /// The replay is no longer running.
    Finished,
}

/// Queues the replay's next slice. `last_seen` is the last sequence that the lanes have been told
/// of.
pub(super) async fn queue_next_slice(
    recovery: &Arc<Recovery>,
    lane: LaneKey,
    id: String,
    last_seen: i64,
) -> Result<JobProgress> {
    let directory = recovery.directory.clone();
    let catalog = recovery.catalog.get().await?;
    let horizon = recovery.horizon();
    let find = async move |tx: Tx| {
        find_slice(&directory, &tx, &catalog, lane, &id, last_seen, horizon).await
    };
    let slice = match recovery.long_reads.read(lane.organization, find).await? {
        NextSlice::Ready(slice) => *slice,
        NextSlice::Blocked => return Ok(JobProgress::Blocked),
        NextSlice::Finished => return Ok(JobProgress::Finished),
    };

    // What the slice puts on the live track goes ahead of later deliveries that the lane may have
    // ready, so the lane must read those again too.
    let sequences = if slice.replay.includes.contains(&Include::Waiting) {
        *slice.sequences.start()..=last_seen
    } else {
        slice.sequences.clone()
    };
    let hold_to_lift = slice.hold_to_lift;
    let queue = async |tx: Tx, requeue: Option<Requeue>| queue_slice(&tx, requeue, slice).await;
    recovery.requeue(lane, sequences, hold_to_lift, queue).await
}

async fn find_slice(
    directory: &Directory,
    tx: &Tx,
    catalog: &Catalog,
    lane: LaneKey,
    id: &str,
    last_seen: i64,
    horizon: Horizon,
) -> Result<NextSlice> {
    let replay = match tx.replay(lane.endpoint, id).await? {
        Some(replay) if replay.status == ReplayStatus::Running => replay,
        _ => return Ok(NextSlice::Finished),
    };

    let snapshot = directory.current(tx, lane.organization).await?;
    directory.remember(&snapshot);
    let Some(target) = snapshot.active_target(lane.endpoint) else {
        // The write will cancel the replay. The slice is empty, so that no event is skipped if the
        // endpoint has come back by then.
        let no_sequences = replay.next_sequence..=replay.next_sequence - 1;
        return Ok(NextSlice::Ready(Box::new(Slice {
            replay,
            sequences: no_sequences,
            missing: Vec::new(),
            hold_to_lift: None,
        })));
    };

    if last_seen < replay.last_sequence {
        return Ok(NextSlice::Blocked);
    }
    if must_wait(tx, &replay, &target.endpoint).await? {
        return Ok(NextSlice::Blocked);
    }

    let remaining = replay.next_sequence..=replay.last_sequence;
    let events = if replay.is_only_retry() {
        Vec::new()
    } else {
        tx.events_for_routing(
            lane.organization,
            &remaining,
            Order::OldestFirst,
            SLICE_EVENTS,
        )
        .await?
    };
    // A slice that is not full is the replay's last.
    let mut last = events
        .get(SLICE_EVENTS - 1)
        .map_or(replay.last_sequence, |event| event.sequence);
    let first = events.first().map_or(last, |event| event.sequence);

    let mut missing = Vec::new();
    if replay.includes.contains(&Include::Missing) {
        let missing_events = MissingEvents {
            catalog,
            target,
            visibility: replay.visibility,
            after: replay.missing_after,
            horizon,
        };
        let found = missing_events.among(tx, events).await?;
        last = found.stopped_at.unwrap_or(last);
        for event in found.missing {
            missing.push(target.new_delivery(event.sequence, event.event_type, event.accepted_at));
        }
    }

    let joins_live_track = replay.joins_live_track(target.endpoint.has_order());
    let is_first_slice = replay.next_sequence == replay.first_sequence;
    let hold_to_lift = if joins_live_track && is_first_slice {
        tx.stored_hold(lane.endpoint).await?
    } else {
        None
    };
    let sequences = first..=last;
    Ok(NextSlice::Ready(Box::new(Slice {
        replay,
        sequences,
        missing,
        hold_to_lift,
    })))
}

/// Whether the replay must wait for its takeover to end, or for its receiver to catch up.
async fn must_wait(
    tx: &Tx,
    replay: &Stored<Replay>,
    endpoint: &Endpoint,
) -> Result<bool, StoreError> {
    let epoch = endpoint.epoch;
    if !replay.includes.contains(&Include::Waiting) {
        return tx
            .has_resent_or_replayed(replay.endpoint, epoch, MAX_WAITING_DELIVERIES)
            .await;
    }
    if tx.is_taking_over(replay).await? {
        return Ok(true);
    }
    // Its deliveries may be on any track, so they are found by their sequences.
    if endpoint.order_by.is_some() {
        return tx
            .has_unparked_behind(replay, epoch, MAX_WAITING_DELIVERIES)
            .await;
    }
    tx.has_waiting_behind(replay, MAX_WAITING_DELIVERIES).await
}

/// Queues a slice's deliveries, and moves the replay's position past them. Without a `requeue`, the
/// endpoint takes no deliveries, so the replay is cancelled.
async fn queue_slice(tx: &Tx, requeue: Option<Requeue>, slice: Slice) -> Result<(), StoreError> {
    let Slice {
        mut replay,
        sequences,
        missing,
        ..
    } = slice;
    let Some(requeue) = requeue else {
        return tx.cancel_replay(&replay).await;
    };
    if !tx.claim_replay(&replay).await? {
        // The replay has stopped or moved on since the slice was found.
        return Ok(());
    }

    if replay.joins_live_track(requeue.has_order) {
        tx.make_retries_due(&requeue, &sequences, replay.visibility)
            .await?;
    }
    let ended_count = tx.replay_ended(&requeue, &replay, &sequences).await?;
    let missing_count = tx.replay_missing(&requeue, &replay, &missing).await?;

    tx.sort_replayed(requeue.endpoint, &sequences).await?;

    replay.queued += ended_count + missing_count;
    replay.next_sequence = sequences.end() + 1;
    if replay.next_sequence > replay.last_sequence {
        replay.status = ReplayStatus::Done;
    }
    tx.update(&replay).await
}
