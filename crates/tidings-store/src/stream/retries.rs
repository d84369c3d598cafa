//! Retrying an endpoint's failed deliveries now, and not when their schedule says.
//!
//! Any node stores the request. The holder of the partition then goes through the endpoint's
//! backlog in slices, by sequence. Only the time at which a delivery is due changes, so it keeps
//! its track, its ticket and its place in its retry schedule.
//!
//! A replay that includes the waiting deliveries begins with such a request, in which it also takes
//! them over.

use std::ops::RangeInclusive;

use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions, Time};

use crate::{
    DeliveryVisibility, Endpoint, Record, Replay, Requeue, Result, Stored, Tx,
    sql::{IN_PARTITIONS, Param, params, record},
};

/// Stands for the serial of a replay in a request that no replay has made.
const NO_REPLAY: i64 = 0;

record! {
    pub struct RetryRequest in "retries" {
        pub endpoint: EndpointSerial,
        /// The serial of the replay that has made the request, or else 0.
        pub replay: i64,
        pub organization: OrganizationSerial,
        /// The first sequence that the request has yet to go through.
        pub next_sequence: i64,
        pub last_sequence: i64,
        /// What the caller who asked may see. Other deliveries are left alone.
        pub visibility as "with_system": DeliveryVisibility,
        /// The end of the endpoint's hold when the request was made. A longer hold is a newer one,
        /// and is not lifted.
        pub held_until: Option<Time>,
    }
}

/// The next part of the backlog that a request has to go through.
pub struct RetrySlice {
    pub request: RetryRequest,
    pub sequences: RangeInclusive<i64>,
    /// The replay that has made the request, if one has and it is still kept.
    pub replay: Option<Stored<Replay>>,
}

impl RetrySlice {
    pub fn is_last(&self) -> bool {
        *self.sequences.end() >= self.request.last_sequence
    }

    pub fn is_for_replay(&self) -> bool {
        self.request.replay != NO_REPLAY
    }
}

/// An endpoint's deliveries whose retry is not due yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScheduledRetries {
    pub count: usize,
    pub next_at: Option<Time>,
}

impl Tx {
    /// Asks the holder of the partition to retry the endpoint's failed deliveries, and to lift its
    /// hold. A request that it is still working through starts again.
    pub async fn request_retry(
        &self,
        endpoint: &Stored<Endpoint>,
        visibility: DeliveryVisibility,
    ) -> Result<()> {
        let request = RetryRequest {
            held_until: self.stored_hold(endpoint.serial()).await?,
            ..self.retry_request_from(endpoint, 0, visibility).await?
        };
        self.store_retry_request(&request).await
    }

    /// Does the same for the deliveries from a sequence on, and leaves the hold as it is.
    pub async fn request_retry_from(
        &self,
        endpoint: &Stored<Endpoint>,
        first_sequence: i64,
        visibility: DeliveryVisibility,
    ) -> Result<()> {
        let request = self
            .retry_request_from(endpoint, first_sequence, visibility)
            .await?;
        self.store_retry_request(&request).await
    }

    async fn retry_request_from(
        &self,
        endpoint: &Stored<Endpoint>,
        first_sequence: i64,
        visibility: DeliveryVisibility,
    ) -> Result<RetryRequest> {
        let stream = self.stream(endpoint.organization).await?;
        Ok(RetryRequest {
            endpoint: endpoint.serial(),
            replay: NO_REPLAY,
            organization: endpoint.organization,
            next_sequence: first_sequence,
            last_sequence: stream.map_or(0, |stream| stream.sequence),
            visibility,
            held_until: None,
        })
    }

    /// Asks the holder of the partition to have a replay take over the waiting deliveries in its
    /// range, and to retry them.
    pub async fn request_takeover(&self, replay: &Stored<Replay>) -> Result<()> {
        let request = RetryRequest {
            endpoint: replay.endpoint,
            replay: replay.serial,
            organization: replay.organization,
            next_sequence: replay.first_sequence,
            last_sequence: replay.last_sequence,
            visibility: replay.visibility,
            held_until: self.stored_hold(replay.endpoint).await?,
        };
        self.store_retry_request(&request).await
    }

    async fn store_retry_request(&self, request: &RetryRequest) -> Result<()> {
        let sql = RetryRequest::insert_into("retries", &[])
            + " ON CONFLICT (endpoint, replay) DO UPDATE
               SET next_sequence = CASE WHEN retries.next_sequence < excluded.next_sequence
                                        THEN retries.next_sequence ELSE excluded.next_sequence END,
                   last_sequence = excluded.last_sequence,
                   with_system = retries.with_system OR excluded.with_system,
                   held_until = COALESCE(excluded.held_until, retries.held_until)";
        self.execute(&sql, &request.values()).await?;
        Ok(())
    }

    /// Whether a replay has yet to take over some of the waiting deliveries.
    pub async fn is_taking_over(&self, replay: &Stored<Replay>) -> Result<bool> {
        let sql = "SELECT replay FROM retries WHERE endpoint = ?1 AND replay = ?2";
        let found: Option<i64> = self
            .query_optional(sql, params![replay.endpoint, replay.serial])
            .await?;
        Ok(found.is_some())
    }

    pub async fn endpoints_with_retries(
        &self,
        partitions: Partitions,
    ) -> Result<Vec<(OrganizationSerial, EndpointSerial)>> {
        let sql =
            format!("SELECT DISTINCT organization, endpoint FROM retries WHERE {IN_PARTITIONS}");
        self.query_all(&sql, params![partitions]).await
    }

    /// Returns the next slice of the endpoint's first request. It covers at most `max_deliveries`.
    pub async fn next_retry_slice(
        &self,
        endpoint: EndpointSerial,
        max_deliveries: usize,
    ) -> Result<Option<RetrySlice>> {
        let sql = format!(
            "SELECT {} FROM retries WHERE endpoint = ?1 ORDER BY replay LIMIT 1",
            RetryRequest::select_list()
        );
        let request: Option<RetryRequest> = self.query_optional(&sql, params![endpoint]).await?;
        let Some(request) = request else {
            return Ok(None);
        };

        let first = request.next_sequence;
        let last = request.last_sequence;
        let sql = "SELECT sequence FROM waiting WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3
                   ORDER BY sequence LIMIT 1 OFFSET ?4";
        let params = params![endpoint, first, last, max_deliveries];
        let first_of_next_slice: Option<i64> = self.query_optional(sql, params).await?;
        let end = first_of_next_slice.map_or(last, |sequence| sequence - 1);

        let replay = self.find("serial = ?1", params![request.replay]).await?;
        Ok(Some(RetrySlice {
            request,
            sequences: first..=end,
            replay,
        }))
    }

    /// Moves a request past `slice`, or removes it after its last. A request that has started again
    /// since the slice was read is left as it is.
    pub async fn finish_retry_slice(&self, slice: &RetrySlice) -> Result<()> {
        const IS_UNCHANGED: &str =
            "endpoint = ?1 AND replay = ?2 AND next_sequence = ?3 AND last_sequence = ?4";

        let request = &slice.request;
        let key: &[Param<'_>] = params![
            request.endpoint,
            request.replay,
            request.next_sequence,
            request.last_sequence
        ];
        if slice.is_last() {
            let sql = format!("DELETE FROM retries WHERE {IS_UNCHANGED}");
            self.execute(&sql, key).await?;
        } else {
            let sql = format!("UPDATE retries SET next_sequence = ?5 WHERE {IS_UNCHANGED}");
            let next_sequence = Param::Integer(slice.sequences.end() + 1);
            self.execute(&sql, &[key, &[next_sequence]].concat())
                .await?;
        }
        Ok(())
    }

    /// Makes the failed deliveries among `sequences` due now.
    pub async fn make_retries_due(
        &self,
        requeue: &Requeue,
        sequences: &RangeInclusive<i64>,
        visibility: DeliveryVisibility,
    ) -> Result<()> {
        // `+ 0` keeps the planner off the index on due times.
        let sql = format!(
            "UPDATE waiting SET due_at = ?5, retry_delay = 0
                   WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 AND epoch + 0 = ?4
                   AND due_at > ?5 AND error_code IS NOT NULL AND {}",
            DeliveryVisibility::condition("?6")
        );
        let params = params![
            requeue.endpoint,
            *sequences.start(),
            *sequences.end(),
            requeue.epoch,
            requeue.now,
            visibility
        ];
        self.execute(&sql, params).await?;
        Ok(())
    }

    /// Counts all of the endpoint's failed deliveries, which takes a scan of its backlog.
    pub async fn failed_count(
        &self,
        endpoint: &Stored<Endpoint>,
        visibility: DeliveryVisibility,
    ) -> Result<usize> {
        let sql = format!(
            "SELECT COUNT(*) FROM waiting
             WHERE endpoint = ?1 AND epoch + 0 = ?2 AND error_code IS NOT NULL AND NOT extra AND {}",
            DeliveryVisibility::condition("?3")
        );
        let params = params![endpoint.serial, endpoint.epoch, visibility];
        let count = self.query_optional(&sql, params).await?;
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
                         WHERE endpoint = ?1 AND epoch = ?2 AND aside IN (FALSE, TRUE) AND parked = FALSE
                         AND due_at > ?3 AND error_code IS NOT NULL
                         ORDER BY aside, parked, due_at LIMIT ?4) AS scheduled";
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
