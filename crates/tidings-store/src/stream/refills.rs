//! Reading the due deliveries of one track, for a lane of the scheduler or for a pull endpoint's workers.

use std::sync::LazyLock;

use tidings_engine::{
    Time,
    batch::BatchKey,
    scheduler::{Refill, Track},
};

use super::waiting::track_condition;
use crate::{
    Delivery, Event, Record, RequeueState, Result, TimeCorrections, Tx, retention_of_days,
    sql::{FromRow, Row, join_queries, params},
};

/// Limits each batch of a refill to about this many times the deliveries that it has read so far.
const MAX_BATCH_GROWTH: usize = 16;

/// A delivery that waits, with all that its next attempt needs.
pub struct WaitingDelivery {
    pub delivery: Delivery,
    pub requeue_state: RequeueState,
    /// The stored batch that it is to be retried with.
    pub batch: Option<BatchKey>,
    pub event: Event,
}

impl FromRow for WaitingDelivery {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            delivery: row.take()?,
            requeue_state: row.take()?,
            batch: row.take()?,
            event: row.take()?,
        })
    }
}

/// Reads a [`WaitingDelivery`] by its endpoint, its sequence and its organization.
pub(super) static SELECT_DELIVERY: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT {}, {}, batch, {} FROM waiting, events
         WHERE endpoint = ?1 AND waiting.sequence = ?2
         AND events.organization = ?3 AND events.sequence = ?2",
        Delivery::select_list(),
        RequeueState::select_list(),
        Event::select_list(),
    )
});

/// The answer to a lane's refill.
pub struct DueDeliveries {
    pub deliveries: Vec<WaitingDelivery>,
    /// The due time of the first delivery that was neither read nor skipped.
    pub next_due: Option<Time>,
    /// Some deliveries could not be read, since they have yet to be sorted by key.
    pub needs_sort: bool,
    /// The stream's corrections. They are left empty unless one of the deliveries would have
    /// expired without them.
    pub corrections: TimeCorrections,
}

/// A waiting delivery's place on its track.
struct DueKey {
    due_at: Time,
    sequence: i64,
}

impl FromRow for DueKey {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            due_at: row.take()?,
            sequence: row.take()?,
        })
    }
}

/// The deliveries that fitted into a refill.
struct LoadedDeliveries {
    deliveries: Vec<WaitingDelivery>,
    /// How many of the keys were looked up, from the first on.
    keys_used: usize,
}

impl Tx {
    /// Answers a lane's refill. `epoch` must be the endpoint's epoch as read in this same
    /// transaction.
    pub async fn due_deliveries(&self, refill: &Refill, epoch: i64) -> Result<DueDeliveries> {
        let (mut keys, unsorted_after) = join_queries(
            self.unskipped_keys(refill, epoch),
            self.unsorted_after(refill),
        )
        .await?;
        let last_sendable = unsorted_after.unwrap_or(refill.max_sequence);
        keys.retain(|key| key.sequence <= last_sendable);

        let due_count = keys
            .iter()
            .take_while(|key| key.due_at <= refill.now)
            .count();
        let wanted_keys = &keys[..due_count.min(refill.max_items)];

        let LoadedDeliveries {
            mut deliveries,
            keys_used,
        } = self.load_deliveries(refill, wanted_keys).await?;
        let mut next_due = keys.get(keys_used).map(|key| key.due_at);

        let has_stored_batch =
            refill.keeps_batches && deliveries.iter().any(|waiting| waiting.batch.is_some());
        if has_stored_batch {
            deliveries = self
                .complete_batches(refill, epoch, last_sendable, deliveries)
                .await?;
        }
        // In these cases the keys no longer tell what is left, and only another refill can.
        if has_stored_batch || unsorted_after.is_some() {
            next_due = Some(refill.now);
        }

        let oldest = deliveries
            .iter()
            .map(|waiting| waiting.delivery.created_at)
            .min();
        let corrections = self.corrections_if_expired(refill, oldest).await?;
        Ok(DueDeliveries {
            deliveries,
            next_due,
            needs_sort: unsorted_after.is_some(),
            corrections,
        })
    }

    /// Returns the keys of a track's first deliveries, without those that the lane has already. The
    /// keys are read by themselves, so that few events are read only to be skipped.
    async fn unskipped_keys(&self, refill: &Refill, epoch: i64) -> Result<Vec<DueKey>> {
        // The one key beyond `max_items` tells when the next delivery is due.
        let limit = refill.skip.len() + refill.max_items + 1;
        let mut keys = if refill.is_in_order {
            self.keys_by_sequence(refill, epoch, limit).await?
        } else {
            self.keys_by_due_time(refill, epoch, limit).await?
        };

        let is_skipped = |key: &DueKey| refill.skip.contains(&key.sequence);
        if refill.stops_at_skipped() {
            let first_skipped = keys.iter().position(is_skipped);
            keys.truncate(first_skipped.unwrap_or(keys.len()));
        } else {
            keys.retain(|key| !is_skipped(key));
        }
        Ok(keys)
    }

    /// Reads the delivery and the event of each key in turn, until the refill's `max_bytes` is
    /// reached.
    async fn load_deliveries(&self, refill: &Refill, keys: &[DueKey]) -> Result<LoadedDeliveries> {
        let mut deliveries = Vec::new();
        let mut bytes = 0;
        let mut keys_used = 0;
        while keys_used < keys.len() && bytes < refill.max_bytes {
            // A batch asks for no more deliveries than the sizes so far suggest will fit.
            let mean_bytes = (bytes / keys_used.max(1)).max(1);
            let expected_to_fit = (refill.max_bytes - bytes) / mean_bytes;
            let batch_size = expected_to_fit.clamp(1, 1 + MAX_BATCH_GROWTH * keys_used);
            let batch_start = keys_used;
            let batch_end = keys.len().min(batch_start + batch_size);
            let sets = keys[batch_start..batch_end]
                .iter()
                .map(|key| params![refill.endpoint, key.sequence, refill.organization].to_vec())
                .collect();

            keys_used = batch_end;
            self.scan_each(&SELECT_DELIVERY, sets, |index, mut row| {
                bytes += row.estimated_bytes();
                deliveries.push(row.take()?);
                bytes += row.decompressed_bytes();

                let is_full = bytes >= refill.max_bytes;
                if is_full {
                    keys_used = batch_start + index + 1;
                }
                Ok(!is_full)
            })
            .await?;
        }
        Ok(LoadedDeliveries {
            deliveries,
            keys_used,
        })
    }

    /// Returns the keys of a track's first deliveries, by due time.
    async fn keys_by_due_time(
        &self,
        refill: &Refill,
        epoch: i64,
        limit: usize,
    ) -> Result<Vec<DueKey>> {
        // `+ 0` keeps the planner off the primary key.
        let sql = format!(
            "SELECT due_at, sequence FROM waiting
             WHERE endpoint = ?1 AND epoch = ?2 AND {} AND sequence + 0 <= ?3
             ORDER BY due_at, sequence LIMIT ?4",
            track_condition(refill.track)
        );
        self.query_all(
            &sql,
            params![refill.endpoint, epoch, refill.max_sequence, limit],
        )
        .await
    }

    /// Returns the keys of an ordered track's first deliveries, by sequence. A delivery that will
    /// expire before its retry counts as due at the moment when it expires.
    async fn keys_by_sequence(
        &self,
        refill: &Refill,
        epoch: i64,
        limit: usize,
    ) -> Result<Vec<DueKey>> {
        // Replayed deliveries have an index of their own, so that looking for them does not walk
        // the live backlog.
        let (table, is_on_track) = match refill.track {
            Track::Replayed if !self.is_shared() => {
                ("waiting INDEXED BY waiting_replayed", "replayed")
            }
            Track::Replayed => ("waiting", "replayed"),
            track => ("waiting", track_condition(track)),
        };
        // `+ 0` keeps the planner off the index on due times.
        let sql = format!(
            "SELECT due_at, sequence, created_at FROM {table}
             WHERE endpoint = ?1 AND epoch + 0 = ?2 AND {is_on_track} AND sequence <= ?3
             ORDER BY sequence LIMIT ?4"
        );
        let rows: Vec<(DueKey, Time)> = self
            .query_all(
                &sql,
                params![refill.endpoint, epoch, refill.max_sequence, limit],
            )
            .await?;

        let oldest = rows.iter().map(|(_, created_at)| *created_at).min();
        let corrections = self.corrections_if_expired(refill, oldest).await?;

        let mut keys = Vec::new();
        for (key, created_at) in rows {
            let accepted_at = corrections.apply(key.sequence, created_at);
            let mut due_at = refill.retention.end_of_wait(accepted_at, key.due_at);
            if due_at < key.due_at {
                // The server's retention ends before the retry, but the plan's may not.
                let mut events = self
                    .routing_fields_at(refill.organization, &[key.sequence])
                    .await?;
                let plan_days = events.pop().flatten().and_then(|event| event.plan_days);
                let plan_end = accepted_at + retention_of_days(plan_days);
                due_at = due_at.max(plan_end).min(key.due_at);
            }
            keys.push(DueKey { due_at, ..key });
        }
        Ok(keys)
    }

    /// Reads the stream's corrections if the oldest delivery looks expired, since a slow clock may
    /// have stamped its event. The usual refill has no such delivery, and reads nothing here.
    async fn corrections_if_expired(
        &self,
        refill: &Refill,
        oldest: Option<Time>,
    ) -> Result<TimeCorrections> {
        let looks_expired =
            oldest.is_some_and(|accepted_at| refill.retention.has_expired(accepted_at, refill.now));
        if looks_expired {
            self.time_corrections(refill.organization).await
        } else {
            Ok(TimeCorrections::default())
        }
    }
}
