//! A request's drafts, with all that can be worked out for them before their transaction.

use std::{borrow::Cow, sync::Arc};

use tidings_events::draft::{Draft, EventDefaults};
use tidings_store::CompressedData;

use super::{
    fan_out::MAX_DIRECT_DELIVERIES,
    routing::{EventResources, MAX_QUICK_WORK, Routing, routing_work},
};
use crate::directory::Snapshot;

/// Compressing this many bytes is as much work as one comparison in routing.
const COMPRESSED_BYTES_PER_WORK: usize = 16;
/// Writing an event, with its indexes, is as much work as writing this many deliveries.
const EVENT_ROWS: usize = 3;
/// When sizing a commit, this many bytes of payload count as one row.
const BYTES_PER_ROW: usize = 1024;
/// The same goes for this many endpoints of a tile, or conditions that are left to settle.
const MATCHES_PER_ROW: usize = 32;

/// Settings may change faster than a large batch can be routed. So a batch that has been postponed
/// for that may spend this many times the usual work within its transaction.
const SECOND_TRY_FACTOR: usize = 8;

pub(crate) struct Batch {
    pub drafts: Vec<Draft>,
    /// One for each draft.
    pub(super) compressed_data: Vec<Option<CompressedData>>,
    pub(super) routing: Routing,
    /// The size of the body that the drafts came in.
    pub(super) bytes: usize,
    /// Whether a transaction has already found the routing outdated.
    was_rerouted: bool,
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

    /// Returns the batch's routing by the `current` snapshot, or `None` if bringing it up to date
    /// would be too much work for a transaction. `work_spent` is what that has already spent so on the
    /// organization's batches.
    pub(super) fn routing_by(
        &self,
        current: &Arc<Snapshot>,
        work_spent: &mut usize,
        defaults: &EventDefaults,
    ) -> Option<Cow<'_, Routing>> {
        if Arc::ptr_eq(self.routing.snapshot(), current) {
            return Some(Cow::Borrowed(&self.routing));
        }
        let factor = if self.was_rerouted {
            SECOND_TRY_FACTOR
        } else {
            1
        };
        let mut try_spend = |work: usize| {
            let fits = *work_spent + work <= factor * MAX_QUICK_WORK;
            if fits {
                *work_spent += work;
            }
            fits
        };

        if try_spend(routing_work(
            &current.routes,
            current.has_filters,
            &self.drafts,
            self.bytes,
        )) {
            return Some(Cow::Owned(Routing::new(
                current.clone(),
                &self.drafts,
                None,
                defaults,
            )));
        }

        // Finding the endpoints that have changed takes a look at each.
        if !try_spend(current.endpoints.len()) {
            return None;
        }
        let changed = self.routing.changed_in(current);
        let has_filters = changed.endpoints().any(|target| target.filter().is_some());
        if !try_spend(routing_work(
            &changed,
            has_filters,
            &self.drafts,
            self.bytes,
        )) {
            return None;
        }
        let mut routing = self.routing.clone();
        routing.revise(current.clone(), &self.drafts, defaults);
        Some(Cow::Owned(routing))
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
        let resources = self.drafts.iter().filter(|draft| draft.resource.is_some());
        EVENT_ROWS * self.drafts.len()
            + resources.count()
            + delivery_rows
            + self.bytes / BYTES_PER_ROW
    }
}
