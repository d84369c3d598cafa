//! Retrying an endpoint's failed deliveries now, and not when their schedule says.
//!
//! Any node stores the request. The holder of the partition then goes through the endpoint's
//! backlog in slices, by sequence. Only the time at which a delivery is due changes, so it keeps
//! its track, its ticket and its place in its retry schedule.

use std::ops::RangeInclusive;

use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions, Time};

use crate::{
    Endpoint, Requeue, Result, Stored, Tx,
    sql::{IN_PARTITIONS, params},
};

/// The next part of the backlog that a request to retry has to go through.
pub struct RetrySlice {
    pub sequences: RangeInclusive<i64>,
    pub is_last: bool,
}

/// An endpoint's deliveries whose retry is not due yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScheduledRetries {
    pub count: usize,
    pub next_at: Option<Time>,
}

impl Tx {
    /// Asks the holder of the partition to retry the endpoint's failed deliveries. A request that
    /// it is still working through starts again.
    pub async fn request_retry(&self, endpoint: &Stored<Endpoint>) -> Result<()> {
        let sql = "INSERT INTO retries (endpoint, organization, next_sequence, last_sequence)
                   SELECT CAST(?1 AS BIGINT), organization, 0, sequence
                   FROM streams WHERE organization = ?2
                   ON CONFLICT (endpoint) DO UPDATE
                   SET next_sequence = 0, last_sequence = excluded.last_sequence";
        self.execute(sql, params![endpoint.serial, endpoint.organization])
            .await?;
        Ok(())
    }

    pub async fn endpoints_with_retries(
        &self,
        partitions: Partitions,
    ) -> Result<Vec<(OrganizationSerial, EndpointSerial)>> {
        let sql = format!("SELECT organization, endpoint FROM retries WHERE {IN_PARTITIONS}");
        self.query_all(&sql, params![partitions]).await
    }

    /// Returns the next slice of the endpoint's request, which covers at most `max_deliveries`.
    pub async fn next_retry_slice(
        &self,
        endpoint: EndpointSerial,
        max_deliveries: usize,
    ) -> Result<Option<RetrySlice>> {
        let sql = "SELECT next_sequence, last_sequence FROM retries WHERE endpoint = ?1";
        let remaining: Option<(i64, i64)> = self.query_optional(sql, params![endpoint]).await?;
        let Some((first, last)) = remaining else {
            return Ok(None);
        };

        let sql = "SELECT sequence FROM waiting WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3
                   ORDER BY sequence LIMIT 1 OFFSET ?4";
        let params = params![endpoint, first, last, max_deliveries];
        let first_of_next_slice: Option<i64> = self.query_optional(sql, params).await?;
        let end = first_of_next_slice.map_or(last, |sequence| sequence - 1);
        Ok(Some(RetrySlice {
            sequences: first..=end,
            is_last: first_of_next_slice.is_none(),
        }))
    }

    /// Moves a request past `slice`, or removes it after its last. A request that has started again
    /// since the slice was read is left as it is.
    pub async fn finish_retry_slice(
        &self,
        endpoint: EndpointSerial,
        slice: &RetrySlice,
    ) -> Result<()> {
        let sql = if slice.is_last {
            "DELETE FROM retries WHERE endpoint = ?1 AND next_sequence = ?2 AND last_sequence = ?3"
        } else {
            "UPDATE retries SET next_sequence = CAST(?3 AS BIGINT) + 1
             WHERE endpoint = ?1 AND next_sequence = ?2"
        };
        let params = params![endpoint, *slice.sequences.start(), *slice.sequences.end()];
        self.execute(sql, params).await?;
        Ok(())
    }

    /// Makes the failed deliveries among `sequences` due now.
    pub async fn make_retries_due(
        &self,
        requeue: &Requeue,
        sequences: &RangeInclusive<i64>,
    ) -> Result<()> {
        // `+ 0` keeps the planner off the index on due times.
        let sql = "UPDATE waiting SET due_at = ?5, retry_delay = 0
                   WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 AND epoch + 0 = ?4
                   AND due_at > ?5 AND error_code IS NOT NULL";
        let params = params![
            requeue.endpoint,
            *sequences.start(),
            *sequences.end(),
            requeue.epoch,
            requeue.now
        ];
        self.execute(sql, params).await?;
        Ok(())
    }

    /// Counts all of the endpoint's failed deliveries, which takes a scan of its backlog.
    pub async fn failed_count(&self, endpoint: &Stored<Endpoint>) -> Result<usize> {
        let sql = "SELECT COUNT(*) FROM waiting
                   WHERE endpoint = ?1 AND epoch + 0 = ?2 AND error_code IS NOT NULL AND NOT extra";
        let count = self
            .query_optional(sql, params![endpoint.serial, endpoint.epoch])
            .await?;
        Ok(count.unwrap_or(0))
    }

    /// Returns each endpoint's retries that are due after `now`, counted up to `max_count`.
    pub async fn scheduled_retries(
        &self,
        endpoints: &[Stored<Endpoint>],
        now: Time,
        max_count: u32,
    ) -> Result<Vec<ScheduledRetries>> {
        // `aside` is named so that the index on due times is used beyond that column.
        let sql = "SELECT COUNT(*), MIN(due_at)
                   FROM (SELECT due_at FROM waiting
                         WHERE endpoint = ?1 AND epoch = ?2 AND aside IN (FALSE, TRUE)
                         AND due_at > ?3 AND error_code IS NOT NULL
                         ORDER BY aside, due_at LIMIT ?4) AS scheduled";
        let sets = endpoints
            .iter()
            .map(|endpoint| params![endpoint.serial, endpoint.epoch, now, max_count].to_vec())
            .collect();
        let rows: Vec<Option<(usize, Option<Time>)>> = self.query_optional_each(sql, sets).await?;

        let mut retries = Vec::new();
        for row in rows {
            let (count, next_at) = row.unwrap_or_default();
            retries.push(ScheduledRetries { count, next_at });
        }
        Ok(retries)
    }
}
