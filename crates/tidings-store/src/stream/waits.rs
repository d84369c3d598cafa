//! Moving stored waits with a clock that was set back, so that they do not last that much longer.
//!
//! Each statement touches only rows that were written at a time which has yet to come. So each can
//! be repeated, and is safe when the size of the step is not known: a wait then starts again from
//! the beginning.

use std::time::Duration;

use tidings_engine::{EndpointSerial, Partitions, Time, health::LONGEST_HOLD};

use crate::{
    Result, Tx,
    sql::{IN_PARTITIONS, Param, params},
};

/// How long a row of `waiting` was meant to wait. Format 3 stored no `retry_delay`, but its last
/// attempt tells.
const DELAY: &str = "COALESCE(retry_delay, CASE WHEN attempt_count > uncounted THEN due_at -
    (SELECT started_at + duration_ms FROM attempts
     WHERE endpoint = waiting.endpoint AND sequence = waiting.sequence AND number = waiting.attempt_count) END, 0)";

/// Moves an endpoint's run of failures to begin at `?1`, and its deactivation with it.
const RESTART_FAILING: &str = "UPDATE health SET failing_since = ?1,
    disable_at = CASE WHEN gone THEN disable_at ELSE disable_at - failing_since + ?1 END";

/// One stretch of the index on due times.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    endpoint: EndpointSerial,
    epoch: i64,
    aside: bool,
}

/// A waiting delivery that was scheduled at a time which has yet to come.
#[derive(Clone, Copy, Debug)]
pub struct ScheduledAhead {
    sequence: i64,
    due_at: Time,
    delay_ms: i64,
}

impl Tx {
    /// Those that have a delivery which is due after `time`.
    pub async fn schedules_beyond(
        &self,
        partitions: Partitions,
        time: Time,
    ) -> Result<Vec<Schedule>> {
        let sql = format!(
            "SELECT serial, epoch FROM endpoints WHERE {IN_PARTITIONS} AND (SELECT due_at FROM waiting
             WHERE endpoint = serial AND epoch = endpoints.epoch AND aside = ?2 ORDER BY due_at DESC LIMIT 1) > ?3"
        );
        let mut schedules = Vec::new();
        for aside in [false, true] {
            let endpoints: Vec<(EndpointSerial, i64)> =
                self.all(&sql, params![partitions, aside, time]).await?;
            schedules.extend(endpoints.into_iter().map(|(endpoint, epoch)| Schedule {
                endpoint,
                epoch,
                aside,
            }));
        }
        Ok(schedules)
    }

    /// Up to `limit` deliveries that were scheduled after `time`.
    pub async fn scheduled_after(
        &self,
        schedule: Schedule,
        time: Time,
        limit: usize,
    ) -> Result<Vec<ScheduledAhead>> {
        let sql = format!(
            "SELECT sequence, due_at, {DELAY} FROM waiting
             WHERE endpoint = ?1 AND epoch = ?2 AND aside = ?3 AND due_at > ?4 AND due_at - {DELAY} > ?4
             ORDER BY due_at DESC LIMIT ?5"
        );
        let rows = self
            .all(
                &sql,
                params![
                    schedule.endpoint,
                    schedule.epoch,
                    schedule.aside,
                    time,
                    limit
                ],
            )
            .await?;
        Ok(rows
            .into_iter()
            .map(|(sequence, due_at, delay_ms)| ScheduledAhead {
                sequence,
                due_at,
                delay_ms,
            })
            .collect())
    }

    /// Makes them due `step` earlier, and at the latest after their whole delay. For the
    /// partition's holder alone.
    pub async fn set_deliveries_back(
        &self,
        schedule: Schedule,
        deliveries: &[ScheduledAhead],
        step: Duration,
        now: Time,
    ) -> Result<()> {
        let sql = "UPDATE waiting SET due_at = ?4, retry_delay = ?5
                   WHERE endpoint = ?1 AND sequence = ?2 AND due_at = ?3";
        let mut sets = Vec::new();
        for &ScheduledAhead {
            sequence,
            due_at,
            delay_ms,
        } in deliveries
        {
            let new_due_at = (due_at - step).min(Time(now.0 + delay_ms));
            sets.push(
                [
                    schedule.endpoint.0,
                    sequence,
                    due_at.0,
                    new_due_at.0,
                    delay_ms,
                ]
                .map(Param::Integer)
                .to_vec(),
            );
        }
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Moves holds, runs of failures and the windows of test sends and of tallies, where they began
    /// after `beyond`.
    pub async fn set_endpoint_waits_back(
        &self,
        step: Duration,
        beyond: Time,
        now: Time,
    ) -> Result<()> {
        let step_ms = i64::try_from(step.as_millis()).unwrap_or(i64::MAX);
        for (table, column, longest) in [
            ("health", "held_until", LONGEST_HOLD),
            ("health", "last_success_at", Duration::ZERO),
            ("test_sends", "sent_at", Duration::ZERO),
            ("tallies", "since", Duration::ZERO),
        ] {
            let sql = format!(
                "UPDATE {table} SET {column} = CASE WHEN {column} - ?1 < ?2 THEN {column} - ?1 ELSE ?2 END
                 WHERE {column} > ?3"
            );
            self.execute(&sql, params![step_ms, now + longest, beyond + longest])
                .await?;
        }
        self.execute(
            &format!("{RESTART_FAILING} WHERE failing_since > ?2"),
            params![now, beyond],
        )
        .await?;
        Ok(())
    }

    /// The clock was behind from `since` until `now`, so a run of failures that began meanwhile
    /// looks longer than it is.
    pub async fn restart_failing_since(&self, since: Time, now: Time) -> Result<()> {
        self.execute(
            &format!("{RESTART_FAILING} WHERE failing_since >= ?2"),
            params![now, since],
        )
        .await?;
        Ok(())
    }
}
