//! An endpoint's delivery history: its unexpanded, waiting and ended deliveries, read as one list.

mod statement;
mod unexpanded;

use std::ops::Range;

use tidings_engine::{
    DeliveryId, DeliveryStatus, EndpointSerial, ErrorCode, OrganizationSerial, Time,
    routing::EventType,
};

use self::statement::{history_params, history_sql};
use crate::{
    Attempt, Delivery, DeliveryVisibility, Endpoint, Event, Page, PageRequest, Result, Stored, Tx,
    sql::{FromRow, NOT_SYSTEM, Param, Row, params},
    stream::{unexpanded::BacklogScope, unfiled::UNFILED},
};

/// Limits the attempts that are listed for one delivery, since resends can make any number.
const MAX_LISTED_ATTEMPTS: u32 = 200;

#[derive(Clone, Debug)]
pub struct DeliveryFilter {
    pub status: Option<DeliveryStatus>,
    pub event_type: Option<EventType>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub visibility: DeliveryVisibility,
    /// Limits the deliveries that one page looks through. The page may then be short or empty
    /// although there are more to come.
    pub max_scanned: Option<u32>,
}

impl DeliveryFilter {
    /// A filter that passes all that is visible.
    pub fn new(visibility: DeliveryVisibility) -> Self {
        Self {
            status: None,
            event_type: None,
            since: None,
            until: None,
            visibility,
            max_scanned: None,
        }
    }
}

/// A delivery as the history shows it.
#[derive(Debug)]
pub struct DeliveryRecord {
    pub delivery: Delivery,
    pub status: DeliveryStatus,
    pub next_retry_at: Option<Time>,
    /// How many attempts are no part of the delivery's retry schedule, because of resends and
    /// replays. It is 0 once the delivery has ended.
    pub off_schedule_attempts: u32,
    pub event_id: String,
    /// The delivery's event. It is `None` once the event has expired, and always in the result of
    /// [`Tx::deliveries_of_event`].
    pub event: Option<Event>,
}

impl DeliveryRecord {
    /// Makes the record of a delivery, without its event. `due_at` is `None` if it has ended.
    fn new(
        mut delivery: Delivery,
        mut due_at: Option<Time>,
        cutoff_reason: Option<ErrorCode>,
    ) -> Self {
        // A delivery that was cut off is exhausted, although it has not been moved to `ended` yet.
        if cutoff_reason.is_some() {
            delivery.error_code = cutoff_reason;
            due_at = None;
        }
        if let Some(reason) = delivery.error_code.and_then(ErrorCode::give_up_message) {
            delivery.last_error = Some(reason.into());
        }

        let status = match (due_at, delivery.error_code) {
            (Some(_), None) => DeliveryStatus::Pending,
            (Some(_), Some(_)) => DeliveryStatus::Failed,
            (None, None) => DeliveryStatus::Success,
            (None, Some(_)) => DeliveryStatus::Exhausted,
        };
        let next_retry_at = match status {
            DeliveryStatus::Failed => due_at,
            _ => None,
        };

        Self {
            delivery,
            status,
            next_retry_at,
            off_schedule_attempts: 0,
            event_id: String::new(),
            event: None,
        }
    }
}

/// Reads a row of the statement that [`history_sql`] makes.
impl FromRow for DeliveryRecord {
    fn from_row(row: &mut Row) -> Result<Self> {
        let off_schedule_attempts = row.take()?;
        let delivery = row.take()?;
        let due_at = row.take()?;
        let cutoff_reason = row.take()?;
        let expired_event_id: Option<String> = row.take()?;
        let event: Option<Event> = if row.next_is_null() || expired_event_id.is_some() {
            None
        } else {
            Some(row.take()?)
        };

        let event_id = match &event {
            Some(event) => event.id.clone(),
            None => expired_event_id.unwrap_or_default(),
        };
        Ok(Self {
            off_schedule_attempts,
            event_id,
            event,
            ..Self::new(delivery, due_at, cutoff_reason)
        })
    }
}

impl Tx {
    /// Returns a page of an endpoint's deliveries, newest first. The key of a page is the sequence.
    pub async fn deliveries(
        &self,
        endpoint: &Stored<Endpoint>,
        filter: &DeliveryFilter,
        page: PageRequest,
    ) -> Result<Page<DeliveryRecord>> {
        // The filter's times become sequences, so that a long history is entered at the right place
        // and need not be scanned.
        let mut sequences = 0..page.before;
        if let Some(since) = filter.since {
            let start = self.sequence_at(endpoint.organization, since).await?;
            sequences.start = start.unwrap_or(0);
        }
        if let Some(until) = filter.until {
            let end = self.sequence_at(endpoint.organization, until).await?;
            sequences.end = sequences.end.min(end.unwrap_or(i64::MAX));
        }

        let scan_stop = self
            .history_scan_stop(endpoint.serial(), filter, &sequences)
            .await?;
        sequences.start = scan_stop.unwrap_or(sequences.start);

        let mut found = self.history_page(endpoint, filter, sequences, page).await?;
        found.next = found.next.or(scan_stop);
        Ok(found)
    }

    pub async fn delivery(
        &self,
        endpoint: &Stored<Endpoint>,
        id: DeliveryId,
        visibility: DeliveryVisibility,
    ) -> Result<Option<DeliveryRecord>> {
        let no_filter = DeliveryFilter::new(DeliveryVisibility::ALL);
        let sequences = id.sequence()..id.sequence() + 1;
        let mut page = self
            .history_page(endpoint, &no_filter, sequences, PageRequest::first(1))
            .await?;

        let record = page.items.pop();
        Ok(record.filter(|record| {
            record.delivery.id == id && visibility.allows(&record.delivery.event_type)
        }))
    }

    /// Returns one event's delivery to each of the endpoints that has one. Each endpoint is given
    /// as its serial and its current epoch, and both they and the result are sorted by that serial.
    pub async fn deliveries_of_event(
        &self,
        event: &Event,
        endpoints: &[(EndpointSerial, i64)],
        visibility: DeliveryVisibility,
    ) -> Result<Vec<DeliveryRecord>> {
        if !visibility.allows(&event.event_type) {
            return Ok(Vec::new());
        }

        let sequence = event.sequence;
        let next_sequence = sequence + 1;
        let since = Time(i64::MIN);
        let until = Time(i64::MAX);
        let event_type: Option<EventType> = None;
        let limit = 1_usize;
        let offset = 0_i64;
        let shared_params: &[Param<'_>] = params![
            sequence,
            next_sequence,
            since,
            until,
            event_type,
            limit,
            offset,
            visibility
        ];

        let mut sets = Vec::new();
        for (endpoint, epoch) in endpoints {
            sets.push([params![*endpoint, *epoch], shared_params].concat());
        }

        let sql = history_sql(None, &["ended"], "NULL");
        let with_rows = self.query_optional_each(&sql, sets).await?;

        let mut records: Vec<DeliveryRecord> = with_rows.into_iter().flatten().collect();
        if let (Some(&(first, _)), Some(&(last, _))) = (endpoints.first(), endpoints.last()) {
            let unexpanded = self
                .unexpanded_deliveries(event.organization, first..=last, sequence..next_sequence)
                .await?;
            records.extend(self.unexpanded_records(unexpanded).await?);

            for success in self
                .unfiled_successes_of_event(event.organization, sequence, first..=last)
                .await?
            {
                records.push(DeliveryRecord::new(success, None, None));
            }
        }

        // The range of serials also covers endpoints that have been deleted.
        records.retain(|record| {
            let found = endpoints
                .binary_search_by_key(&record.delivery.endpoint, |&(endpoint, _)| endpoint);
            found.is_ok()
        });
        records.sort_by_key(|record| record.delivery.endpoint);
        Ok(records)
    }

    /// Returns whether a delivery of a `system.` type is waiting for the endpoint. This may have to
    /// scan the whole backlog.
    pub async fn has_system_waiting(
        &self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
    ) -> Result<bool> {
        let scope = BacklogScope::Endpoints(organization, endpoint..=endpoint);
        let unexpanded = self.unexpanded_backlogs(scope).await?;
        if unexpanded.values().any(|backlog| backlog.system_count > 0) {
            return Ok(true);
        }

        let sql =
            format!("SELECT 1 FROM waiting WHERE endpoint = ?1 AND NOT ({NOT_SYSTEM}) LIMIT 1");
        let found: Option<i64> = self.query_optional(&sql, params![endpoint]).await?;
        Ok(found.is_some())
    }

    /// Returns a delivery's last `MAX_LISTED_ATTEMPTS` attempts, oldest first.
    pub async fn attempts(&self, delivery: &Delivery) -> Result<Vec<Attempt>> {
        // A first attempt that succeeded may be stored in the delivery's own row.
        let first_attempt = self.ended_and_unfiled(|table| {
            format!(
                "SELECT first_started_at, first_duration_ms, response_code, first_response, NULL,
                        first_generation, 1 AS number
                 FROM {table} WHERE endpoint = ?1 AND sequence = ?2 AND first_started_at IS NOT NULL"
            )
        });
        let sql = format!(
            "{first_attempt} UNION ALL
             SELECT started_at, duration_ms, response_code,
                    COALESCE(response_body, (SELECT response_body FROM attempts AS holder
                        WHERE holder.endpoint = ?1 AND holder.sequence = attempts.answer_in
                        AND holder.started_at = attempts.started_at LIMIT 1)),
                    error, generation, number
             FROM attempts WHERE endpoint = ?1 AND sequence = ?2 AND number > ?3
             ORDER BY number"
        );
        let skipped = delivery.attempt_count.saturating_sub(MAX_LISTED_ATTEMPTS);
        self.query_all(&sql, params![delivery.endpoint, delivery.sequence, skipped])
            .await
    }

    /// Returns the sequence at which a page stops looking, if it would otherwise have to look
    /// through more deliveries than the filter allows.
    async fn history_scan_stop(
        &self,
        endpoint: EndpointSerial,
        filter: &DeliveryFilter,
        sequences: &Range<i64>,
    ) -> Result<Option<i64>> {
        let Some(max_scanned) = filter.max_scanned else {
            return Ok(None);
        };

        // Each scan is a table, with the condition of the index by which the page reads it. Without
        // any filter, every row that is read goes on the page, so there is no scan to limit.
        let ended = self.ended_table(filter.status);
        let scans: &[_] = match filter.status {
            None if filter.event_type.is_none() && filter.visibility.system_events => &[],
            None => &[("waiting", "TRUE"), (ended, "TRUE")],
            Some(DeliveryStatus::Pending | DeliveryStatus::Failed) => &[("waiting", "TRUE")],
            Some(DeliveryStatus::Success) => &[(ended, "TRUE")],
            Some(DeliveryStatus::Exhausted) => {
                &[("waiting", "TRUE"), (ended, "error_code IS NOT NULL")]
            }
        };

        let mut stop = None;
        for (table, index_condition) in scans {
            let sql = format!(
                "SELECT sequence FROM {table}
                 WHERE endpoint = ?1 AND sequence >= ?2 AND sequence < ?3 AND {index_condition}
                 ORDER BY sequence DESC LIMIT 1 OFFSET ?4"
            );
            let params = params![endpoint, sequences.start, sequences.end, max_scanned];
            let stop_in_table = self.query_optional(&sql, params).await?;
            stop = stop.max(stop_in_table);
        }
        Ok(stop)
    }

    /// Returns a page of those deliveries that have a row.
    async fn page_of_rows(
        &self,
        endpoint: &Stored<Endpoint>,
        filter: &DeliveryFilter,
        sequences: Range<i64>,
        page: PageRequest,
    ) -> Result<Page<DeliveryRecord>> {
        let sql = history_sql(
            filter.status,
            &self.ended_tables(filter.status),
            &Event::select_list(),
        );
        let params = history_params(endpoint, filter, &sequences, page);

        let page_key = |record: &DeliveryRecord| record.delivery.sequence;
        self.query_page(&sql, &params, page, page_key).await
    }

    /// Returns the sequences of a page of those deliveries that have a row, and perhaps one more.
    async fn sequences_of_rows(
        &self,
        endpoint: &Stored<Endpoint>,
        filter: &DeliveryFilter,
        sequences: &Range<i64>,
        page: PageRequest,
    ) -> Result<Vec<i64>> {
        let sql = history_sql(filter.status, &self.ended_tables(filter.status), "NULL");
        let params = history_params(endpoint, filter, sequences, page);

        let records: Vec<DeliveryRecord> = self.query_all(&sql, &params).await?;
        Ok(records
            .iter()
            .map(|record| record.delivery.sequence)
            .collect())
    }

    /// Returns the tables that have the ended deliveries of this status.
    fn ended_tables(&self, status: Option<DeliveryStatus>) -> Vec<&'static str> {
        let mut tables = vec![self.ended_table(status)];
        if self.has_runs() && status.is_none_or(|status| status == DeliveryStatus::Success) {
            tables.push(UNFILED);
        }
        tables
    }

    /// Returns how a statement for deliveries of this status should name `ended`.
    fn ended_table(&self, status: Option<DeliveryStatus>) -> &'static str {
        if status == Some(DeliveryStatus::Exhausted) {
            self.table_of_exhausted()
        } else {
            "ended"
        }
    }

    /// Returns how a statement for exhausted deliveries should name `ended`. Unless it is told which
    /// index to use, SQLite looks for them along the primary key, through every success.
    pub(super) fn table_of_exhausted(&self) -> &'static str {
        if self.is_shared() {
            "ended"
        } else {
            "ended INDEXED BY ended_exhausted"
        }
    }
}
