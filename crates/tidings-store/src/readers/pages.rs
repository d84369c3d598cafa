//! Pages of a stream's events.
//!
//! No index on `events` serves a filter, since each would cost every commit. The search index does,
//! as far as it has come, and the events after that are looked through. So a page has every event
//! that has been accepted.

use std::ops::RangeInclusive;

use tidings_engine::OrganizationSerial;

use super::{EventFilter, Facets, Order, filter::Picker};
use crate::{
    Context, Event, Json, Page, PageRequest, Record, Result, Tx,
    sql::{Each, Param, params},
    stream::EVENT_BYTES,
};

const SCAN_ROWS: usize = 2000;

/// What is kept of a stream.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// With no event, the next that will be given out.
    pub oldest: i64,
    pub head: i64,
}

impl Tx {
    /// `None` if the organization is deleted.
    pub async fn extent(&self, organization: OrganizationSerial) -> Result<Option<Extent>> {
        let sql = "SELECT (SELECT sequence FROM events WHERE organization = ?1 ORDER BY sequence LIMIT 1), sequence
                   FROM streams WHERE organization = ?1";
        let found = self
            .one::<(Option<i64>, i64)>(sql, params![organization])
            .await?;
        Ok(found.map(|(oldest, head)| Extent {
            oldest: oldest.unwrap_or(head + 1),
            head,
        }))
    }

    /// Among `sequences`, which must be in the stream's extent. It stops early at about
    /// `max_bytes`.
    pub async fn events(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        span: (RangeInclusive<i64>, Order),
        page: PageRequest,
        max_bytes: usize,
    ) -> Result<Page<Event>> {
        let picker = self
            .pick(
                organization,
                filter,
                span,
                Picker::new(page.offset, page.limit),
            )
            .await?;
        let items = self
            .events_at(organization, picker.page(), max_bytes)
            .await?;
        Ok(Page {
            next: picker.next(items.len()),
            items,
        })
    }

    pub(super) async fn pick(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        (sequences, order): (RangeInclusive<i64>, Order),
        mut picker: Picker,
    ) -> Result<Picker> {
        let (first, last) = self
            .in_time("events", organization, filter, sequences)
            .await?
            .into_inner();
        let indexed = if filter.uses_index() && first <= last {
            self.search_position(organization).await?
        } else {
            0
        };
        let unindexed = first.max(indexed + 1)..=last;

        if order == Order::NewestFirst {
            self.look_through(organization, filter, unindexed.clone(), order, &mut picker)
                .await?;
        }
        self.look_up(
            organization,
            filter,
            first..=last.min(indexed),
            order,
            &mut picker,
        )
        .await?;
        if order == Order::OldestFirst {
            self.look_through(organization, filter, unindexed, order, &mut picker)
                .await?;
        }
        Ok(picker)
    }

    async fn look_through(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        mut sequences: RangeInclusive<i64>,
        order: Order,
        picker: &mut Picker,
    ) -> Result<()> {
        if !filter.phrases.is_empty() {
            return self
                .search_unindexed(organization, filter, sequences, order, picker)
                .await;
        }
        let (among, key) = match filter.id {
            Some(_) => ("id = ?5 AND organization + 0 = ?1", "sequence + 0"),
            None => ("CAST(?5 AS TEXT) IS NULL AND organization = ?1", "sequence"),
        };
        let sql = format!(
            "SELECT sequence, accepted_at, event_type, resource_id, subject, CASE WHEN ?6 THEN context END FROM events
             WHERE {among} AND {key} BETWEEN ?2 AND ?3 ORDER BY {key} {} LIMIT ?4",
            order.sql()
        );
        let (mut rows, by_actor) = (picker.needs().min(SCAN_ROWS), filter.actor_id.is_some());
        while picker.needs() > 0 && !sequences.is_empty() {
            let (first, last, mut seen) = (*sequences.start(), *sequences.end(), 0);
            self.scan(
                &sql,
                params![organization, first, last, rows, filter.id, by_actor],
                |mut row| {
                    let ((sequence, accepted_at, event_type), (resource_id, subject, context)): (
                        _,
                        (_, _, Option<Json<Context>>),
                    ) = row.take()?;
                    let actor_id = context.and_then(|context| context.0.actor?.id);
                    (seen, sequences) = (seen + 1, order.rest(&sequences, sequence));
                    Ok(!filter.matches(&Facets {
                        accepted_at,
                        event_type,
                        resource_id,
                        subject,
                        actor_id,
                    }) || picker.offer(sequence))
                },
            )
            .await?;
            if seen < rows {
                break;
            }
            rows = SCAN_ROWS.min(4 * rows);
        }
        Ok(())
    }

    /// The first of them, and as many more as fit.
    async fn events_at(
        &self,
        organization: OrganizationSerial,
        sequences: &[i64],
        max_bytes: usize,
    ) -> Result<Vec<Event>> {
        let select = |what: &str| {
            format!("SELECT {what} FROM events WHERE organization = ?1 AND sequence = ?2")
        };
        let mut sets: Each = sequences
            .iter()
            .map(|&it| [organization.0, it].map(Param::Integer).into())
            .collect();
        let (sizes, mut bytes) = (
            self.one_each::<usize>(&select(EVENT_BYTES), sets.clone())
                .await?,
            0,
        );
        let fitting = sizes.into_iter().take_while(|size| {
            bytes += size.unwrap_or(0);
            bytes <= max_bytes
        });
        sets.truncate(fitting.count().max(1));
        Ok(self
            .one_each(&select(&Event::select_list()), sets)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }
}
