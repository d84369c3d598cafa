//! Reading back commits that were not handed over in memory, for many organizations at once.

use std::sync::Arc;

use tidings_engine::{EndpointSerial, scheduler::Gap};

use super::EVENT_BYTES;
use crate::{
    Appended, Delivery, Event, NewDelivery, Record, Result, Tx,
    sql::{Param, ToParam, params, together},
};

const MAX_EVENTS: usize = 2048;
/// A read takes no further event once it has this much.
const MAX_BYTES: usize = 2 << 20;
/// Of an event or a delivery, apart from its texts.
const ROW_BYTES: usize = 256;

/// The start of a gap, or all of it.
pub struct Missed {
    pub through: i64,
    /// Those that made deliveries, with the ones that are still waiting.
    pub events: Vec<Appended>,
}

impl Tx {
    /// One for each gap, which comes with its organization's endpoints. The later ones may get
    /// nothing for lack of room.
    pub async fn missed(&self, gaps: &[(Gap, Vec<EndpointSerial>)]) -> Result<Vec<Missed>> {
        let ends = self.ends_that_fit(gaps).await?;
        let (mut of_events, mut of_deliveries, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for (index, ((gap, endpoints), end)) in gaps.iter().zip(&ends).enumerate() {
            of_events.push(params![gap.organization, gap.after, *end].to_vec());
            for endpoint in endpoints.iter().filter(|_| *end > gap.after) {
                of_deliveries.push(params![*endpoint, gap.after, *end].to_vec());
                owners.push(index);
            }
        }
        let range = "sequence > ?2 AND sequence <= ?3";
        let events = format!(
            "SELECT {} FROM events WHERE organization = ?1 AND {range} AND deliveries > 0 ORDER BY sequence",
            Event::select_list()
        );
        let deliveries = format!(
            "SELECT {}, epoch FROM waiting WHERE endpoint = ?1 AND {range}",
            Delivery::select_list()
        );
        let (events, deliveries) = together(
            self.all_each::<Event>(&events, of_events),
            self.all_each::<(Delivery, i64)>(&deliveries, of_deliveries),
        )
        .await?;

        let bare = |event| Appended {
            event: Arc::new(event),
            deliveries: Vec::new(),
        };
        let each = |(events, through): (Vec<_>, _)| Missed {
            through,
            events: events.into_iter().map(bare).collect(),
        };
        let mut missed: Vec<_> = events.into_iter().zip(ends).map(each).collect();
        for (deliveries, owner) in deliveries.into_iter().zip(owners) {
            let events = &mut missed[owner].events;
            for (delivery, epoch) in deliveries {
                if let Ok(at) = events
                    .binary_search_by_key(&delivery.sequence, |appended| appended.event.sequence)
                {
                    events[at].deliveries.push(NewDelivery { delivery, epoch });
                }
            }
        }
        Ok(missed)
    }

    /// The last sequence to read of each gap.
    async fn ends_that_fit(&self, gaps: &[(Gap, Vec<EndpointSerial>)]) -> Result<Vec<i64>> {
        let sql = &format!(
            "SELECT sequence, deliveries, {EVENT_BYTES} FROM events WHERE organization = ?1 AND sequence > ?2
             ORDER BY sequence LIMIT ?3"
        );
        let each = Param::Integer(MAX_EVENTS.div_ceil(gaps.len().max(1)) as i64);
        let sets = gaps
            .iter()
            .map(|(gap, _)| {
                vec![
                    gap.organization.to_param(),
                    gap.after.to_param(),
                    each.clone(),
                ]
            })
            .collect();
        let (mut ends, mut bytes) = (Vec::new(), 0);
        for (sizes, (gap, _)) in self
            .all_each::<(i64, usize, usize)>(sql, sets)
            .await?
            .into_iter()
            .zip(gaps)
        {
            // With none, they have expired or their organization is deleted.
            let mut end = if sizes.is_empty() {
                gap.head
            } else {
                gap.after
            };
            for (sequence, deliveries, size) in sizes {
                if bytes < MAX_BYTES {
                    (end, bytes) = (sequence, bytes + size + (1 + deliveries) * ROW_BYTES);
                }
            }
            ends.push(end);
        }
        Ok(ends)
    }
}
