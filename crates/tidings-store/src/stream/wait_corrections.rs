//! Moving stored waits back when the clock jumps back, so that they do not last longer by the size
//! of the jump.
//!
//! Each statement touches only rows that were written at a time which is now in the future. So each
//! can be repeated, and is safe when the size of the jump is not known: a wait then starts again
//! from the beginning.

use std::time::Duration;

use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions, Time, health::MAX_HOLD};

use crate::{
    Result, Tx,
    sql::{FromRow, IN_PARTITIONS, Param, Row, params},
};

/// SQL for how long a row of `waiting` was meant to wait, in milliseconds. Format 3 stored no
/// `retry_delay`, so for its rows the delay is worked out from the end of the last attempt.
const RETRY_DELAY: &str = "COALESCE(retry_delay, CASE WHEN attempt_count > uncounted THEN due_at -
    (SELECT started_at + duration_ms FROM attempts
     WHERE endpoint = waiting.endpoint AND sequence = waiting.sequence
     AND number = waiting.attempt_count) END, 0)";

/// Moves the start of an endpoint's run of failures to `?1`, and the time of its deactivation by
/// the same amount.
const RESTART_FAILING: &str = "UPDATE health SET failing_since = ?1,
    disable_at = CASE WHEN gone THEN disable_at ELSE disable_at - failing_since + ?1 END";

/// The waiting deliveries that lie together in the index on due times: either an endpoint's live
/// ones, or its resent and replayed ones, and of those either the parked ones or the others.
#[derive(Clone, Copy, Debug)]
pub struct DueQueue {
    organization: OrganizationSerial,
    endpoint: EndpointSerial,
    epoch: i64,
    is_resent_or_replayed: bool,
    is_parked: bool,
}

/// A waiting delivery that was scheduled at a time which is now in the future.
#[derive(Clone, Copy, Debug)]
pub struct ScheduledAhead {
    sequence: i64,
    due_at: Time,
    delay_ms: i64,
}

impl FromRow for ScheduledAhead {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            sequence: row.take()?,
            due_at: row.take()?,
            delay_ms: row.take()?,
        })
    }
}

impl Tx {
    /// Returns the queues that have a delivery which is due after `time`.
    pub async fn queues_due_after(
        &self,
        partitions: Partitions,
        time: Time,
    ) -> Result<Vec<DueQueue>> {
        let sql = format!(
            "SELECT organization, serial, epoch FROM endpoints WHERE {IN_PARTITIONS}
             AND (SELECT due_at FROM waiting
                  WHERE endpoint = serial AND epoch = endpoints.epoch AND aside = ?2 AND parked = ?4
                  ORDER BY due_at DESC LIMIT 1) > ?3"
        );

        let mut queues = Vec::new();
        for (is_resent_or_replayed, is_parked) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let params = params![partitions, is_resent_or_replayed, time, is_parked];
            let endpoints: Vec<(OrganizationSerial, EndpointSerial, i64)> =
                self.query_all(&sql, params).await?;
            for (organization, endpoint, epoch) in endpoints {
                queues.push(DueQueue {
                    organization,
                    endpoint,
                    epoch,
                    is_resent_or_replayed,
                    is_parked,
                });
            }
        }
        Ok(queues)
    }

    /// Returns up to `limit` deliveries of a queue whose wait began after `time`.
    pub async fn scheduled_after(
        &self,
        queue: DueQueue,
        time: Time,
        limit: usize,
    ) -> Result<Vec<ScheduledAhead>> {
        let sql = format!(
            "SELECT sequence, due_at, {RETRY_DELAY} FROM waiting
             WHERE endpoint = ?1 AND epoch = ?2 AND aside = ?3 AND parked = ?6
             AND due_at > ?4 AND due_at - {RETRY_DELAY} > ?4
             ORDER BY due_at DESC LIMIT ?5"
        );
        let params = params![
            queue.endpoint,
            queue.epoch,
            queue.is_resent_or_replayed,
            time,
            limit,
            queue.is_parked
        ];
        self.query_all(&sql, params).await
    }

    /// Makes each delivery due earlier by `jump`, and at the latest when its whole delay has passed
    /// from `now`. Only the holder of the partition may call this.
    pub async fn set_deliveries_back(
        &self,
        queue: DueQueue,
        deliveries: &[ScheduledAhead],
        jump: Duration,
        now: Time,
    ) -> Result<()> {
        self.lock_deliveries([queue.organization]).await?;
        let sql = "UPDATE waiting SET due_at = ?4, retry_delay = ?5
                   WHERE endpoint = ?1 AND sequence = ?2 AND due_at = ?3";

        let mut sets = Vec::new();
        for delivery in deliveries {
            let latest_due_at = Time(now.0 + delivery.delay_ms);
            let new_due_at = (delivery.due_at - jump).min(latest_due_at);
            sets.push(vec![
                Param::Integer(queue.endpoint.0),
                Param::Integer(delivery.sequence),
                Param::Integer(delivery.due_at.0),
                Param::Integer(new_due_at.0),
                Param::Integer(delivery.delay_ms),
            ]);
        }
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Moves back the endpoints' holds, their last successes, their runs of failures, their leases, and the
    /// windows of test sends and of tallies, wherever these began after `began_after`.
    pub async fn set_endpoint_waits_back(
        &self,
        jump: Duration,
        began_after: Time,
        now: Time,
    ) -> Result<()> {
        let jump_ms = i64::try_from(jump.as_millis()).unwrap_or(i64::MAX);

        // Each column comes with how far its time may be ahead of the moment when it was written.
        let columns = [
            ("health", "held_until", MAX_HOLD),
            ("health", "last_success_at", Duration::ZERO),
            ("test_sends", "sent_at", Duration::ZERO),
            ("tallies", "since", Duration::ZERO),
        ];
        for (table, column, max_ahead) in columns {
            let sql = format!(
                "UPDATE {table}
                 SET {column} = CASE WHEN {column} - ?1 < ?2 THEN {column} - ?1 ELSE ?2 END
                 WHERE {column} > ?3"
            );
            let latest = now + max_ahead;
            let threshold = began_after + max_ahead;
            self.execute(&sql, params![jump_ms, latest, threshold])
                .await?;
        }

        // A pace tells only of the last moments, so a rate may just as well begin afresh. A round
        // writes paces before leases, and this keeps to that order.
        self.execute("DELETE FROM paces", &[]).await?;
        let shift = "CASE WHEN renewed_at - ?1 < ?2 THEN ?1 ELSE renewed_at - ?2 END";
        let sql = format!(
            "UPDATE leases SET started_at = started_at - {shift}, ends_at = ends_at - {shift},
             renewed_at = renewed_at - {shift} WHERE renewed_at > ?3"
        );
        self.execute(&sql, params![jump_ms, now, began_after])
            .await?;

        let sql = format!("{RESTART_FAILING} WHERE failing_since > ?2");
        self.execute(&sql, params![now, began_after]).await?;
        Ok(())
    }

    /// Restarts at `now` each run of failures that began at or after `since`. The clock was behind
    /// during that time, so such a run looks longer than it is.
    pub async fn restart_failing_since(&self, since: Time, now: Time) -> Result<()> {
        let sql = format!("{RESTART_FAILING} WHERE failing_since >= ?2");
        self.execute(&sql, params![now, since]).await?;
        Ok(())
    }
}
