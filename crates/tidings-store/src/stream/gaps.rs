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
    sql::{Param, ParamSets, join_queries, params},
};

/// One read takes about this many events at most, shared equally among its gaps.
const MAX_EVENTS: usize = 2048;
/// A read takes no further event once it has this many bytes.
const MAX_BYTES: usize = 2 << 20;
/// A gap with more deliveries than this is *wide*. Its deliveries are left for the lanes to read,
/// since few of them would fit in memory.
const MAX_DELIVERIES: usize = 8192;
/// The size that is assumed for an event or a delivery, apart from its texts.
const ROW_BYTES: usize = 256;

/// What was read of a gap: its beginning, or all of it.
pub struct MissedEvents {
    /// The last sequence that the read covers.
    pub through: i64,
    /// The events that made deliveries, each with those of its deliveries that are still waiting.
    pub events: Vec<AppendedEvent>,
    /// The endpoints with deliveries in a gap that has too many to read. It then has no `events`.
    pub endpoints_to_refill: Vec<EndpointSerial>,
}

/// How much of a gap one read covers.
struct Extent {
    /// The last sequence.
    end: i64,
    is_wide: bool,
}

impl MissedEvents {
    fn without_deliveries(events: Vec<Event>, through: i64) -> Self {
        let events = events
            .into_iter()
            .map(|event| AppendedEvent {
                event: Arc::new(event),
                compressed_data: None,
                deliveries: Vec::new(),
            })
            .collect();
        Self {
            through,
            events,
            endpoints_to_refill: Vec::new(),
        }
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

/// The parameters of a statement that runs for each endpoint of several gaps.
#[derive(Default)]
struct EndpointRanges {
    params: ParamSets<'static>,
    /// The gap that each set of parameters belongs to.
    gap_indexes: Vec<usize>,
}

impl EndpointRanges {
    fn add(&mut self, gap_index: usize, endpoints: &[EndpointSerial], after: i64, end: i64) {
        if end == after {
            return;
        }
        for endpoint in endpoints {
            self.params
                .push([endpoint.0, after, end].map(Param::Integer).to_vec());
            self.gap_indexes.push(gap_index);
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

        let extents = self.extents_within_limits(gaps).await?;

        let mut event_ranges = Vec::new();
        let mut narrow = EndpointRanges::default();
        let mut wide = EndpointRanges::default();
        for (gap_index, ((gap, endpoints), extent)) in gaps.iter().zip(&extents).enumerate() {
            if extent.is_wide {
                event_ranges.push(params![gap.organization, gap.after, gap.after].to_vec());
                wide.add(gap_index, endpoints, gap.after, extent.end);
            } else {
                event_ranges.push(params![gap.organization, gap.after, extent.end].to_vec());
                narrow.add(gap_index, endpoints, gap.after, extent.end);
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
            self.query_all_each::<(Delivery, i64)>(&deliveries_sql, narrow.params),
        )
        .await?;
        let sql =
            format!("SELECT endpoint FROM waiting WHERE endpoint = ?1 AND {IN_RANGE} LIMIT 1");
        let to_refill: Vec<Option<EndpointSerial>> =
            self.query_optional_each(&sql, wide.params).await?;

        let mut missed: Vec<_> = events_by_gap
            .into_iter()
            .zip(extents)
            .map(|(events, extent)| MissedEvents::without_deliveries(events, extent.end))
            .collect();
        for (deliveries, gap_index) in deliveries_by_endpoint.into_iter().zip(narrow.gap_indexes) {
            for (delivery, epoch) in deliveries {
                missed[gap_index].add_delivery(delivery, epoch);
            }
        }
        for (endpoint, gap_index) in to_refill.into_iter().zip(wide.gap_indexes) {
            missed[gap_index].endpoints_to_refill.extend(endpoint);
        }
        Ok(missed)
    }

    /// Decides how much to read of each gap, so that the read stays within [`MAX_EVENTS`] and
    /// [`MAX_BYTES`], and does not pass a stream's watermark.
    async fn extents_within_limits(
        &self,
        gaps: &[(Gap, Vec<EndpointSerial>)],
    ) -> Result<Vec<Extent>> {
        let sql = format!(
            "SELECT sequence, deliveries, {EVENT_BYTES} FROM events
             WHERE organization = ?1 AND sequence > ?2
             AND sequence <= (SELECT COALESCE(expanded_through, sequence) FROM streams
                              WHERE organization = ?1)
             ORDER BY sequence LIMIT ?3"
        );
        let events_per_gap = MAX_EVENTS.div_ceil(gaps.len().max(1));
        let sets = gaps
            .iter()
            .map(|(gap, _)| params![gap.organization, gap.after, events_per_gap].to_vec())
            .collect();
        // Only a refill applies the corrections of events' times.
        let corrections_sql = "SELECT last_sequence FROM time_corrections
                               WHERE organization = ?1 AND last_sequence > ?2 LIMIT 1";
        let starts = gaps
            .iter()
            .map(|(gap, _)| params![gap.organization, gap.after].to_vec())
            .collect();
        let (sizes_by_gap, corrections) = join_queries(
            self.query_all_each::<(i64, usize, usize)>(&sql, sets),
            self.query_optional_each::<i64>(corrections_sql, starts),
        )
        .await?;

        let mut extents = Vec::new();
        let mut total_bytes = 0;
        for ((sizes, correction), (gap, _)) in sizes_by_gap.into_iter().zip(corrections).zip(gaps) {
            let Some(&(last_sequence, ..)) = sizes.last() else {
                // The gap's events have expired, or their organization is deleted.
                extents.push(Extent {
                    end: gap.head,
                    is_wide: false,
                });
                continue;
            };
            let total_deliveries: usize = sizes.iter().map(|(_, deliveries, _)| deliveries).sum();
            if total_deliveries > MAX_DELIVERIES || correction.is_some() {
                extents.push(Extent {
                    end: last_sequence,
                    is_wide: true,
                });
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
            extents.push(Extent {
                end,
                is_wide: false,
            });
        }
        Ok(extents)
    }
}
