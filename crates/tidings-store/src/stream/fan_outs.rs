//! Accepting a large fan-out at once, and writing its deliveries later.
//!
//! One request can make millions of deliveries, and writing them all would hold up every other
//! organization. So its commit only records which endpoints each event has matched, in *tiles* of up
//! to 64 events and 256 endpoints. The holder of the partition then *expands* the tiles into rows of
//! `waiting`, a slice in each transaction. Until then the deliveries are *unexpanded*. A delivery is
//! either in a tile or in a row, never in both, and has the same id in each.
//!
//! A stream with tiles has a *watermark*: the sequence up to which every delivery has its row. The
//! lanes are told of nothing beyond it, which keeps each endpoint's deliveries in order, and
//! retention stops at it. Later small requests still get their rows at once, beyond the watermark.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tidings_engine::{
    DeliveryId, EndpointSerial, OrganizationSerial, Partitions, Time, routing::EventType,
};

use crate::{
    Delivery, Event, Json, NewDelivery, Notice, Record, Result, Statements, Then, Tx,
    sql::{IN_PARTITIONS, join_queries, params, record, single_param_sets},
};

/// Some of a tile's events. Bit `n` stands for the sequence `n` after the tile's first.
pub type EventBits = u64;

pub const TILE_EVENTS: usize = EventBits::BITS as usize;
/// Each endpoint's rows are on pages of their own, so this also bounds the pages that a slice
/// writes.
pub const TILE_ENDPOINTS: usize = 256;

/// Reading an endpoint's history or backlog takes its organization's tiles into account, so its
/// publishers get no further ones while it has this many. One commit can take it past that, and so
/// can `system.` events, which cannot wait.
const MAX_TILES: usize = 1024;
/// The same goes for this many tiles of one endpoint.
const MAX_TILES_OF_ENDPOINT: usize = 128;

record! {
    /// Some endpoints' deliveries of up to 64 consecutive events.
    pub struct Tile in "fan_outs" {
        pub organization: OrganizationSerial,
        pub first_sequence: i64,
        /// No endpoint of the tile is outside the range from this one to `last_endpoint`.
        pub first_endpoint: EndpointSerial,
        pub last_endpoint: EndpointSerial,
        /// When the events were accepted, which was in one commit.
        pub accepted_at: Time,
        /// The deliveries' ids are derived from this random number.
        pub seed: i64,
        /// The type of each event.
        pub event_types: Json<Vec<EventType>>,
        pub recipients: Json<Vec<RecipientSpan>>,
    }
}

/// What an endpoint gets of a tile, and the settings that it had when the events were accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TileShare {
    pub events: EventBits,
    pub epoch: i64,
    pub format: Arc<str>,
    pub max_attempts: u32,
}

/// Endpoints that follow each other in a tile and have the same share, as most do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecipientSpan {
    share: TileShare,
    endpoints: Vec<i64>,
}

/// Where a stream stands after a slice of its expansion.
pub struct Expansion {
    /// The sequence up to which the lanes may now be told of the stream, if the slice has moved it.
    pub new_head: Option<i64>,
    pub is_finished: bool,
}

fn into_spans(
    recipients: impl IntoIterator<Item = (EndpointSerial, TileShare)>,
) -> Vec<RecipientSpan> {
    let mut spans: Vec<RecipientSpan> = Vec::new();
    for (EndpointSerial(endpoint), share) in recipients {
        match spans.last_mut() {
            Some(span) if span.share == share => span.endpoints.push(endpoint),
            _ => spans.push(RecipientSpan {
                share,
                endpoints: vec![endpoint],
            }),
        }
    }
    spans
}

impl Tile {
    /// Makes the tiles of up to [`TILE_EVENTS`] consecutive events of one commit. The `recipients`
    /// must be sorted by endpoint.
    pub fn covering(
        events: &[&Event],
        recipients: &[(EndpointSerial, TileShare)],
        seed: i64,
    ) -> Vec<Self> {
        let event_types: Vec<_> = events
            .iter()
            .map(|event| event.event_type.clone())
            .collect();
        recipients
            .chunks(TILE_ENDPOINTS)
            .map(|chunk| Self {
                organization: events[0].organization,
                first_sequence: events[0].sequence,
                first_endpoint: chunk[0].0,
                last_endpoint: chunk[chunk.len() - 1].0,
                accepted_at: events[0].accepted_at,
                seed,
                event_types: Json(event_types.clone()),
                recipients: Json(into_spans(chunk.iter().cloned())),
            })
            .collect()
    }

    /// Returns each endpoint with its share, in the order of their serials.
    pub(super) fn shares(&self) -> impl Iterator<Item = (EndpointSerial, &TileShare)> {
        self.recipients.iter().flat_map(|span| {
            let with_share = |&endpoint| (EndpointSerial(endpoint), &span.share);
            span.endpoints.iter().map(with_share)
        })
    }

    /// Returns those of the tile's events whose type `is_wanted`.
    pub(super) fn events_where(&self, is_wanted: impl Fn(&EventType) -> bool) -> EventBits {
        let numbered = self.event_types.iter().enumerate();
        numbered
            .filter(|(_, event_type)| is_wanted(event_type))
            .map(|(offset, _)| 1 << offset)
            .sum()
    }

    /// Returns the deliveries in one endpoint's share, oldest first.
    pub(super) fn deliveries(
        &self,
        endpoint: EndpointSerial,
        share: &TileShare,
    ) -> impl Iterator<Item = NewDelivery> {
        let numbered = self.event_types.iter().enumerate();
        numbered
            .filter(|(offset, _)| share.events & (1 << offset) != 0)
            .map(move |(offset, event_type)| {
                let sequence = self.first_sequence + offset as i64;
                let delivery = Delivery {
                    endpoint,
                    sequence,
                    organization: self.organization,
                    id: self.delivery_id(endpoint, sequence),
                    event_type: event_type.clone(),
                    format: share.format.clone(),
                    created_at: self.accepted_at,
                    attempt_count: 0,
                    max_attempts: share.max_attempts,
                    response_code: None,
                    error_code: None,
                    last_error: None,
                };
                NewDelivery {
                    delivery,
                    epoch: share.epoch,
                }
            })
    }

    /// This derivation is part of the stored format, since the history shows an id before its row
    /// is written.
    fn delivery_id(&self, endpoint: EndpointSerial, sequence: i64) -> DeliveryId {
        let digest = Sha256::new()
            .chain_update(self.seed.to_be_bytes())
            .chain_update(endpoint.0.to_be_bytes())
            .chain_update(sequence.to_be_bytes())
            .finalize();
        let random = u128::from_be_bytes(std::array::from_fn(|index| digest[index]));
        DeliveryId::new(sequence, random)
    }

    /// Takes the first endpoints out of the tile, until they have at least `count` deliveries, and
    /// returns those deliveries.
    fn take_deliveries(&mut self, count: usize) -> Vec<NewDelivery> {
        let mut taken = Vec::new();
        let mut left = Vec::new();
        for (endpoint, share) in self.shares() {
            if taken.len() < count {
                taken.extend(self.deliveries(endpoint, share));
            } else {
                left.push((endpoint, share.clone()));
            }
        }
        self.recipients = Json(into_spans(left));
        taken
    }
}

impl Tx {
    /// Whether the organization may have further tiles now.
    pub async fn has_room_for_fan_out(&self, organization: OrganizationSerial) -> Result<bool> {
        let sql = "SELECT first_sequence FROM fan_outs WHERE organization = ?1
                   ORDER BY first_sequence LIMIT ?2";
        let mut first_sequences: Vec<i64> = self
            .query_all(sql, params![organization, MAX_TILES])
            .await?;
        let tiles = first_sequences.len();

        // An endpoint is in at most one of the tiles that begin with the same event.
        first_sequences.dedup();
        Ok(tiles < MAX_TILES && first_sequences.len() < MAX_TILES_OF_ENDPOINT)
    }

    /// Stores the tiles of events that this transaction appends to a locked stream. `watermark`
    /// becomes the stream's, and must be before those events.
    pub async fn add_fan_outs(&self, tiles: &[Tile], watermark: i64) -> Result<()> {
        let Some(first) = tiles.first() else {
            return Ok(());
        };
        let sql = Tile::insert_into("fan_outs", &[]);
        let rows = tiles.iter().map(Record::values).collect();
        join_queries(
            self.execute_each(&sql, rows),
            self.set_watermark(first.organization, Some(watermark)),
        )
        .await?;
        Ok(())
    }

    pub async fn organizations_with_fan_outs(
        &self,
        partitions: Partitions,
    ) -> Result<Vec<OrganizationSerial>> {
        let sql = format!("SELECT DISTINCT organization FROM fan_outs WHERE {IN_PARTITIONS}");
        self.query_all(&sql, params![partitions]).await
    }

    /// Writes about `max_deliveries` rows from the organization's first tile, and moves the
    /// watermark as far as it can go. Only the holder of the partition may call this.
    pub async fn expand_fan_out(
        &self,
        organization: OrganizationSerial,
        max_deliveries: usize,
        now: Time,
    ) -> Result<Expansion> {
        let sql = format!(
            "SELECT {} FROM fan_outs WHERE organization = ?1
             ORDER BY first_sequence, first_endpoint LIMIT 1",
            Tile::select_list()
        );
        let first_tile: Option<Tile> = self.query_optional(&sql, params![organization]).await?;
        if let Some(mut tile) = first_tile {
            let deliveries = tile.take_deliveries(max_deliveries);
            join_queries(
                self.queue_for_existing_endpoints(deliveries, now.min(tile.accepted_at)),
                self.shrink_tile(&tile),
            )
            .await?;
        }
        self.advance_watermark(organization).await
    }

    async fn queue_for_existing_endpoints(
        &self,
        mut deliveries: Vec<NewDelivery>,
        due_at: Time,
    ) -> Result<()> {
        let mut endpoints: Vec<_> = deliveries.iter().map(|new| new.delivery.endpoint).collect();
        endpoints.dedup();
        let sql = "SELECT serial FROM endpoints WHERE serial = ?1";
        let found = self
            .query_optional_each(sql, single_param_sets(&endpoints))
            .await?;
        let existing: HashSet<EndpointSerial> = found.into_iter().flatten().collect();

        deliveries.retain(|new| existing.contains(&new.delivery.endpoint));
        let mut statements = Statements::default();
        statements.insert_waiting(&deliveries, due_at);
        self.run_all(statements, Then::Continue).await
    }

    /// Stores what is left of a tile.
    async fn shrink_tile(&self, tile: &Tile) -> Result<()> {
        const IS_TILE: &str = "organization = ?1 AND first_sequence = ?2 AND first_endpoint = ?3";

        let key: &[_] = params![tile.organization, tile.first_sequence, tile.first_endpoint];
        if tile.recipients.is_empty() {
            let sql = format!("DELETE FROM fan_outs WHERE {IS_TILE}");
            self.execute(&sql, key).await?;
        } else {
            let sql = format!("UPDATE fan_outs SET recipients = ?4 WHERE {IS_TILE}");
            self.execute(&sql, &[key, params![tile.recipients]].concat())
                .await?;
        }
        Ok(())
    }

    async fn advance_watermark(&self, organization: OrganizationSerial) -> Result<Expansion> {
        // Every slice locks the stream, so a cutoff, which locks it too, counts each delivery once.
        // The lock comes last, so that a commit of events hardly waits for it.
        let Some(stream) = self.lock_streams(&[organization].into()).await?.pop() else {
            return Ok(Expansion {
                new_head: None,
                is_finished: true,
            });
        };

        let sql = "SELECT first_sequence - 1 FROM fan_outs WHERE organization = ?1
                   ORDER BY first_sequence LIMIT 1";
        let watermark: Option<i64> = self.query_optional(sql, params![organization]).await?;

        let mut new_head = None;
        if watermark != stream.expanded_through {
            let head = watermark.unwrap_or(stream.sequence);
            let notice = Notice {
                heads: vec![(organization, head)],
                pullable_in: vec![organization],
                ..Notice::default()
            };
            join_queries(
                self.set_watermark(organization, watermark),
                self.announce(&notice),
            )
            .await?;
            new_head = Some(head);
        }
        Ok(Expansion {
            new_head,
            is_finished: watermark.is_none(),
        })
    }

    async fn set_watermark(
        &self,
        organization: OrganizationSerial,
        watermark: Option<i64>,
    ) -> Result<()> {
        let sql = "UPDATE streams SET expanded_through = ?2 WHERE organization = ?1";
        self.execute(sql, params![organization, watermark]).await?;
        Ok(())
    }
}
