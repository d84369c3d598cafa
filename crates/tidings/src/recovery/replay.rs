//! One slice of a replay: found beside the commits, and then queued between two of them.

use std::ops::RangeInclusive;

use tidings_engine::{Include, ReplayStatus, filter::Document, routing::Subscriber};
use tidings_store::{Delivery, Heading, Replay, Requeue, StoreError, Stored, Tx};

use super::{Lane, Step, write};
use crate::{app::App, catalog::Catalog, directory::Target, error::Result, event_view::EventView};

const SLICE_EVENTS: usize = 256;
/// A replay runs no further ahead of its receiver than this, so that cancelling it stops the
/// sending too.
const AHEAD: usize = 4096;

struct Slice {
    replay: Stored<Replay>,
    sequences: RangeInclusive<i64>,
    missing: Vec<Delivery>,
}

pub(super) async fn step(app: &App, lane: Lane, id: String, seen: i64) -> Result<Step> {
    let (parts, catalog) = (app.clone(), app.catalog().await?);
    match app
        .long_read(lane.organization, async move |tx| {
            find(&parts, &tx, &catalog, lane, &id, seen).await
        })
        .await?
    {
        Ok(slice) => {
            write(app, lane, slice.sequences.clone(), async |tx, to| {
                queue(&tx, to, slice).await
            })
            .await
        }
        Err(step) => Ok(step),
    }
}

async fn find(
    app: &App,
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
        app.directory.current(tx, lane.organization).await?,
        replay.next_sequence..=replay.last_sequence,
    );
    app.directory.remember(&snapshot);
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
            .has_aside(lane.endpoint, target.endpoint.epoch, AHEAD)
            .await?
    {
        return Ok(Err(Step::Wait));
    }
    let mut headings = tx.headings(lane.organization, &rest, SLICE_EVENTS).await?;
    let last = headings
        .get(SLICE_EVENTS - 1)
        .map_or(*rest.end(), |heading| heading.sequence);
    let (sequences, mut missing) = (
        headings.first().map_or(last, |heading| heading.sequence)..=last,
        Vec::new(),
    );

    if replay.includes.contains(&Include::Missing) {
        let delivered = tx.delivered(lane.endpoint, &sequences).await?;
        headings.retain(|it| {
            !delivered.contains(&it.sequence) && (replay.with_system || !it.event_type.is_system())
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
async fn wants(tx: &Tx, catalog: &Catalog, target: &Target, heading: &Heading) -> Result<bool> {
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
        .event(target.endpoint.organization, heading.sequence)
        .await?;
    Ok(event.is_some_and(|event| {
        filter.matches(&mut Document::new(&EventView::for_filters(
            event,
            rules,
            [&filter.0].into_iter(),
        )))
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
        .reopen(&to, &sequences, &replay.includes, replay.with_system)
        .await?
        + tx.add_missing(&to, &missing).await?;
    replay.next_sequence = sequences.end() + 1;
    if replay.next_sequence > replay.last_sequence {
        replay.status = ReplayStatus::Done;
    }
    tx.update(&replay).await
}
