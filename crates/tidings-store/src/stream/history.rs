//! An endpoint's waiting and ended deliveries, read as one list.

use std::ops::Range;

use tidings_engine::{
    DeliveryId, DeliveryStatus, EndpointSerial, ErrorCode, Time, routing::EventType,
};

use crate::{
    Attempt, Delivery, Endpoint, Event, Page, PageRequest, Record, Result, Stored, Tx,
    sql::{FromRow, NOT_SYSTEM, Param, Row, params},
};

/// Resends can make any number.
const MAX_ATTEMPTS: u32 = 200;

#[derive(Clone, Debug, Default)]
pub struct DeliveryFilter {
    pub status: Option<DeliveryStatus>,
    pub event_type: Option<EventType>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub hides_system: bool,
    /// A page looks through no more than this many, and so may be short or empty with more to come.
    pub max_passed: Option<u32>,
}

#[derive(Debug)]
pub struct DeliveryRecord {
    pub delivery: Delivery,
    pub status: DeliveryStatus,
    pub next_retry_at: Option<Time>,
    /// While it is waiting: the attempts that are no part of its schedule.
    pub uncounted: u32,
    pub event_id: String,
    /// `None` once it has expired, and in [`Tx::deliveries_of`].
    pub event: Option<Event>,
}

impl FromRow for DeliveryRecord {
    fn from_row(row: &mut Row) -> Result<Self> {
        let uncounted = row.take()?;
        let (mut delivery, due, cutoff, expired_event_id): (
            Delivery,
            Option<Time>,
            Option<ErrorCode>,
            Option<String>,
        ) = row.take()?;
        let event: Option<Event> = if row.at_null() || expired_event_id.is_some() {
            None
        } else {
            Some(row.take()?)
        };

        delivery.error_code = cutoff.or(delivery.error_code);
        if let Some(reason) = delivery.error_code.and_then(ErrorCode::giving_up) {
            delivery.last_error = Some(reason.into());
        }
        let due = due.filter(|_| cutoff.is_none());
        let status = match (due, delivery.error_code) {
            (Some(_), None) => DeliveryStatus::Pending,
            (Some(_), Some(_)) => DeliveryStatus::Failed,
            (None, None) => DeliveryStatus::Success,
            (None, Some(_)) => DeliveryStatus::Exhausted,
        };
        let event_id = event
            .as_ref()
            .map(|event| event.id.clone())
            .or(expired_event_id)
            .unwrap_or_default();
        let next_retry_at = due.filter(|_| status == DeliveryStatus::Failed);
        Ok(Self {
            delivery,
            status,
            next_retry_at,
            uncounted,
            event_id,
            event,
        })
    }
}

/// The page is chosen from the deliveries alone, and only then joined with its events. `+ 0` keeps
/// the planner off the index by due time, which would have to sort the whole backlog. PostgreSQL
/// merges the two parts only if each is ordered by itself.
fn list_sql(status: Option<DeliveryStatus>, ended_table: &str, event: &str) -> String {
    let (waiting, ended) = match status {
        None => ("epoch + 0 <= ?2", "TRUE"),
        Some(DeliveryStatus::Pending) => ("epoch + 0 = ?2 AND error_code IS NULL", "FALSE"),
        Some(DeliveryStatus::Failed) => ("epoch + 0 = ?2 AND error_code IS NOT NULL", "FALSE"),
        Some(DeliveryStatus::Success) => ("FALSE AND epoch + 0 = ?2", "error_code IS NULL"),
        Some(DeliveryStatus::Exhausted) => ("epoch + 0 < ?2", "error_code IS NOT NULL"),
    };
    let columns = Delivery::COLUMNS.join(", ");
    let filter = format!(
        "endpoint = ?1 AND sequence >= ?3 AND sequence < ?4 AND created_at >= ?5 AND created_at < ?6
         AND event_type = COALESCE(?7, event_type) AND (NOT ?10 OR {NOT_SYSTEM})"
    );
    format!(
        "SELECT uncounted, {}, due_at, cutoffs.error_code, expired_event_id, {event} FROM (
             SELECT * FROM (SELECT {columns}, uncounted, due_at, epoch, CAST(NULL AS TEXT) AS expired_event_id
                            FROM waiting WHERE {filter} AND {waiting} AND NOT extra ORDER BY sequence DESC) AS unended
             UNION ALL
             SELECT * FROM (SELECT {columns}, CAST(0 AS BIGINT), CAST(NULL AS BIGINT), CAST(NULL AS BIGINT), expired_event_id
                            FROM {ended_table} WHERE {filter} AND {ended} ORDER BY sequence DESC) AS history
             ORDER BY sequence DESC LIMIT ?8 OFFSET ?9
         ) AS page
         LEFT JOIN cutoffs ON cutoffs.endpoint = page.endpoint AND cutoffs.epoch = page.epoch
         LEFT JOIN events ON events.organization = page.organization AND events.sequence = page.sequence
         ORDER BY page.sequence DESC",
        Delivery::COLUMNS.iter().map(|column| format!("page.{column}")).collect::<Vec<_>>().join(", "), )
}

impl Tx {
    /// Left to itself, SQLite looks for the exhausted along the primary key, through every success.
    fn ended_table(&self, status: Option<DeliveryStatus>) -> &'static str {
        let is_indexed = status == Some(DeliveryStatus::Exhausted) && !self.is_shared();
        if is_indexed {
            "ended INDEXED BY ended_exhausted"
        } else {
            "ended"
        }
    }

    /// Newest first. The key of a page is the sequence.
    pub async fn deliveries(
        &self,
        endpoint: &Stored<Endpoint>,
        filter: &DeliveryFilter,
        page: PageRequest,
    ) -> Result<Page<DeliveryRecord>> {
        // Times become sequences, so that a long history is entered at the right place and not
        // searched.
        let mut sequences = 0..page.before;
        if let Some(since) = filter.since {
            sequences.start = self
                .sequence_at(endpoint.organization, since)
                .await?
                .unwrap_or(0);
        }
        if let Some(until) = filter.until {
            sequences.end = sequences.end.min(
                self.sequence_at(endpoint.organization, until)
                    .await?
                    .unwrap_or(i64::MAX),
            );
        }
        let floor = self.floor(endpoint.serial(), filter, &sequences).await?;
        let found = self
            .list(
                endpoint,
                filter,
                floor.unwrap_or(sequences.start)..sequences.end,
                page,
            )
            .await?;
        Ok(Page {
            next: found.next.or(floor),
            ..found
        })
    }

    /// The sequence at which a page stops looking, if there are more than `max_passed` to look
    /// through.
    async fn floor(
        &self,
        endpoint: EndpointSerial,
        filter: &DeliveryFilter,
        among: &Range<i64>,
    ) -> Result<Option<i64>> {
        let Some(max) = filter.max_passed else {
            return Ok(None);
        };
        let ended = self.ended_table(filter.status);
        let tables: &[_] = match filter.status {
            None if filter.event_type.is_none() && !filter.hides_system => &[],
            None => &[("waiting", "TRUE"), (ended, "TRUE")],
            Some(DeliveryStatus::Pending | DeliveryStatus::Failed) => &[("waiting", "TRUE")],
            Some(DeliveryStatus::Success) => &[(ended, "TRUE")],
            Some(DeliveryStatus::Exhausted) => {
                &[("waiting", "TRUE"), (ended, "error_code IS NOT NULL")]
            }
        };
        let mut floor = None;
        for (table, indexed) in tables {
            let sql = format!(
                "SELECT sequence FROM {table} WHERE endpoint = ?1 AND sequence >= ?2 AND sequence < ?3 AND {indexed}
                 ORDER BY sequence DESC LIMIT 1 OFFSET ?4"
            );
            floor = floor.max(
                self.one(&sql, params![endpoint, among.start, among.end, max])
                    .await?,
            );
        }
        Ok(floor)
    }

    pub async fn delivery(
        &self,
        endpoint: &Stored<Endpoint>,
        id: DeliveryId,
    ) -> Result<Option<DeliveryRecord>> {
        let (all, sequence) = (DeliveryFilter::default(), id.sequence());
        let mut page = self
            .list(
                endpoint,
                &all,
                sequence..sequence + 1,
                PageRequest::first(1),
            )
            .await?;
        Ok(page.items.pop().filter(|record| record.delivery.id == id))
    }

    /// One event's, to each of these endpoints (a serial and its epoch) that has one.
    pub async fn deliveries_of(
        &self,
        sequence: i64,
        endpoints: &[(EndpointSerial, i64)],
    ) -> Result<Vec<DeliveryRecord>> {
        let numbers = [sequence, sequence + 1, i64::MIN, i64::MAX].map(Param::Integer);
        let rest = [
            &numbers[..],
            &[
                Param::Null,
                Param::Integer(1),
                Param::Integer(0),
                Param::Bool(false),
            ],
        ]
        .concat();
        let sets = endpoints
            .iter()
            .map(|endpoint| [&params![endpoint.0, endpoint.1][..], &rest].concat())
            .collect();
        Ok(self
            .one_each(&list_sql(None, "ended", "NULL"), sets)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// It may have to look through the whole backlog.
    pub async fn has_system_waiting(&self, endpoint: EndpointSerial) -> Result<bool> {
        let sql =
            format!("SELECT 1 FROM waiting WHERE endpoint = ?1 AND NOT ({NOT_SYSTEM}) LIMIT 1");
        Ok(self.one::<i64>(&sql, params![endpoint]).await?.is_some())
    }

    /// The last [`MAX_ATTEMPTS`], oldest first.
    pub async fn attempts(&self, delivery: &Delivery) -> Result<Vec<Attempt>> {
        let sql = "SELECT first_started_at, first_duration_ms, response_code, first_response, NULL, 1 AS number
                   FROM ended WHERE endpoint = ?1 AND sequence = ?2 AND first_started_at IS NOT NULL
                   UNION ALL
                   SELECT started_at, duration_ms, response_code, response_body, error, number
                   FROM attempts WHERE endpoint = ?1 AND sequence = ?2 AND number > ?3 ORDER BY number";
        self.all(
            sql,
            params![
                delivery.endpoint,
                delivery.sequence,
                delivery.attempt_count.saturating_sub(MAX_ATTEMPTS)
            ],
        )
        .await
    }

    async fn list(
        &self,
        endpoint: &Stored<Endpoint>,
        filter: &DeliveryFilter,
        sequences: Range<i64>,
        page: PageRequest,
    ) -> Result<Page<DeliveryRecord>> {
        let (since, until) = (
            filter.since.unwrap_or(Time(i64::MIN)),
            filter.until.unwrap_or(Time(i64::MAX)),
        );
        let (from, to, limit) = (sequences.start, sequences.end, page.limit + 1);
        let params = params![
            endpoint.serial,
            endpoint.epoch,
            from,
            to,
            since,
            until,
            filter.event_type,
            limit,
            page.offset,
            filter.hides_system
        ];
        let sql = list_sql(
            filter.status,
            self.ended_table(filter.status),
            &Event::select_list(),
        );
        self.page(&sql, params, page, |record: &DeliveryRecord| {
            record.delivery.sequence
        })
        .await
    }
}
