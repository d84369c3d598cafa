//! One slice of a replay: found beside the commits, and then queued between two of them.

use std::{ops::RangeInclusive, sync::Arc};

use tidings_engine::{Include, ReplayStatus, filter::Document, routing::Subscriber};
use tidings_events::{catalog::Catalog, error::Result};
use tidings_store::{Delivery, Replay, Requeue, RoutingFields, StoreError, Stored, Tx, Visibility};

use super::{Lane, Recovery, Step};
use crate::directory::Target;

const SLICE_EVENTS: usize = 256;
/// A replay runs no further ahead of its receiver than this, so that cancelling it stops the
/// sending too.
const AHEAD: usize = 4096;

struct Slice {
    replay: Stored<Replay>,
    sequences: RangeInclusive<i64>,
    missing: Vec<Delivery>,
}

pub(super) async fn step(
    recovery: &Arc<Recovery>,
    lane: Lane,
    id: String,
    seen: i64,
) -> Result<Step> {
    let (parts, catalog) = (recovery.clone(), recovery.catalog.get().await?);
    match recovery
        .long_reads
        .read(lane.organization, async move |tx| {
            find(&parts, &tx, &catalog, lane, &id, seen).await
        })
        .await?
    {
        Ok(slice) => {
            recovery
                .write(lane, slice.sequences.clone(), async |tx, to| {
                    queue(&tx, to, slice).await
                })
                .await
        }
        Err(step) => Ok(step),
    }
}

async fn find(
    recovery: &Arc<Recovery>,
    tx: &Tx,
    catalog: &Catalog,
    lane: Lane,
    id: &str,
    seen: i64,
) -> Result<Result<Slice, Step>> {
    let replay = tx
        .replay(lane.endpoint, id)
        .await?
        .filter(|replay| replay.status == ReplayStatus::Running);
    let Some(replay) = replay else {
        return Ok(Err(Step::End));
    };
    let (snapshot, rest) = (
        recovery.directory.current(tx, lane.organization).await?,
        replay.next_sequence..=replay.last_sequence,
    );
    recovery.directory.remember(&snapshot);
    let Some(target) = snapshot.taking(lane.endpoint) else {
        // The write cancels it. With no sequences, it skips none if the endpoint has come back by
        // then.
        return Ok(Ok(Slice {
            sequences: *rest.start()..=*rest.start() - 1,
            replay,
            missing: Vec::new(),
        }));
    };
    if seen < *rest.end()
        || tx
            .has_resent_or_replayed(lane.endpoint, target.endpoint.epoch, AHEAD)
            .await?
    {
        return Ok(Err(Step::Wait));
    }
    let mut headings = tx
        .events_for_routing(lane.organization, &rest, SLICE_EVENTS)
        .await?;
    let last = headings
        .get(SLICE_EVENTS - 1)
        .map_or(*rest.end(), |heading| heading.sequence);
    let (sequences, mut missing) = (
        headings.first().map_or(last, |heading| heading.sequence)..=last,
        Vec::new(),
    );

    if replay.includes.contains(&Include::Missing) {
        let delivered = tx
            .sequences_with_delivery(lane.endpoint, &sequences)
            .await?;
        headings.retain(|it| {
            !delivered.contains(&it.sequence) && replay.with_system.allows(&it.event_type)
        });
        headings.retain(|heading| heading.sequence > replay.missing_after);
        // A replay that began before format version 4 may reach back to a deleted resource with the
        // same id.
        if let Some(id) = &target.endpoint.resource_id
            && let Some(resource) = tx.resource(lane.organization, id).await?
        {
            headings.retain(|heading| !resource.is_newer_than(heading));
        }
        for heading in headings {
            if wants(tx, catalog, target, &heading).await? {
                missing.push(target.delivery(
                    heading.sequence,
                    heading.event_type,
                    heading.accepted_at,
                ));
            }
        }
    }
    Ok(Ok(Slice {
        replay,
        sequences,
        missing,
    }))
}

/// Whether the event would be routed there if it were published now.
async fn wants(
    tx: &Tx,
    catalog: &Catalog,
    target: &Target,
    heading: &RoutingFields,
) -> Result<bool> {
    let rules = catalog.of(&heading.event_type);
    let is_subscribed = target.wants(
        &heading.event_type,
        heading.resource_id.as_ref(),
        rules.organization_only,
    );
    let (true, Some(filter)) = (is_subscribed, &target.endpoint.event_filter) else {
        return Ok(is_subscribed);
    };
    let event = tx
        .event(
            target.endpoint.organization,
            heading.sequence,
            Visibility::ALL,
        )
        .await?;
    Ok(event.is_some_and(|event| {
        filter.matches(&mut Document::new(
            &rules.json_for_filters(event, [&filter.0].into_iter()),
        ))
    }))
}

async fn queue(
    tx: &Tx,
    to: Option<Requeue>,
    Slice {
        mut replay,
        sequences,
        missing,
    }: Slice,
) -> Result<(), StoreError> {
    let Some(to) = to else {
        return tx.cancel_replay(&replay).await;
    };
    if !tx.claim_replay(&replay).await? {
        return Ok(());
    }
    replay.queued += tx
        .replay_ended(&to, &sequences, &replay.includes, replay.with_system)
        .await?
        + tx.replay_missing(&to, &missing).await?;
    replay.next_sequence = sequences.end() + 1;
    if replay.next_sequence > replay.last_sequence {
        replay.status = ReplayStatus::Done;
    }
    tx.update(&replay).await
}
