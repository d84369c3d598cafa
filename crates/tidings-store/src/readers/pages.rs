//! Pages of a stream's events.
//!
//! No index on `events` serves a filter, since each index would add to the cost of every commit.
//! The search index serves the filters as far as it has come, and the events after that are
//! scanned. So a page can have any event that has been accepted.

use std::ops::RangeInclusive;

use tidings_engine::OrganizationSerial;

use super::{EventFilter, Facets, Order, collector::PageCollector};
use crate::{
    Event, EventContext, Json, Page, PageRequest, Result, Tx,
    sql::{Param, ParamSets, Row, params},
    stream::EVENT_BYTES,
};

/// Limits the rows that one statement of a scan reads.
const MAX_SCAN_ROWS: usize = 2000;
/// Each statement of a scan reads this many times as many rows as the one before.
const SCAN_GROWTH: usize = 4;

/// The range of a stream's sequences that is still stored.
#[derive(Clone, Copy, Debug)]
pub struct StreamExtent {
    /// The sequence of the oldest stored event or, if there is none, the next that will be given
    /// out.
    pub oldest: i64,
    /// The last sequence that was given out.
    pub head: i64,
}

/// Reads the facets from a row of a scan. The row has the event's context only if the filter needs
/// the actor.
fn read_facets(row: &mut Row) -> Result<Facets> {
    let accepted_at = row.take()?;
    let event_type = row.take()?;
    let resource_id = row.take()?;
    let subject = row.take()?;
    let context: Option<Json<EventContext>> = row.take()?;
    let actor_id = context.and_then(|Json(context)| context.actor?.id);

    Ok(Facets {
        accepted_at,
        event_type,
        resource_id,
        subject,
        actor_id,
    })
}

impl Tx {
    /// Returns what is stored of a stream, or `None` if the organization is deleted.
    pub async fn stream_extent(
        &self,
        organization: OrganizationSerial,
    ) -> Result<Option<StreamExtent>> {
        let sql = "SELECT (SELECT sequence FROM events WHERE organization = ?1
                           ORDER BY sequence LIMIT 1), sequence
                   FROM streams WHERE organization = ?1";
        let found: Option<(Option<i64>, i64)> =
            self.query_optional(sql, params![organization]).await?;
        let Some((oldest, head)) = found else {
            return Ok(None);
        };

        let oldest = oldest.unwrap_or(head + 1);
        Ok(Some(StreamExtent { oldest, head }))
    }

    /// Returns a page of the events among `sequences` that pass the filter. `sequences` must lie
    /// within the stream's extent. The page ends early at about `max_bytes`.
    pub async fn events(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        sequences: RangeInclusive<i64>,
        order: Order,
        page: PageRequest,
        max_bytes: usize,
    ) -> Result<Page<Event>> {
        let mut collector = PageCollector::new(page.offset, page.limit);
        self.collect_matches(organization, filter, sequences, order, &mut collector)
            .await?;

        let items = self
            .events_at(organization, collector.page(), max_bytes)
            .await?;
        let next = collector.next_key(items.len());
        Ok(Page { items, next })
    }

    /// Offers the collector the events among `sequences` that pass the filter, until it is full.
    async fn collect_matches(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        sequences: RangeInclusive<i64>,
        order: Order,
        collector: &mut PageCollector,
    ) -> Result<()> {
        let sequences = self
            .narrow_by_time("events", organization, filter, sequences)
            .await?;
        let (first, last) = sequences.into_inner();

        let indexed_through = if filter.uses_search_index() && first <= last {
            self.search_position(organization).await?
        } else {
            0
        };
        let indexed = first..=last.min(indexed_through);
        let unindexed = first.max(indexed_through + 1)..=last;

        match order {
            Order::OldestFirst => {
                self.search_indexed(organization, filter, indexed, order, collector)
                    .await?;
                self.scan_events(organization, filter, unindexed, order, collector)
                    .await
            }
            Order::NewestFirst => {
                self.scan_events(organization, filter, unindexed, order, collector)
                    .await?;
                self.search_indexed(organization, filter, indexed, order, collector)
                    .await
            }
        }
    }

    /// Offers the collector the matches among `sequences` by reading the events' own rows, without
    /// the search index.
    async fn scan_events(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        mut sequences: RangeInclusive<i64>,
        order: Order,
        collector: &mut PageCollector,
    ) -> Result<()> {
        // With an id, `+ 0` keeps the planner on the index by id.
        let (condition, sequence) = match filter.id {
            Some(_) => ("id = ?5 AND organization + 0 = ?1", "sequence + 0"),
            None => ("CAST(?5 AS TEXT) IS NULL AND organization = ?1", "sequence"),
        };
        let sql = format!(
            "SELECT sequence, accepted_at, event_type, resource_id, subject,
                    CASE WHEN ?6 THEN context END
             FROM events WHERE {condition} AND {sequence} BETWEEN ?2 AND ?3
             ORDER BY {sequence} {} LIMIT ?4",
            order.sql()
        );
        let needs_actor = filter.actor_id.is_some();

        let mut limit = collector.needed().min(MAX_SCAN_ROWS);
        while !collector.is_full() && !sequences.is_empty() {
            let first = *sequences.start();
            let last = *sequences.end();
            let params = params![organization, first, last, limit, filter.id, needs_actor];

            let mut scanned = 0;
            self.scan(&sql, params, |mut row| {
                let sequence = row.take()?;
                let facets = read_facets(&mut row)?;
                scanned += 1;
                sequences = order.remaining(&sequences, sequence);

                if filter.matches_apart_from_time(&facets) {
                    collector.offer(sequence);
                }
                Ok(!collector.is_full())
            })
            .await?;

            if scanned < limit {
                break;
            }
            limit = MAX_SCAN_ROWS.min(SCAN_GROWTH * limit);
        }
        Ok(())
    }

    /// Reads the event at the first of `sequences`, and as many of the following ones as fit in
    /// `max_bytes`.
    pub(super) async fn events_at(
        &self,
        organization: OrganizationSerial,
        sequences: &[i64],
        max_bytes: usize,
    ) -> Result<Vec<Event>> {
        let select = |columns: &str| {
            format!("SELECT {columns} FROM events WHERE organization = ?1 AND sequence = ?2")
        };
        let mut keys: ParamSets = sequences
            .iter()
            .map(|&sequence| vec![Param::Integer(organization.0), Param::Integer(sequence)])
            .collect();

        let sql = select(EVENT_BYTES);
        let sizes = self
            .query_optional_each::<usize>(&sql, keys.clone())
            .await?;

        let mut total_bytes = 0;
        let mut fitting = 0;
        for size in sizes {
            total_bytes += size.unwrap_or(0);
            if total_bytes > max_bytes {
                break;
            }
            fitting += 1;
        }
        keys.truncate(fitting.max(1));

        let sql = select(&Event::select_list());
        let events = self.query_optional_each(&sql, keys).await?;
        Ok(events.into_iter().flatten().collect())
    }
}
