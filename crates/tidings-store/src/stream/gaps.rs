//! Reading back the commits that the scheduler was not handed in memory, for many organizations at
//! once.
//!
//! A *gap* here is a range of a stream's events that the scheduler has not been told of, as after
//! another node's commit.

use std::sync::Arc;

use tidings_engine::{EndpointSerial, scheduler::Gap};

use super::EVENT_BYTES;
use crate::{
    AppendedEvent, Delivery, Event, NewDelivery, Record, Result, Tx,
    sql::{join_queries, params},
};

/// One read takes about this many events at most, shared equally among its gaps.
const MAX_EVENTS: usize = 2048;
/// A read takes no further event once it has this many bytes.
const MAX_BYTES: usize = 2 << 20;
/// The size that is assumed for an event or a delivery, apart from its texts.
const ROW_BYTES: usize = 256;

/// What was read of a gap: its beginning, or all of it.
pub struct MissedEvents {
    /// The last sequence that the read covers.
    pub through: i64,
    /// The events that made deliveries, each with those of its deliveries that are still waiting.
    pub events: Vec<AppendedEvent>,
}

impl MissedEvents {
    fn without_deliveries(events: Vec<Event>, through: i64) -> Self {
        let events = events
            .into_iter()
            .map(|event| AppendedEvent {
                event: Arc::new(event),
                deliveries: Vec::new(),
            })
            .collect();
        Self { through, events }
    }

    /// Adds a delivery to its event, if that event was read.
    fn add_delivery(&mut self, delivery: Delivery, epoch: i64) {
        let found = self
            .events
            .binary_search_by_key(&delivery.sequence, |appended| appended.event.sequence);
        if let Ok(index) = found {
            self.events[index]
                .deliveries
                .push(NewDelivery { delivery, epoch });
        }
    }
}

impl Tx {
    /// Reads each gap, which comes with its organization's endpoints. The read is limited in size,
    /// so the later gaps may get no events.
    pub async fn missed_events(
        &self,
        gaps: &[(Gap, Vec<EndpointSerial>)],
    ) -> Result<Vec<MissedEvents>> {
        const IN_RANGE: &str = "sequence > ?2 AND sequence <= ?3";

        let ends = self.gap_ends_within_limits(gaps).await?;

        let mut event_ranges = Vec::new();
        let mut delivery_ranges = Vec::new();
        // This has the index of the gap that each of `delivery_ranges` belongs to.
        let mut gap_indexes = Vec::new();
        for (gap_index, ((gap, endpoints), end)) in gaps.iter().zip(&ends).enumerate() {
            event_ranges.push(params![gap.organization, gap.after, *end].to_vec());
            if *end > gap.after {
                for endpoint in endpoints {
                    delivery_ranges.push(params![*endpoint, gap.after, *end].to_vec());
                    gap_indexes.push(gap_index);
                }
            }
        }

        let events_sql = format!(
            "SELECT {} FROM events WHERE organization = ?1 AND {IN_RANGE} AND deliveries > 0
             ORDER BY sequence",
            Event::select_list()
        );
        let deliveries_sql = format!(
            "SELECT {}, epoch FROM waiting WHERE endpoint = ?1 AND {IN_RANGE}",
            Delivery::select_list()
        );
        let (events_by_gap, deliveries_by_endpoint) = join_queries(
            self.query_all_each::<Event>(&events_sql, event_ranges),
            self.query_all_each::<(Delivery, i64)>(&deliveries_sql, delivery_ranges),
        )
        .await?;

        let mut missed: Vec<_> = events_by_gap
            .into_iter()
            .zip(ends)
            .map(|(events, end)| MissedEvents::without_deliveries(events, end))
            .collect();
        for (deliveries, gap_index) in deliveries_by_endpoint.into_iter().zip(gap_indexes) {
            for (delivery, epoch) in deliveries {
                missed[gap_index].add_delivery(delivery, epoch);
            }
        }
        Ok(missed)
    }

    /// Returns the last sequence to read of each gap, so that the read stays within [`MAX_EVENTS`]
    /// and [`MAX_BYTES`].
    async fn gap_ends_within_limits(
        &self,
        gaps: &[(Gap, Vec<EndpointSerial>)],
    ) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT sequence, deliveries, {EVENT_BYTES} FROM events
             WHERE organization = ?1 AND sequence > ?2 ORDER BY sequence LIMIT ?3"
        );
        let events_per_gap = MAX_EVENTS.div_ceil(gaps.len().max(1));
        let sets = gaps
            .iter()
            .map(|(gap, _)| params![gap.organization, gap.after, events_per_gap].to_vec())
            .collect();
        let sizes_by_gap: Vec<Vec<(i64, usize, usize)>> = self.query_all_each(&sql, sets).await?;

        let mut ends = Vec::new();
        let mut total_bytes = 0;
        for (sizes, (gap, _)) in sizes_by_gap.into_iter().zip(gaps) {
            if sizes.is_empty() {
                // The gap's events have expired, or their organization is deleted.
                ends.push(gap.head);
                continue;
            }

            let mut end = gap.after;
            for (sequence, deliveries, event_bytes) in sizes {
                if total_bytes >= MAX_BYTES {
                    break;
                }
                end = sequence;
                total_bytes += event_bytes + (1 + deliveries) * ROW_BYTES;
            }
            ends.push(end);
        }
        Ok(ends)
    }
}
