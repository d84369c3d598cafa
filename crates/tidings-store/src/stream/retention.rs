//! Removing the events that are past their retention: first their deliveries, then the events
//! themselves.
//!
//! Each stream expires from its own oldest event on, so no stream can hold up another. Each step
//! can be repeated, so the work of a round that is interrupted is simply found again by the next.
//! No event is removed before every reader has taken it, and its deliveries are neither unexpanded
//! nor unfiled.

use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions, Time};

use super::{
    events::{STORED_EVENT_BYTES, removal_rows},
    time_corrections::corrected_time_sql,
};
use crate::{
    Result, Tx,
    sql::{FromRow, IN_PARTITIONS, NOT_SYSTEM, ParamSets, Row, params},
};

/// Limits the endpoints whose deliveries one statement reads.
const ENDPOINTS_PER_STATEMENT: usize = 16;
/// How many events the first look at a stream reads. Each further look reads this many more than
/// have been found so far.
const FIRST_READ_EVENTS: usize = 32;

/// A batch of expired events, described for each step of their removal.
#[derive(Default)]
pub struct ExpiredBatch {
    /// The events' deliveries, to pass to [`Tx::expire_deliveries`].
    pub delivery_ranges: Vec<DeliveryRange>,
    /// The last expired sequence of each stream, to pass to [`Tx::trim_inboxes`].
    pub last_sequences: Vec<(OrganizationSerial, i64)>,
    /// The events, to pass to [`Tx::remove_events`] as the last step. They are sorted by position,
    /// so that each page of the table is written once.
    pub events: Vec<ExpiredEvent>,
}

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

pub struct ExpiredEvent {
    /// The primary key of the event's row.
    pub position: i64,
    sequence: i64,
    /// The work of removing it, counted in small rows.
    pub rows: usize,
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

/// Divides one endpoint's deliveries into ranges.
fn into_ranges(
    organization: OrganizationSerial,
    endpoint: EndpointSerial,
    deliveries: &[ExpiredDelivery],
    max_rows: usize,
) -> Vec<DeliveryRange> {
    let mut ranges: Vec<DeliveryRange> = Vec::new();
    for &ExpiredDelivery {
        sequence,
        attempt_count,
        is_waiting,
        will_be_exhausted,
    } in deliveries
    {
        let rows = attempt_count.max(1);
        match ranges.last_mut() {
            Some(range) if range.rows < max_rows => {
                range.last = sequence;
                range.rows += rows;
                range.had_waiting |= is_waiting;
            }
            _ => ranges.push(DeliveryRange {
                organization,
                endpoint,
                first: sequence,
                last: sequence,
                had_waiting: is_waiting,
                rows,
                exhausted_count: 0,
            }),
        }
        ranges[0].exhausted_count += usize::from(will_be_exhausted);
    }
    ranges
}

impl Tx {
    /// Returns the organizations whose oldest row of `table` was accepted at or before `horizon`.
    pub(crate) async fn organizations_with_rows_until(
        &self,
        table: &str,
        partitions: Partitions,
        horizon: Time,
    ) -> Result<Vec<OrganizationSerial>> {
        let sql = format!(
            "SELECT organization FROM streams WHERE {IN_PARTITIONS} AND ?2 >=
             (SELECT {} FROM {table} WHERE organization = streams.organization
              ORDER BY sequence LIMIT 1)",
            corrected_time_sql(table)
        );
        self.query_all(&sql, params![partitions, horizon]).await
    }

    /// Finds up to `max_events` events that were accepted at or before `horizon`, or returns `None`
    /// if there are none. No range of their deliveries has much more than `max_rows`.
    pub async fn expired_batch(
        &self,
        partitions: Partitions,
        horizon: Time,
        max_events: usize,
        max_rows: usize,
    ) -> Result<Option<ExpiredBatch>> {
        let organizations = self
            .organizations_with_rows_until("events", partitions, horizon)
            .await?;
        let reader_positions = self.slowest_positions(&organizations).await?;

        let streams = self.streams(&organizations).await?;
        if streams.is_empty() {
            return Ok(None);
        }
        let first_unfiled = self.first_unfiled_sequences().await?;

        let mut batch = ExpiredBatch::default();
        for (stream, read_through) in streams.into_iter().zip(reader_positions) {
            let Some(stream) = stream else {
                continue;
            };
            let organization = stream.organization;
            let filed_through = first_unfiled.get(&organization).map(|first| first - 1);
            let read_through = [stream.expanded_through, filed_through]
                .into_iter()
                .flatten()
                .fold(read_through, i64::min);
            let remaining = max_events - batch.events.len();
            if remaining == 0 {
                break;
            }

            let events = self
                .expired_events(organization, horizon, read_through, remaining)
                .await?;
            let (Some(first), Some(last)) = (events.first(), events.last()) else {
                continue;
            };
            let ranges = self
                .delivery_ranges(organization, first.sequence, last.sequence, max_rows)
                .await?;

            batch.last_sequences.push((organization, last.sequence));
            batch.delivery_ranges.extend(ranges);
            batch.events.extend(events);
        }

        if batch.events.is_empty() {
            return Ok(None);
        }
        batch.events.sort_unstable_by_key(|event| event.position);
        batch.last_sequences.sort_unstable();
        Ok(Some(batch))
    }

    /// Returns a stream's oldest events, as far as they have expired and every reader has taken
    /// them. It reads in growing steps, so as not to read far past the last of them.
    async fn expired_events(
        &self,
        organization: OrganizationSerial,
        horizon: Time,
        read_through: i64,
        max_events: usize,
    ) -> Result<Vec<ExpiredEvent>> {
        let sql = format!(
            "SELECT position, sequence, {}, {STORED_EVENT_BYTES} FROM events
             WHERE organization = ?1 AND sequence > ?2
             ORDER BY sequence LIMIT ?3",
            corrected_time_sql("events")
        );

        let mut expired: Vec<ExpiredEvent> = Vec::new();
        loop {
            let after = expired.last().map_or(0, |event| event.sequence);
            let limit = (expired.len() + FIRST_READ_EVENTS).min(max_events - expired.len());
            let rows: Vec<(i64, i64, Time, usize)> = self
                .query_all(&sql, params![organization, after, limit])
                .await?;
            let is_end_of_stream = rows.len() < limit;

            for (position, sequence, accepted_at, bytes) in rows {
                if accepted_at > horizon || sequence > read_through {
                    return Ok(expired);
                }
                expired.push(ExpiredEvent {
                    position,
                    sequence,
                    rows: removal_rows(bytes),
                });
            }
            if is_end_of_stream || expired.len() == max_events {
                return Ok(expired);
            }
        }
    }

    /// Divides each endpoint's deliveries, from sequence `first` to `last`, into ranges of about
    /// `max_rows`.
    async fn delivery_ranges(
        &self,
        organization: OrganizationSerial,
        first: i64,
        last: i64,
        max_rows: usize,
    ) -> Result<Vec<DeliveryRange>> {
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
        for endpoints in all_endpoints.chunks(ENDPOINTS_PER_STATEMENT) {
            let sets = endpoints
                .iter()
                .map(|endpoint| params![*endpoint, first, last].to_vec())
                .collect();
            let by_endpoint = self.query_all_each(&sql, sets).await?;

            for (deliveries, &endpoint) in by_endpoint.iter().zip(endpoints) {
                ranges.extend(into_ranges(organization, endpoint, deliveries, max_rows));
            }
        }
        Ok(ranges)
    }

    /// Expires the deliveries in each range. Those that are still waiting end as expired, and keep
    /// their record. The others are removed, with their attempts.
    pub async fn expire_deliveries(&self, ranges: &[DeliveryRange]) -> Result<()> {
        // A delivery that was waiting when its range was read may have succeeded since.
        for range in ranges.iter().filter(|range| range.had_waiting) {
            self.file_endpoint(range.endpoint).await?;
        }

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
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Removes the events at `positions`, if they were accepted at or before `horizon`.
    ///
    /// `untimed_schemes` names the schemes whose signatures never expire. An event from a source
    /// with one of those is remembered, so that its request cannot be accepted again.
    pub async fn remove_events(
        &self,
        positions: &[i64],
        horizon: Time,
        untimed_schemes: &[&str],
    ) -> Result<()> {
        for scheme in untimed_schemes {
            self.remember_expiring_messages(positions, horizon, scheme)
                .await?;
        }

        // The time is checked again because an emptied table numbers its rows from the start, so
        // the position alone could name a new event.
        let sql = format!(
            "DELETE FROM events WHERE position = ?1 AND {} <= ?2",
            corrected_time_sql("events")
        );
        let sets = positions
            .iter()
            .map(|position| params![*position, horizon].to_vec())
            .collect();
        self.execute_each(&sql, sets).await?;
        Ok(())
    }

    /// Removes up to `limit` records of expired deliveries that were created at or before
    /// `horizon`. Returns whether there were any.
    pub async fn sweep_expired_deliveries(
        &self,
        partitions: Partitions,
        horizon: Time,
        limit: usize,
    ) -> Result<bool> {
        let sql = format!(
            "SELECT endpoint, sequence FROM ended
             WHERE expired_event_id IS NOT NULL AND created_at <= ?2 AND {IN_PARTITIONS} LIMIT ?3"
        );
        let records: Vec<(EndpointSerial, i64)> = self
            .query_all(&sql, params![partitions, horizon, limit])
            .await?;
        let keys: ParamSets = records
            .iter()
            .map(|(endpoint, sequence)| params![*endpoint, *sequence].to_vec())
            .collect();

        let sql = "DELETE FROM attempts WHERE endpoint = ?1 AND sequence = ?2";
        self.execute_each(sql, keys.clone()).await?;

        let sql = "DELETE FROM ended WHERE endpoint = ?1 AND sequence = ?2";
        self.execute_each(sql, keys).await?;
        Ok(!records.is_empty())
    }
}
