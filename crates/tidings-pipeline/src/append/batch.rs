//! A request's drafts, with all that can be worked out for them before their transaction.

use std::sync::Arc;

use tidings_events::draft::{Draft, EventDefaults};
use tidings_store::CompressedData;

use super::{
    fan_out::MAX_DIRECT_DELIVERIES,
    routing::{EventResources, MAX_QUICK_WORK, Routing, routing_work},
};
use crate::directory::Snapshot;

/// Compressing this many bytes is as much work as one comparison in routing.
const COMPRESSED_BYTES_PER_WORK: usize = 16;
/// When sizing a commit, this many bytes of payload count as one row.
const BYTES_PER_ROW: usize = 4096;
/// The same goes for this many endpoints of a tile, or conditions that are left to settle.
const MATCHES_PER_ROW: usize = 32;

pub(crate) struct Batch {
    pub drafts: Vec<Draft>,
    /// One for each draft.
    pub(super) compressed_data: Vec<Option<CompressedData>>,
    pub(super) routing: Routing,
    /// The size of the body that the drafts came in.
    pub(super) bytes: usize,
    /// Whether a transaction has already found the routing outdated.
    pub(super) was_rerouted: bool,
}

/// Why a transaction has left a batch out, and what its next try is to be routed by.
pub(crate) enum Postponement {
    /// The organization's settings have changed.
    NewSettings(Arc<Snapshot>),
    /// The filters look at resources, which are these.
    NewResources(Arc<Snapshot>, EventResources),
    /// The organization's earlier fan-outs have to be expanded first.
    TooManyFanOuts,
}

impl Batch {
    /// Whether [`Batch::new`] is quick enough to run on one of the runtime's threads.
    pub fn is_quick(snapshot: &Snapshot, drafts: &[Draft], bytes: usize) -> bool {
        let routing = routing_work(&snapshot.routes, snapshot.has_filters, drafts, bytes);
        routing + bytes / COMPRESSED_BYTES_PER_WORK <= MAX_QUICK_WORK
    }

    pub fn new(
        snapshot: Arc<Snapshot>,
        drafts: Vec<Draft>,
        bytes: usize,
        defaults: &EventDefaults,
    ) -> Self {
        let compress = |draft: &Draft| CompressedData::of(&draft.event_type, draft.data.as_ref()?);
        Self {
            compressed_data: drafts.iter().map(compress).collect(),
            routing: Routing::new(snapshot, &drafts, None, defaults),
            drafts,
            bytes,
            was_rerouted: false,
        }
    }

    /// Routes the batch again, by what its transaction has found.
    pub fn reroute(&mut self, postponement: Postponement, defaults: &EventDefaults) {
        self.was_rerouted = true;
        match postponement {
            Postponement::NewSettings(snapshot) => {
                self.routing.revise(snapshot, &self.drafts, defaults)
            }
            Postponement::NewResources(snapshot, resources) => {
                self.routing = Routing::new(snapshot, &self.drafts, Some(resources), defaults);
            }
            Postponement::TooManyFanOuts => {}
        }
    }

    /// Estimates the work of the batch's transaction, in rows written.
    pub fn rows(&self) -> usize {
        let deliveries = self.routing.max_deliveries();
        let delivery_rows = if deliveries <= MAX_DIRECT_DELIVERIES {
            deliveries
        } else {
            let (tiles, endpoints) = self.routing.tile_size();
            tiles + (endpoints + self.routing.unsettled()) / MATCHES_PER_ROW
        };
        self.drafts.len() + delivery_rows + self.bytes / BYTES_PER_ROW
    }
}
