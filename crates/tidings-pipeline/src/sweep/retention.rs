//! Deleting what is older than its retention. The *horizon* is the latest time at which something
//! that has expired can have been accepted.

use std::time::Duration;

use tidings_engine::{ErrorCode, Partitions, Time};
use tidings_store::{BucketWidth, DeliveryRange, Result, Tx};
use tidings_transport::schemes::SourceScheme;

use super::{SLICE_ROWS, Sweeper};
use crate::{append::Exhaustion, dispatch_handle::QueueEdit, effects::Effects};

/// How many events one round of retention takes. The more it takes, the fewer times each page of
/// the history is rewritten.
const ROUND_EVENTS: usize = 100_000;

/// Each endpoint's deliveries are on pages of their own, which cost about as much as this many rows.
const RANGE_ROWS: usize = 8;

/// The charts' counts are kept as long as the longest chart that is drawn from them.
const ACTIVITY_KEPT: [(BucketWidth, Duration); 2] = [
    (BucketWidth::Minute, Duration::from_hours(1)),
    (BucketWidth::Hour, Duration::from_hours(30 * 24)),
];

impl Sweeper {
    /// `now` must be a trusted time.
    pub(super) async fn apply_retention(&self, now: Time) -> Result<()> {
        let horizon = now - self.settings.get().retention;
        while self.expire_events(horizon).await? {
            self.tidy().await?;
            self.trim_search_index().await;
        }
        if !self.may_delete_until(horizon, self.settings.get().retention) {
            return Ok(());
        }

        self.trim_search_index().await;
        self.prune_audit_logs(now - self.settings.get().audit_retention)
            .await?;
        self.expire_records(horizon).await?;
        self.expire_installation_records(horizon, now).await
    }

    /// Deletes one round of expired events, with their deliveries and inbox items. Returns false if
    /// none has expired, or if a partition has gone to another node, which will find the same
    /// again.
    async fn expire_events(&self, horizon: Time) -> Result<bool> {
        let partitions = self.cluster.held_partitions();
        let find = async move |tx: Tx| {
            tx.expired_batch(partitions, horizon, ROUND_EVENTS, SLICE_ROWS)
                .await
        };
        let Some(expired) = self.store.read(find).await? else {
            return Ok(false);
        };
        if !self.may_delete_until(horizon, self.settings.get().retention) {
            return Ok(false);
        }

        for slice in pack_into_slices(expired.delivery_ranges, |range| RANGE_ROWS + range.rows) {
            if !self.expire_deliveries(partitions, slice).await? {
                return Ok(false);
            }
        }

        let mut inboxes = &expired.last_sequences[..];
        while !inboxes.is_empty() {
            let slice = inboxes[..inboxes.len().min(SLICE_ROWS)].to_vec();
            let trim = async move |tx: Tx| tx.trim_inboxes(&slice, SLICE_ROWS).await;
            let finished = self.store.write_secondary(trim).await?;
            inboxes = &inboxes[finished..];
        }

        for slice in pack_into_slices(expired.events, |event| event.rows) {
            let positions: Vec<_> = slice.iter().map(|event| event.position).collect();
            let untimed_schemes = SourceScheme::untimed_names();
            let remove = async move |tx: Tx, _| {
                tx.remove_events(&positions, horizon, &untimed_schemes)
                    .await
            };
            if self
                .cluster
                .write_as_holder(partitions, remove)
                .await?
                .is_none()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Deletes deliveries, and reports those that were still waiting. Returns false if this node no
    /// longer holds all the `partitions`.
    async fn expire_deliveries(
        &self,
        partitions: Partitions,
        slice: Vec<DeliveryRange>,
    ) -> Result<bool> {
        let endpoints = slice.iter().map(|range| range.endpoint).collect();
        let writer = self.writer.clone();
        let expire = async move |tx: Tx, _| {
            tx.expire_deliveries(&slice).await?;
            let exhaustions: Vec<_> = slice.iter().map(exhaustion).collect();
            let handovers = writer.report_exhaustions(&tx, &exhaustions).await?;
            Ok(Effects::of_appending(handovers))
        };

        let written = self.cluster.write_as_holder(partitions, expire).await;
        self.after_commit
            .apply(Effects::of_editing(QueueEdit::Swept(endpoints)))
            .await;
        let Some(effects) = written? else {
            return Ok(false);
        };
        self.after_commit.apply(effects).await;
        Ok(true)
    }

    /// Takes the events that retention and erasures have removed out of the search index. A failure
    /// is only logged, since the rest of retention does not depend on the index.
    async fn trim_search_index(&self) {
        if let Err(error) = self.try_trim_search_index().await {
            tracing::error!(%error, "the search index could not be trimmed, and will be tried again");
        }
    }

    async fn try_trim_search_index(&self) -> Result<()> {
        let held = self.cluster.held_partitions();
        let mut trims = self
            .store
            .read(async move |tx| tx.index_trims(held).await)
            .await?;
        while !trims.is_empty() {
            trims = self.store.trim_index(trims).await?;
        }
        Ok(())
    }

    /// Deletes what organizations keep beside their events.
    async fn expire_records(&self, horizon: Time) -> Result<()> {
        self.repeat(async move |tx, held| {
            tx.sweep_idempotency_keys(held, horizon, SLICE_ROWS).await
        })
        .await?;

        // The records of expired deliveries and of replays are kept for a second retention.
        let earlier_horizon = horizon - self.settings.get().retention;
        self.repeat(async move |tx, held| {
            tx.sweep_expired_deliveries(held, earlier_horizon, SLICE_ROWS)
                .await
        })
        .await?;
        self.repeat(async move |tx, held| {
            tx.sweep_replays(held, earlier_horizon, SLICE_ROWS).await
        })
        .await?;

        self.repeat(async move |tx, held| {
            tx.sweep_time_corrections(held, horizon, SLICE_ROWS).await
        })
        .await
    }

    /// Deletes what belongs to no partition, which falls to the node that holds the first.
    async fn expire_installation_records(&self, horizon: Time, now: Time) -> Result<()> {
        for (width, kept) in ACTIVITY_KEPT {
            let horizon = horizon.max(now - kept);
            self.repeat(async move |tx, held| {
                Ok(held.has_first_partition()
                    && tx.sweep_activity(width, horizon, SLICE_ROWS).await?)
            })
            .await?;
        }
        self.repeat(async move |tx, held| {
            Ok(held.has_first_partition() && tx.sweep_passes(now, SLICE_ROWS).await?)
        })
        .await?;
        self.repeat(async move |tx, held| {
            Ok(held.has_first_partition() && tx.sweep_sessions(now, SLICE_ROWS).await?)
        })
        .await
    }
}

fn exhaustion(range: &DeliveryRange) -> Exhaustion<'static> {
    Exhaustion::new(
        range.organization,
        range.endpoint,
        Some(ErrorCode::Expired),
        range.exhausted_count,
    )
}

/// Packs work into transactions of about [`SLICE_ROWS`] rows.
fn pack_into_slices<T>(items: Vec<T>, rows_of: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let mut slices: Vec<Vec<T>> = Vec::new();
    let mut rows = 0;
    for item in items {
        rows += rows_of(&item);
        match slices.last_mut() {
            Some(slice) if rows <= SLICE_ROWS => slice.push(item),
            _ => {
                rows = rows_of(&item);
                slices.push(vec![item]);
            }
        }
    }
    slices
}
