//! What one transaction adds to one stream.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use tidings_engine::EndpointSerial;
use tidings_events::accepted::Accepted;
use tidings_store::{AppendedEvent, Result, Stream, Tile, Tx};

use super::{
    fan_out::{self, MAX_DIRECT_DELIVERIES},
    routing::Band,
};
use crate::directory::Snapshot;

/// Consecutive events of one stream with their new deliveries, as they are handed to the
/// dispatcher.
pub(crate) struct Handover {
    /// The settings of the stream's organization.
    pub snapshot: Arc<Snapshot>,
    pub sequences: RangeInclusive<i64>,
    pub events: Vec<AppendedEvent>,
    /// The endpoints that have further deliveries among the `sequences`, which are only in the store.
    pub endpoints_to_refill: Vec<EndpointSerial>,
    /// The stream has a fan-out to expand, so the dispatcher must not hear of these events yet.
    pub is_beyond_watermark: bool,
}

impl Handover {
    /// Returns the pull endpoints that have got deliveries of the events.
    pub fn pull_endpoints(&self) -> BTreeSet<EndpointSerial> {
        if !self.snapshot.has_pull_endpoints || self.is_beyond_watermark {
            return BTreeSet::new();
        }
        let is_pull = |endpoint: &EndpointSerial| {
            self.snapshot
                .endpoints
                .get(endpoint)
                .is_some_and(|target| target.endpoint.is_pull())
        };
        let deliveries = self.events.iter().flat_map(|appended| &appended.deliveries);
        deliveries
            .map(|new| new.delivery.endpoint)
            .filter(is_pull)
            .collect()
    }
}

pub(super) struct LockedStream {
    /// The stream's row as the transaction found it.
    pub stream: Stream,
    pub snapshot: Arc<Snapshot>,
    pub events: Vec<AppendedEvent>,
    /// How many deliveries the `events` hold.
    direct_deliveries: usize,
    /// The deliveries for which there was no room among those.
    tiles: Vec<Tile>,
    /// Whether the store has room for further tiles, once that has been read.
    has_room_for_tiles: Option<bool>,
    /// The work that has gone into bringing batches' routing up to date.
    pub routing_work: usize,
}

impl LockedStream {
    pub fn new(stream: Stream, snapshot: Arc<Snapshot>) -> Self {
        Self {
            stream,
            snapshot,
            events: Vec::new(),
            direct_deliveries: 0,
            tiles: Vec::new(),
            has_room_for_tiles: None,
            routing_work: 0,
        }
    }

    /// The last sequence that has been given out so far.
    pub fn head(&self) -> i64 {
        self.stream.sequence + self.events.len() as i64
    }

    /// The stream with the events that have been added so far.
    pub fn current(&self) -> Stream {
        Stream {
            sequence: self.head(),
            ..self.stream.clone()
        }
    }

    /// Whether the stream can take a request with so many deliveries now. It cannot if they would
    /// need tiles, and it has too many of those already.
    pub async fn can_take(&mut self, tx: &Tx, deliveries: usize) -> Result<bool> {
        if self.has_room_for(deliveries) || self.stream.expanded_through.is_none() {
            return Ok(true);
        }
        if self.has_room_for_tiles.is_none() {
            let has_room = tx.has_room_for_fan_out(self.stream.organization).await?;
            self.has_room_for_tiles = Some(has_room);
        }
        Ok(self.has_room_for_tiles == Some(true))
    }

    fn has_room_for(&self, deliveries: usize) -> bool {
        self.direct_deliveries + deliveries <= MAX_DIRECT_DELIVERIES
    }

    /// Makes the deliveries of the request whose events were added last. `accepted` has an entry for
    /// each of its drafts.
    pub fn add_deliveries(&mut self, bands: &[Band], accepted: &[Accepted]) {
        let is_new: Vec<bool> = accepted
            .iter()
            .map(|accepted| !accepted.duplicate)
            .collect();
        let new = accepted.iter().filter(|accepted| !accepted.duplicate);
        let first_new = self.events.len() - new.clone().count();
        let deliveries = new.map(|accepted| accepted.deliveries as usize).sum();

        let is_direct = self.has_room_for(deliveries);
        for band in fan_out::by_band(bands, &is_new, &mut self.events[first_new..]) {
            if is_direct {
                band.add_deliveries();
            } else {
                self.tiles.extend(band.into_tiles());
            }
        }
        if is_direct {
            self.direct_deliveries += deliveries;
        }
    }

    pub async fn write_tiles(&self, tx: &Tx) -> Result<()> {
        let watermark = self.stream.expanded_through.unwrap_or(self.stream.sequence);
        tx.add_fan_outs(&self.tiles, watermark).await
    }

    /// Returns `None` if no event was added.
    pub fn into_handover(self) -> Option<Handover> {
        let first_sequence = self.events.first()?.event.sequence;
        Some(Handover {
            sequences: first_sequence..=self.head(),
            is_beyond_watermark: self.stream.expanded_through.is_some() || !self.tiles.is_empty(),
            snapshot: self.snapshot,
            events: self.events,
            endpoints_to_refill: Vec::new(),
        })
    }
}
