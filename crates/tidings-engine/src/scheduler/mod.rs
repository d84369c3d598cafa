//! Decides which delivery is attempted next.
//!
//! The scheduler is a state machine with no IO and no clock. Its caller reports what has happened,
//! mostly through the methods named `on_…`, and then asks [`Scheduler::next_command`] what to do.
//! The store is the source of truth: the scheduler may drop any delivery from memory, as long as it
//! remembers to read it again.
//!
//! # Terms
//!
//! - A *lane* is one endpoint's state in the scheduler: a bounded window on the deliveries that
//!   wait for it in the store, and whatever holds them back.
//! - A *track* is one of a lane's three queues: live, resent or replayed deliveries. See [`Track`].
//! - A *refill* is a read of the store that brings one track's due deliveries into memory.
//! - A *slot* is the right to have one attempt in flight. All organizations share the slots and the
//!   memory.
//! - A *stream* is one organization's events, numbered by *sequence*. Its *head* is its last
//!   sequence.
//! - A *gap* is a part of a stream whose deliveries the lanes have not been told of. See [`Gap`].
//! - A *sort* is a write that puts an endpoint's new deliveries into their
//!   [key queues](crate::key_order).
//! - A *hold* is a pause that a receiver has asked for with `Retry-After`.
//! - An endpoint's *epoch* advances when its backlog is given up, which ends all its waiting
//!   deliveries at once.
//! - An endpoint's *generation* advances when its receiver gets a fresh start, which ends any hold.
//!
//! # Guarantees
//!
//! - In the [partitions](crate::Partitions) that the scheduler holds, every waiting delivery that
//!   it was told of is started once it is due.
//! - No delivery is started again until its outcome is recorded.
//! - No endpoint or organization exceeds its concurrency or its rate, and memory stays within its
//!   budget.
//! - The last sixteenth of the memory holds no events. So however large the events are on which
//!   others hang, an organization that holds nothing can start a delivery.
//! - Nothing is started for an endpoint that is paused or held.
//! - An ordered endpoint's live delivery starts only when all before it have ended. The same goes
//!   for the deliveries of a replay.
//! - With an order by key, the same holds for each key by itself, and no two attempts in flight have
//!   the same key.
//! - A [batch](crate::batch) keeps to its limits, and is one attempt as far as slots and rates go.
//!   A stored batch is started with the members that it had, unless its limits have shrunk.
//! - A delivery that has expired is not started, spends no rate and holds up no other.
//! - An endpoint with nothing waiting has no lane, and far-off retries cost one timer.
//!
//! # Layout
//!
//! `reports.rs` has the scheduler's inputs and `commands.rs` its outputs. This file has its state,
//! and the bookkeeping that follows every change to a lane. `eviction.rs` frees what is idle.

mod commands;
mod eviction;
mod fair_share;
mod interface;
mod lane;
mod positions;
mod queue;
mod rate;
mod receiver_limits;
mod reports;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use fair_share::FairShare;
pub use interface::*;
use lane::Lane;
pub use positions::Gap;
use positions::StreamPositions;
pub use rate::{Rate, RateLimiter};

use crate::{EndpointSerial, OrganizationSerial, Partitions, Time};

/// A refill stops reading at this size, and may pass it by one event.
const REFILL_BYTES: usize = 1 << 20;
const MAX_CONCURRENT_REFILLS: usize = 2;
const PAUSE_AFTER_FAILED_REFILL: Duration = Duration::from_secs(1);

/// What the scheduler knows of one organization.
struct OrganizationState<S> {
    /// The newest settings that were reported. They are `None` if none were, or if they have been
    /// evicted and not reported again.
    settings: Option<Arc<S>>,
    /// The organization's endpoints that have a lane.
    lanes: BTreeSet<EndpointSerial>,
    rate_limiter: RateLimiter,
}

/// `S` is the caller's type for an organization's [`Settings`]. `T` is its type for a delivery.
pub struct Scheduler<S, T> {
    organizations: HashMap<OrganizationSerial, OrganizationState<S>>,
    /// The version of the settings that each evicted organization had. Older ones may still be on
    /// their way to the scheduler.
    evicted_versions: HashMap<OrganizationSerial, i64>,
    lanes: HashMap<EndpointSerial, Lane<T>>,
    positions: StreamPositions,
    /// When to look at a lane again because time has passed. A lane has at most one timer.
    lane_timers: BTreeSet<(Time, EndpointSerial)>,
    /// When each organization that is ahead of its rate may start an attempt again.
    rate_timers: BTreeSet<(Time, OrganizationSerial)>,
    /// Shares out the attempts in flight.
    slots: FairShare,
    /// Shares out the bytes of deliveries in memory.
    memory: FairShare,
    refills_in_flight: usize,
    retention: Retention,
    /// Deliveries that lanes have found expired, for the next [`Command::Expire`].
    expired: Vec<T>,
    /// The sorts that lanes have asked for, and that the caller has yet to be given.
    sorts: Vec<Sort>,
}

impl<S: Settings, T: Deliverable> Scheduler<S, T> {
    /// Creates a scheduler that holds no partition, and so sends nothing until
    /// [`Scheduler::set_partitions`] is called.
    pub fn new(capacity: Capacity) -> Self {
        Self {
            organizations: HashMap::new(),
            evicted_versions: HashMap::new(),
            lanes: HashMap::new(),
            positions: StreamPositions::default(),
            lane_timers: BTreeSet::new(),
            rate_timers: BTreeSet::new(),
            slots: FairShare::new(capacity.slots, 1),
            memory: FairShare::new(capacity.bytes, 2 * REFILL_BYTES),
            refills_in_flight: 0,
            retention: Retention::default(),
            expired: Vec::new(),
            sorts: Vec::new(),
        }
    }

    /// Returns the number of attempts in flight.
    pub fn in_flight(&self) -> usize {
        self.slots.used()
    }

    /// Returns when [`Scheduler::next_command`] will have something to do even if nothing is
    /// reported.
    pub fn deadline(&self) -> Option<Time> {
        let first_lane_timer = self.lane_timers.first().map(|&(due, _)| due);
        let first_rate_timer = self.rate_timers.first().map(|&(due, _)| due);
        first_lane_timer.into_iter().chain(first_rate_timer).min()
    }

    /// Returns the sequence up to which the lanes have been told of the organization's stream.
    pub fn last_seen_sequence(&self, organization: OrganizationSerial) -> i64 {
        self.positions.last_seen(organization)
    }

    /// Returns the partitions in which work is under way.
    pub fn occupancy(&self) -> Occupancy {
        let mut busy = self.positions.partitions_being_read();
        let mut slow = Partitions::NONE;
        for lane in self.lanes.values() {
            let partition = Partitions::of(lane.organization);
            busy = busy | partition;
            if lane.may_hang() {
                slow = slow | partition;
            }
        }
        Occupancy { busy, slow }
    }

    /// Returns the organization's state, which is created on first use.
    fn organization_mut(&mut self, serial: OrganizationSerial) -> &mut OrganizationState<S> {
        self.organizations
            .entry(serial)
            .or_insert_with(|| OrganizationState {
                settings: None,
                lanes: BTreeSet::new(),
                rate_limiter: RateLimiter::default(),
            })
    }

    /// Sets how many slots the organization may have: its maximum concurrency, or none at all while
    /// it is ahead of its rate.
    fn update_slot_limit(&mut self, organization: OrganizationSerial, now: Time) {
        let state = self.organization_mut(organization);
        let next_start = state.rate_limiter.next_start();
        let max_concurrency = state
            .settings
            .as_ref()
            .and_then(|settings| settings.max_concurrency());

        match next_start {
            Some(next_start) if next_start > now => {
                self.slots.set_limit(organization, Some(0));
                self.rate_timers.insert((next_start, organization));
            }
            _ => self.slots.set_limit(organization, max_concurrency),
        }
    }

    /// Returns the endpoints that have a lane. They are sorted, so that the same reports always
    /// lead to the same commands.
    fn endpoints_with_lanes(&self) -> BTreeSet<EndpointSerial> {
        self.lanes.keys().copied().collect()
    }

    /// Applies `update` to the endpoint's lane, which is created if need be, and then reconciles
    /// the lane. `update` is also given the shared memory, to account for what the lane takes or
    /// frees.
    fn update_lane(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        now: Time,
        update: impl FnOnce(&mut Lane<T>, &mut FairShare),
    ) {
        if !self.lanes.contains_key(&endpoint) {
            self.create_lane(organization, endpoint);
        }
        if let Some(lane) = self.lanes.get_mut(&endpoint) {
            update(lane, &mut self.memory);
        }
        self.reconcile_lane(endpoint, now);
    }

    fn create_lane(&mut self, organization: OrganizationSerial, endpoint: EndpointSerial) {
        let state = self.organization_mut(organization);
        state.lanes.insert(endpoint);
        let settings = state
            .settings
            .as_ref()
            .and_then(|settings| settings.lane(endpoint));
        self.lanes
            .insert(endpoint, Lane::new(organization, settings));
    }

    fn update_all_lanes(&mut self, now: Time, update: impl Fn(&mut Lane<T>, &mut FairShare)) {
        for endpoint in self.endpoints_with_lanes() {
            if let Some(lane) = self.lanes.get_mut(&endpoint) {
                update(lane, &mut self.memory);
            }
            self.reconcile_lane(endpoint, now);
        }
    }

    /// Brings a lane's requests for slots and memory, and its timer, into step with its state.
    /// Removes the lane once it is idle. This must follow every change to a lane.
    fn reconcile_lane(&mut self, endpoint: EndpointSerial, now: Time) {
        let Some(lane) = self.lanes.get_mut(&endpoint) else {
            return;
        };
        if !self.positions.holds(lane.organization) {
            lane.abandon(&mut self.memory);
        }
        lane.update_requests(endpoint, &mut self.slots, &mut self.memory, now);

        let new_timer = lane.next_wakeup(now);
        if new_timer != lane.timer {
            if let Some(due) = lane.timer {
                self.lane_timers.remove(&(due, endpoint));
            }
            if let Some(due) = new_timer {
                self.lane_timers.insert((due, endpoint));
            }
            lane.timer = new_timer;
        }

        if lane.is_idle(now) {
            if let Some(state) = self.organizations.get_mut(&lane.organization) {
                state.lanes.remove(&endpoint);
            }
            self.lanes.remove(&endpoint);
        }
    }
}
