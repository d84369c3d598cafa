//! Turning the matches of one request's new events into deliveries: rows if they are few, and tiles
//! if they are many.

use tidings_store::{AppendedEvent, EventBits, NewDelivery, TILE_EVENTS, Tile, TileShare};

use super::routing::Band;

/// One transaction writes at most this many deliveries of one stream. The rest go into tiles, and
/// are [expanded](crate::expansion) later.
pub(crate) const MAX_DIRECT_DELIVERIES: usize = 1024;

/// The new events of one band.
pub(super) struct BandEvents<'a> {
    band: &'a Band,
    /// The band's drafts that have become events. The others were duplicates.
    new_drafts: EventBits,
    events: &'a mut [AppendedEvent],
}

/// Divides a request's new `events` among its bands. `is_new` says of each draft whether it has
/// become one of them.
pub(super) fn by_band<'a>(
    bands: &'a [Band],
    is_new: &[bool],
    mut events: &'a mut [AppendedEvent],
) -> Vec<BandEvents<'a>> {
    let mut divided = Vec::with_capacity(bands.len());
    for (band, is_new) in bands.iter().zip(is_new.chunks(TILE_EVENTS)) {
        let numbered = is_new.iter().enumerate();
        let new_drafts: EventBits = numbered
            .map(|(offset, &is_new)| EventBits::from(is_new) << offset)
            .sum();

        let (own_events, later_events) = events.split_at_mut(new_drafts.count_ones() as usize);
        events = later_events;
        divided.push(BandEvents {
            band,
            new_drafts,
            events: own_events,
        });
    }
    divided
}

impl BandEvents<'_> {
    /// Gives each event its deliveries.
    pub fn add_deliveries(self) {
        for (target, drafts) in self.band.recipients() {
            for index in set_bits(as_event_bits(drafts, self.new_drafts)) {
                let AppendedEvent {
                    event, deliveries, ..
                } = &mut self.events[index];
                deliveries.push(NewDelivery {
                    delivery: target.new_delivery(
                        event.sequence,
                        event.event_type.clone(),
                        event.accepted_at,
                    ),
                    epoch: target.endpoint.epoch,
                });
            }
        }
    }

    pub fn into_tiles(self) -> Vec<Tile> {
        let mut recipients = Vec::new();
        for (target, drafts) in self.band.recipients() {
            let share = TileShare {
                events: as_event_bits(drafts, self.new_drafts),
                epoch: target.endpoint.epoch,
                format: target.endpoint.format.clone(),
                max_attempts: target.policy.max_attempts(),
            };
            if share.events != 0 {
                recipients.push((target.endpoint.serial(), share));
            }
        }

        let events: Vec<_> = self
            .events
            .iter()
            .map(|appended| &*appended.event)
            .collect();
        Tile::covering(&events, &recipients, rand::random())
    }
}

/// Renumbers a set of drafts as a set of new events, by closing the gaps that duplicates leave.
fn as_event_bits(drafts: EventBits, new_drafts: EventBits) -> EventBits {
    let has_gaps = new_drafts.trailing_ones() != new_drafts.count_ones();
    if !has_gaps {
        return drafts & new_drafts;
    }
    let numbered = set_bits(new_drafts).enumerate();
    numbered
        .map(|(index, offset)| (drafts >> offset & 1) << index)
        .sum()
}

fn set_bits(mut bits: EventBits) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = bits.trailing_zeros() as usize;
        (bits != 0).then(|| {
            bits &= bits - 1;
            lowest
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duplicates_leave_no_gap_among_the_events() {
        assert_eq!(as_event_bits(0b1011, 0b0111), 0b011);
        assert_eq!(as_event_bits(0b1011, 0b1110), 0b101);
        assert_eq!(as_event_bits(1 << 63, 1 << 63 | 1), 0b10);
        assert_eq!(as_event_bits(EventBits::MAX, 0), 0);
    }
}
