//! Removing the deliveries whose retention has ended. Those that are still waiting are exhausted, and
//! keep a record for a second retention.

use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions};

use super::erased_deliveries::{DeliveryKey, key_sets};
use super::{Horizon, lifetimes::PLAN_RETENTION_MS};
use crate::{
    Result, Tx,
    sql::{FromRow, IN_PARTITIONS, NOT_SYSTEM, ParamSets, Row, params},
};

/// Limits the endpoints whose deliveries one statement reads.
const ENDPOINTS_PER_STATEMENT: usize = 16;

/// Sequences that are further apart than this are looked for separately, so that the deliveries
/// between them are not read.
const MAX_GAP: i64 = 1024;

/// One endpoint's deliveries in a range of sequences.
#[derive(Clone, Debug)]
pub struct DeliveryRange {
    pub organization: OrganizationSerial,
    pub endpoint: EndpointSerial,
    first: i64,
    last: i64,
    had_waiting: bool,
    /// How many rows the range's deliveries and their attempts have.
    pub rows: usize,
    /// How many deliveries the whole batch will exhaust for the endpoint, not counting those of
    /// `system.` types. The endpoint's first range has this number, and its other ranges have 0.
    pub exhausted_count: usize,
}

struct ExpiredDelivery {
    sequence: i64,
    attempt_count: usize,
    is_waiting: bool,
    /// Whether it counts among those that the expiry exhausts.
    will_be_exhausted: bool,
}

impl FromRow for ExpiredDelivery {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            sequence: row.take()?,
            attempt_count: row.take()?,
            is_waiting: row.take()?,
            will_be_exhausted: row.take()?,
        })
    }
}

/// Divides those of one endpoint's deliveries whose sequences are `expired` into ranges. No range has
/// any of the others in it.
fn into_ranges(
    organization: OrganizationSerial,
    endpoint: EndpointSerial,
    deliveries: &[ExpiredDelivery],
    expired: &[i64],
    max_rows: usize,
) -> Vec<DeliveryRange> {
    let mut ranges: Vec<DeliveryRange> = Vec::new();
    let mut can_extend = false;
    for delivery in deliveries {
        if expired.binary_search(&delivery.sequence).is_err() {
            can_extend = false;
            continue;
        }

        let rows = delivery.attempt_count.max(1);
        match ranges.last_mut() {
            Some(range) if can_extend && range.rows < max_rows => {
                range.last = delivery.sequence;
                range.rows += rows;
                range.had_waiting |= delivery.is_waiting;
            }
            _ => ranges.push(DeliveryRange {
                organization,
                endpoint,
                first: delivery.sequence,
                last: delivery.sequence,
                had_waiting: delivery.is_waiting,
                rows,
                exhausted_count: 0,
            }),
        }
        can_extend = true;
        ranges[0].exhausted_count += usize::from(delivery.will_be_exhausted);
    }
    ranges
}

impl Tx {
    /// Divides each endpoint's deliveries of the events at `sequences`, which must be sorted, into
    /// ranges of about `max_rows`.
    pub(super) async fn delivery_ranges(
        &self,
        organization: OrganizationSerial,
        sequences: &[i64],
        max_rows: usize,
    ) -> Result<Vec<DeliveryRange>> {
        if sequences.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT sequence, attempt_count, FALSE, FALSE FROM ended
             WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3
             UNION ALL
             SELECT sequence, attempt_count, TRUE, NOT extra AND {NOT_SYSTEM}
                              AND epoch = (SELECT epoch FROM endpoints WHERE serial = ?1)
             FROM waiting WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 ORDER BY sequence"
        );

        let all_endpoints = self.endpoint_serials(organization).await?;
        let mut ranges = Vec::new();
        for run in sequences.chunk_by(|earlier, later| later - earlier <= MAX_GAP) {
            let first = run[0];
            let last = run[run.len() - 1];
            for endpoints in all_endpoints.chunks(ENDPOINTS_PER_STATEMENT) {
                let sets = endpoints
                    .iter()
                    .map(|endpoint| params![*endpoint, first, last].to_vec())
                    .collect();
                let by_endpoint = self.query_all_each(&sql, sets).await?;
                for (deliveries, &endpoint) in by_endpoint.iter().zip(endpoints) {
                    ranges.extend(into_ranges(
                        organization,
                        endpoint,
                        deliveries,
                        run,
                        max_rows,
                    ));
                }
            }
        }
        Ok(ranges)
    }

    /// Expires the deliveries in each range. Those that are still waiting end as expired, and keep
    /// their record. The others are removed, with their attempts.
    pub async fn expire_deliveries(&self, ranges: &[DeliveryRange]) -> Result<()> {
        let with_waiting = || ranges.iter().filter(|range| range.had_waiting);
        self.lock_deliveries(with_waiting().map(|range| range.organization))
            .await?;
        // A delivery that was waiting when its range was read may have succeeded since.
        for range in with_waiting() {
            self.file_endpoint(range.endpoint).await?;
        }
        self.announce_pullable(with_waiting().map(|range| range.endpoint))
            .await?;

        let sets: ParamSets = ranges
            .iter()
            .map(|range| params![range.endpoint, range.first, range.last].to_vec())
            .collect();
        self.exhaust_waiting(sets.clone()).await?;

        let sql = "DELETE FROM ended WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3
                   AND expired_event_id IS NULL";
        self.execute_each(sql, sets.clone()).await?;

        let sql = "DELETE FROM attempts WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3
                   AND (SELECT 1 FROM ended
                        WHERE endpoint = ?1 AND sequence = attempts.sequence) IS NULL";
        self.execute_each(sql, sets.clone()).await?;

        // The attempts that are left are those of deliveries that have expired. An answer, which a worker gives
        // as its `error`, may repeat the event, and no erasure could find it once that is gone.
        let sql = "UPDATE attempts SET response_body = NULL,
                   error = CASE WHEN (SELECT endpoint_type FROM endpoints WHERE serial = ?1) = 'pull' AND error IS NOT NULL
                                THEN 'The attempt failed. The reason expired with the event' ELSE error END
                   WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3";
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Finds up to `limit` records of deliveries that had expired by `horizon` already. It may pass over many
    /// that their plan keeps for longer, so it must not run in a write.
    pub async fn outdated_expiry_records(
        &self,
        partitions: Partitions,
        horizon: Horizon,
        limit: usize,
    ) -> Result<Vec<DeliveryKey>> {
        let sql = format!(
            "SELECT endpoint, sequence FROM ended
             WHERE expired_event_id IS NOT NULL AND created_at <= ?2
             AND created_at + {PLAN_RETENTION_MS} <= ?4 AND {IN_PARTITIONS} LIMIT ?3"
        );
        self.query_all(
            &sql,
            params![partitions, horizon.server, limit, horizon.now],
        )
        .await
    }

    pub async fn remove_expiry_records(&self, records: &[DeliveryKey]) -> Result<()> {
        for table in ["attempts", "ended"] {
            let sql = format!("DELETE FROM {table} WHERE endpoint = ?1 AND sequence = ?2");
            self.execute_each(&sql, key_sets(records)).await?;
        }
        Ok(())
    }
}
