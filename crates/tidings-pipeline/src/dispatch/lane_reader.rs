//! Reading deliveries from the store for the lanes, when they did not come straight from a commit.

use std::{sync::Arc, time::Duration};

use tidings_engine::scheduler::{Gap, Refill, RefillResult, Settings};
use tidings_events::formats;
use tidings_store::{Result, Store, Tx, WaitingDelivery};

use crate::{
    append::Handover,
    directory::{Directory, Snapshot},
    dispatch_handle::{Dispatcher, Job, Message},
};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub struct LaneReader {
    pub store: Store,
    pub directory: Arc<Directory>,
    pub dispatcher: Dispatcher,
}

impl LaneReader {
    /// Reads the deliveries that are due in a lane which has fallen behind.
    pub(super) async fn refill(self: Arc<Self>, refill: Refill) {
        let directory = self.directory.clone();
        let request = refill.clone();
        let result = self
            .store
            .read(async move |tx| read_due(&directory, &tx, &request).await)
            .await;

        match &result {
            Ok(refilled) => self.directory.remember(&refilled.settings),
            Err(error) => tracing::error!(%error, "waiting deliveries could not be read"),
        }
        let message = Message::Refilled(Box::new((refill, result.ok())));
        self.dispatcher.send(message).await;
    }

    /// Reads commits that this node did not make, so that they reach the lanes as its own do.
    pub(super) async fn catch_up(self: Arc<Self>, gaps: Vec<Gap>) {
        let directory = self.directory.clone();
        let result = self
            .store
            .read(async move |tx| read_gaps(&directory, &tx, &gaps).await)
            .await;
        if let Err(error) = &result {
            tracing::error!(%error, "new deliveries could not be read");
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }

        let handovers = result.unwrap_or_default();
        for handover in &handovers {
            self.directory.remember(&handover.snapshot);
        }
        self.dispatcher.send(Message::CaughtUp(handovers)).await;
    }
}

async fn read_due(
    directory: &Directory,
    tx: &Tx,
    refill: &Refill,
) -> Result<RefillResult<Snapshot, Job>> {
    let settings = directory.current(tx, refill.organization).await?;
    let Some(lane) = settings.lane(refill.endpoint) else {
        return Ok(RefillResult {
            settings,
            items: Vec::new(),
            next_due: None,
            needs_sort: false,
        });
    };

    let due = tx.due_deliveries(refill, lane.epoch).await?;
    let mut items = Vec::new();
    for WaitingDelivery {
        delivery,
        requeue_state,
        batch,
        event,
    } in due.deliveries
    {
        // A delivery in a format that this version lacks must go on waiting.
        formats::stored(&delivery.format)?;
        let accepted_at = due
            .corrections
            .apply(delivery.sequence, delivery.created_at);
        let mut job = Job::new(delivery, requeue_state, event.into());
        job.batch = batch;
        if refill.keeps_batches {
            // The driver would otherwise do this, and everyone would wait for it.
            job.body_bytes = job.measure_body();
        }
        items.push(job.into_due_delivery(accepted_at));
    }
    Ok(RefillResult {
        settings,
        items,
        next_due: due.next_due,
        needs_sort: due.needs_sort,
    })
}

async fn read_gaps(directory: &Directory, tx: &Tx, gaps: &[Gap]) -> Result<Vec<Handover>> {
    let organizations: Vec<_> = gaps.iter().map(|gap| gap.organization).collect();
    let snapshots = directory.each_current(tx, &organizations).await?;

    let mut wanted = Vec::new();
    for (gap, snapshot) in gaps.iter().zip(&snapshots) {
        let all = snapshot.endpoints.keys().copied();
        let endpoints = all
            .filter(|&endpoint| snapshot.lane(endpoint).is_some())
            .collect();
        wanted.push((*gap, endpoints));
    }
    let missed = tx.missed_events(&wanted).await?;

    let mut handovers = Vec::new();
    for ((gap, snapshot), missed) in gaps.iter().zip(snapshots).zip(missed) {
        handovers.push(Handover {
            snapshot,
            sequences: gap.after + 1..=missed.through,
            events: missed.events,
            endpoints_to_refill: missed.endpoints_to_refill,
            is_beyond_watermark: false,
        });
    }
    Ok(handovers)
}
