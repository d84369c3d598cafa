//! One slice of a replay. It is found in a read, which holds up no commit, and then queued in a
//! short write.
//!
//! A replay queues deliveries that have ended, and may also make the *missing* ones: those of
//! events that the endpoint would get if they were published now, but for which it has no delivery.

use std::{ops::RangeInclusive, sync::Arc};

use tidings_engine::{Include, ReplayStatus, filter::Document, routing::Subscriber};
use tidings_events::{catalog::Catalog, error::Result};
use tidings_store::{Delivery, Replay, Requeue, RoutingFields, StoreError, Stored, Tx, Visibility};

use super::{
    Recovery,
    job::{JobProgress, LaneKey},
};
use crate::directory::{Directory, Target};

/// How many events one slice covers.
const SLICE_EVENTS: usize = 256;
/// A replay pauses while this many resent or replayed deliveries are waiting. It never runs far
/// ahead of its receiver, so cancelling it stops the sending too.
const MAX_WAITING_DELIVERIES: usize = 4096;

struct Slice {
    replay: Stored<Replay>,
    sequences: RangeInclusive<i64>,
    /// New deliveries for the missing events among `sequences`.
    missing: Vec<Delivery>,
}

enum NextSlice {
    Ready(Slice),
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
    let find =
        async move |tx: Tx| find_slice(&directory, &tx, &catalog, lane, &id, last_seen).await;
    let slice = match recovery.long_reads.read(lane.organization, find).await? {
        NextSlice::Ready(slice) => slice,
        NextSlice::Blocked => return Ok(JobProgress::Blocked),
        NextSlice::Finished => return Ok(JobProgress::Finished),
    };

    let sequences = slice.sequences.clone();
    let queue = async |tx: Tx, requeue: Option<Requeue>| queue_slice(&tx, requeue, slice).await;
    recovery.requeue(lane, sequences, queue).await
}

async fn find_slice(
    directory: &Directory,
    tx: &Tx,
    catalog: &Catalog,
    lane: LaneKey,
    id: &str,
    last_seen: i64,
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
        return Ok(NextSlice::Ready(Slice {
            replay,
            sequences: no_sequences,
            missing: Vec::new(),
        }));
    };

    if last_seen < replay.last_sequence {
        return Ok(NextSlice::Blocked);
    }
    let is_far_ahead = tx
        .has_resent_or_replayed(lane.endpoint, target.endpoint.epoch, MAX_WAITING_DELIVERIES)
        .await?;
    if is_far_ahead {
        return Ok(NextSlice::Blocked);
    }

    let remaining = replay.next_sequence..=replay.last_sequence;
    let events = tx
        .events_for_routing(lane.organization, &remaining, SLICE_EVENTS)
        .await?;
    // A slice that is not full is the replay's last.
    let last = events
        .get(SLICE_EVENTS - 1)
        .map_or(replay.last_sequence, |event| event.sequence);
    let first = events.first().map_or(last, |event| event.sequence);
    let sequences = first..=last;

    let missing = if replay.includes.contains(&Include::Missing) {
        missing_deliveries(tx, catalog, target, &replay, &sequences, events).await?
    } else {
        Vec::new()
    };
    Ok(NextSlice::Ready(Slice {
        replay,
        sequences,
        missing,
    }))
}

/// Makes a delivery for each of the slice's `events` that the endpoint is missing.
async fn missing_deliveries(
    tx: &Tx,
    catalog: &Catalog,
    target: &Target,
    replay: &Replay,
    sequences: &RangeInclusive<i64>,
    mut events: Vec<RoutingFields>,
) -> Result<Vec<Delivery>> {
    let endpoint = &target.endpoint;
    let with_delivery = tx
        .sequences_with_delivery(endpoint.serial(), sequences)
        .await?;
    events.retain(|event| {
        !with_delivery.contains(&event.sequence)
            && replay.visibility.allows(&event.event_type)
            && event.sequence > replay.missing_after
    });

    // A replay that began before format version 4 may reach back to a deleted resource with the
    // same id.
    if let Some(id) = &endpoint.resource_id
        && let Some(resource) = tx.resource(endpoint.organization, id).await?
    {
        events.retain(|event| !resource.is_newer_than(event));
    }

    let mut missing = Vec::new();
    for event in events {
        if would_route(tx, catalog, target, &event).await? {
            missing.push(target.new_delivery(event.sequence, event.event_type, event.accepted_at));
        }
    }
    Ok(missing)
}

/// Whether the event would be routed to the endpoint if it were published now. The whole event is
/// read only if the endpoint has a filter.
async fn would_route(
    tx: &Tx,
    catalog: &Catalog,
    target: &Target,
    fields: &RoutingFields,
) -> Result<bool> {
    let rules = catalog.rules_of(&fields.event_type);
    let is_subscribed = target.wants(
        &fields.event_type,
        fields.resource_id.as_ref(),
        rules.organization_only,
    );
    if !is_subscribed {
        return Ok(false);
    }
    let Some(filter) = target.endpoint.event_filter.as_deref() else {
        return Ok(true);
    };

    let organization = target.endpoint.organization;
    let Some(event) = tx
        .event(organization, fields.sequence, Visibility::ALL)
        .await?
    else {
        return Ok(false);
    };
    let json = rules.json_for_filters(event, std::iter::once(filter));
    Ok(filter.matches(&mut Document::new(&json)))
}

/// Queues a slice's deliveries, and moves the replay's position past them. Without a `requeue`, the
/// endpoint takes no deliveries, so the replay is cancelled.
async fn queue_slice(tx: &Tx, requeue: Option<Requeue>, slice: Slice) -> Result<(), StoreError> {
    let Slice {
        mut replay,
        sequences,
        missing,
    } = slice;
    let Some(requeue) = requeue else {
        return tx.cancel_replay(&replay).await;
    };
    if !tx.claim_replay(&replay).await? {
        // The replay has stopped or moved on since the slice was found.
        return Ok(());
    }

    let ended_count = tx
        .replay_ended(&requeue, &sequences, &replay.includes, replay.visibility)
        .await?;
    let missing_count = tx.replay_missing(&requeue, &missing).await?;

    replay.queued += ended_count + missing_count;
    replay.next_sequence = sequences.end() + 1;
    if replay.next_sequence > replay.last_sequence {
        replay.status = ReplayStatus::Done;
    }
    tx.update(&replay).await
}
