//! Reading and counting the deliveries that are still in [tiles](super::fan_outs), so that the
//! history and the backlogs are true before those are expanded.
//!
//! Hardly any organization has a tile, and then each of these costs one look at an empty index.

use std::{
    collections::HashMap,
    ops::{Range, RangeInclusive},
};

use tidings_engine::{EndpointSerial, OrganizationSerial, PlanId, Time};

use super::fan_outs::TILE_EVENTS;
use crate::{
    Endpoint, NewDelivery, Record, Result, Stored, Tile, Tx,
    settings::ON_PLAN,
    sql::{Param, params},
};

/// A count across organizations reads at most this many tiles. They hold far more deliveries than
/// any such count goes up to.
const MAX_TILES_ACROSS_ORGANIZATIONS: usize = 2048;

const ALL_ENDPOINTS: RangeInclusive<EndpointSerial> = EndpointSerial(0)..=EndpointSerial(i64::MAX);

/// Whose unexpanded deliveries are counted.
pub(super) enum BacklogScope<'a> {
    Organization(OrganizationSerial),
    /// Those of an organization's endpoints whose serials are in the range.
    Endpoints(OrganizationSerial, RangeInclusive<EndpointSerial>),
    Plan {
        id: &'a PlanId,
        is_default: bool,
    },
    Installation,
}

/// One endpoint's unexpanded deliveries of one epoch.
#[derive(Clone, Copy)]
pub(super) struct UnexpandedBacklog {
    pub epoch: i64,
    pub count: usize,
    /// How many of them are of `system.` types.
    pub system_count: usize,
    pub oldest_at: Time,
    /// The first sequence of the last tile that has one of them.
    pub last_tile: i64,
}

pub(super) type UnexpandedBacklogs = HashMap<EndpointSerial, UnexpandedBacklog>;

pub(super) fn total_count(backlogs: &UnexpandedBacklogs) -> usize {
    backlogs.values().map(|backlog| backlog.count).sum()
}

impl Tx {
    /// Returns the unexpanded deliveries of some of an organization's endpoints, among `sequences`.
    /// Each endpoint's come oldest first. Those that were cut off are included.
    pub(super) async fn unexpanded_deliveries(
        &self,
        organization: OrganizationSerial,
        endpoints: RangeInclusive<EndpointSerial>,
        sequences: Range<i64>,
    ) -> Result<Vec<NewDelivery>> {
        let mut deliveries = Vec::new();
        self.scan_tiles_of(organization, &endpoints, &sequences, |tile| {
            let wanted_events = (0..TILE_EVENTS)
                .filter(|&offset| sequences.contains(&(tile.first_sequence + offset as i64)))
                .fold(0, |bits, offset| bits | 1 << offset);
            for (endpoint, share) in tile.shares() {
                if endpoints.contains(&endpoint) {
                    let mut share = share.clone();
                    share.events &= wanted_events;
                    deliveries.extend(tile.deliveries(endpoint, &share));
                }
            }
        })
        .await?;
        Ok(deliveries)
    }

    /// Like [`Tx::unexpanded_deliveries`], for one endpoint.
    pub(super) async fn unexpanded_deliveries_to(
        &self,
        endpoint: &Stored<Endpoint>,
        sequences: Range<i64>,
    ) -> Result<Vec<NewDelivery>> {
        let only_this = endpoint.serial()..=endpoint.serial();
        self.unexpanded_deliveries(endpoint.organization, only_this, sequences)
            .await
    }

    /// Returns the backlog of each endpoint that has unexpanded deliveries in its current epoch.
    pub(super) async fn unexpanded_backlogs(
        &self,
        scope: BacklogScope<'_>,
    ) -> Result<UnexpandedBacklogs> {
        let endpoints = match &scope {
            BacklogScope::Endpoints(_, endpoints) => endpoints.clone(),
            _ => ALL_ENDPOINTS,
        };
        let mut backlogs = HashMap::new();
        let add = |tile: Tile| add_to_backlogs(&mut backlogs, &tile, &endpoints);

        match scope {
            BacklogScope::Organization(organization) | BacklogScope::Endpoints(organization, _) => {
                self.scan_tiles_of(organization, &endpoints, &(0..i64::MAX), add)
                    .await?;
            }
            BacklogScope::Plan { id, is_default } => {
                let condition = format!(
                    "(SELECT 1 FROM organizations WHERE serial = organization AND {ON_PLAN}) = 1
                     ORDER BY organization, first_sequence LIMIT ?3"
                );
                let params = params![id, is_default, MAX_TILES_ACROSS_ORGANIZATIONS];
                self.scan_tiles(&condition, params, add).await?;
            }
            BacklogScope::Installation => {
                let condition = "TRUE ORDER BY organization, first_sequence LIMIT ?1";
                self.scan_tiles(condition, params![MAX_TILES_ACROSS_ORGANIZATIONS], add)
                    .await?;
            }
        }
        self.keep_current_epochs(backlogs).await
    }

    /// Leaves out the backlogs that were cut off, and those of deleted endpoints.
    async fn keep_current_epochs(
        &self,
        mut backlogs: UnexpandedBacklogs,
    ) -> Result<UnexpandedBacklogs> {
        let sql = "SELECT serial FROM endpoints WHERE serial = ?1 AND epoch = ?2";
        let keys = backlogs
            .iter()
            .map(|(endpoint, backlog)| params![*endpoint, backlog.epoch].to_vec())
            .collect();
        let current: Vec<Option<EndpointSerial>> = self.query_optional_each(sql, keys).await?;

        let kept = current.into_iter().flatten();
        Ok(kept
            .filter_map(|endpoint| backlogs.remove_entry(&endpoint))
            .collect())
    }

    /// Calls `on_tile` with each of the organization's tiles that may have one of the endpoints and
    /// one of the sequences, oldest first.
    async fn scan_tiles_of(
        &self,
        organization: OrganizationSerial,
        endpoints: &RangeInclusive<EndpointSerial>,
        sequences: &Range<i64>,
        on_tile: impl FnMut(Tile) + Send,
    ) -> Result<()> {
        let condition = "organization = ?1 AND first_sequence > ?2 AND first_sequence < ?3
                         AND last_endpoint >= ?4 AND first_endpoint <= ?5
                         ORDER BY first_sequence, first_endpoint";
        let too_early = sequences.start.saturating_sub(TILE_EVENTS as i64);
        let params = params![
            organization,
            too_early,
            sequences.end,
            *endpoints.start(),
            *endpoints.end()
        ];
        self.scan_tiles(condition, params, on_tile).await
    }

    async fn scan_tiles(
        &self,
        condition: &str,
        params: &[Param<'_>],
        mut on_tile: impl FnMut(Tile) + Send,
    ) -> Result<()> {
        let sql = format!(
            "SELECT {} FROM fan_outs WHERE {condition}",
            Tile::select_list()
        );
        self.scan(&sql, params, |mut row| {
            on_tile(row.take()?);
            Ok(true)
        })
        .await
    }
}

/// Adds a tile's shares to the backlogs. Tiles must come oldest first, so that each backlog ends up
/// as that of its endpoint's latest epoch.
fn add_to_backlogs(
    backlogs: &mut UnexpandedBacklogs,
    tile: &Tile,
    endpoints: &RangeInclusive<EndpointSerial>,
) {
    let system_events = tile.events_where(|event_type| event_type.is_system());
    for (endpoint, share) in tile.shares() {
        if !endpoints.contains(&endpoint) {
            continue;
        }

        let empty = UnexpandedBacklog {
            epoch: share.epoch,
            count: 0,
            system_count: 0,
            oldest_at: tile.accepted_at,
            last_tile: tile.first_sequence,
        };
        let backlog = backlogs.entry(endpoint).or_insert(empty);
        if backlog.epoch != share.epoch {
            *backlog = empty;
        }
        backlog.count += share.events.count_ones() as usize;
        backlog.system_count += (share.events & system_events).count_ones() as usize;
        backlog.last_tile = tile.first_sequence;
    }
}
