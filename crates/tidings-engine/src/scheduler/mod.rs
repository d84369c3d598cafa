//! Decides which delivery is attempted next.
//!
//! The store is the truth; each endpoint's *lane* is a bounded window on it. The caller reports
//! what happened and asks [`Scheduler::next`] what to do. The scheduler promises:
//!
//! - in the partitions that it holds, every waiting delivery that it was told of is started once it
//!   is due;
//! - none is started again until its outcome is recorded;
//! - no endpoint or organization exceeds its concurrency or its rate, and memory stays within its
//!   budget;
//! - nothing is started for an endpoint that is paused or held;
//! - an ordered endpoint's live delivery starts only when all before it have ended, and so does one
//!   of a replay;
//! - a delivery that has expired is not started, spends no rate and holds up no other;
//! - an endpoint with nothing waiting has no lane, and far-off retries cost one timer.

mod lane;
mod pace;
mod positions;
mod queue;
mod rate;
mod share;
mod terms;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use lane::Lane;
pub use positions::Gap;
use positions::Positions;
use rate::Meter;
pub use rate::Rate;
use share::Share;
pub use terms::*;

use crate::{EndpointSerial, OrganizationSerial, Partitions, Time, health::LONGEST_HOLD};

/// A refill stops reading at this size, and may pass it by one event.
const REFILL_BYTES: usize = 1 << 20;
const REFILLS_AT_ONCE: usize = 2;
const PAUSE_AFTER_FAILED_REFILL: Duration = Duration::from_secs(1);

struct Organization<S> {
    settings: Option<Arc<S>>,
    lanes: BTreeSet<EndpointSerial>,
    meter: Meter,
}

pub struct Scheduler<S, T> {
    organizations: HashMap<OrganizationSerial, Organization<S>>,
    lanes: HashMap<EndpointSerial, Lane<T>>,
    positions: Positions,
    timers: BTreeSet<(Time, EndpointSerial)>,
    /// Of organizations that wait for their rate.
    openings: BTreeSet<(Time, OrganizationSerial)>,
    slots: Share,
    memory: Share,
    refills: usize,
    retention: Retention,
    /// Deliveries that lanes have found expired, for the next [`Command::Expire`].
    expired: Vec<T>,
}

impl<S: Settings, T> Scheduler<S, T> {
    /// It holds no partition yet.
    pub fn new(capacity: Capacity) -> Self {
        Self {
            organizations: HashMap::new(),
            lanes: HashMap::new(),
            positions: Positions::default(),
            timers: BTreeSet::new(),
            openings: BTreeSet::new(),
            slots: Share::new(capacity.slots, 1),
            memory: Share::new(capacity.bytes, 2 * REFILL_BYTES),
            refills: 0,
            retention: Retention::default(),
            expired: Vec::new(),
        }
    }

    pub fn in_flight(&self) -> usize {
        self.slots.used()
    }

    /// When [`Scheduler::next`] will have something to do even if nothing is reported.
    pub fn deadline(&self) -> Option<Time> {
        let firsts = [
            self.timers.first().map(|timer| timer.0),
            self.openings.first().map(|opening| opening.0),
        ];
        firsts.into_iter().flatten().min()
    }

    /// The lanes have been told of the stream up to here.
    pub fn seen(&self, organization: OrganizationSerial) -> i64 {
        self.positions.seen(organization)
    }

    /// Applies settings, unless newer ones are known. No attempt is started with older ones after
    /// this.
    pub fn configure(&mut self, settings: &Arc<S>, now: Time) {
        let organization = self.organization(settings.organization());
        if organization
            .settings
            .as_ref()
            .is_some_and(|known| known.version() >= settings.version())
        {
            return;
        }
        (organization.settings, organization.meter.rate) =
            (Some(settings.clone()), settings.rate());
        for endpoint in Vec::from_iter(organization.lanes.iter().copied()) {
            self.change_lane(settings.organization(), endpoint, now, |lane, memory| {
                lane.configure(settings.lane(endpoint), memory);
            });
        }
        self.limit(settings.organization(), now);
    }

    /// Until this is called, nothing expires.
    pub fn set_retention(&mut self, retention: Retention, now: Time) {
        if retention != self.retention {
            self.retention = retention;
            self.change_all_lanes(now, |lane, _| lane.recheck_order());
        }
    }

    /// Retention has removed some of the endpoint's deliveries from the store.
    pub fn swept(&mut self, endpoint: EndpointSerial, now: Time) {
        if let Some(lane) = self.lanes.get_mut(&endpoint) {
            lane.recheck_order();
            self.settle(endpoint, now);
        }
    }

    /// The clock was set back by `step`, to `now`. Rates and holds go on as if it had not been.
    pub fn set_back(&mut self, step: Duration, now: Time) {
        self.change_all_lanes(now, |lane, _| lane.set_back(step));
        self.openings.clear();
        for organization in BTreeSet::from_iter(self.organizations.keys().copied()) {
            self.organization(organization).meter.set_back(step);
            self.limit(organization, now);
        }
    }

    /// Times in the store were corrected, so what the lanes have in memory is read again.
    pub fn reread(&mut self, now: Time) {
        self.change_all_lanes(now, |lane, memory| lane.reread(now + LONGEST_HOLD, memory));
    }

    /// A commit gave `sequences` to events and made these deliveries, under these settings.
    pub fn committed(
        &mut self,
        settings: &Arc<S>,
        sequences: RangeInclusive<i64>,
        deliveries: impl IntoIterator<Item = (EndpointSerial, Item<T>)>,
        now: Time,
    ) {
        self.configure(settings, now);
        let (organization, seen) = (
            settings.organization(),
            self.positions.seen(settings.organization()),
        );
        if !self.positions.holds(organization) || *sequences.start() > seen + 1 {
            return self.heard(organization, *sequences.end());
        }
        self.positions.advance(organization, *sequences.end());
        for (endpoint, item) in deliveries
            .into_iter()
            .filter(|(_, item)| item.sequence > seen)
        {
            let epoch = settings.lane(endpoint).map(|lane| lane.epoch);
            self.change_lane(organization, endpoint, now, |lane, memory| {
                if lane.settings.map(|settings| settings.epoch) == epoch {
                    lane.offer(item, memory, now);
                } else {
                    lane.queue(Track::Live).note_stored(Time::EPOCH);
                }
            });
        }
    }

    /// Deliveries among `sequences` were resent or replayed. None may be past [`Scheduler::seen`].
    pub fn requeued(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        sequences: RangeInclusive<i64>,
        now: Time,
    ) {
        self.change_lane(organization, endpoint, now, |lane, memory| {
            lane.requeued(&sequences, memory)
        });
    }

    /// A commit, perhaps on another node, took the stream to `head`.
    pub fn heard(&mut self, organization: OrganizationSerial, head: i64) {
        self.positions.hear(organization, head);
    }

    /// Also if the store could not be read.
    pub fn caught_up(&mut self) {
        self.positions.read();
    }

    /// From now on it sends for these partitions alone. `gained` is what the store had for the new
    /// ones.
    pub fn hold(&mut self, held: Partitions, gained: Inventory, now: Time) {
        for (organization, head) in gained.heads {
            self.positions.advance(organization, head);
        }
        self.positions.hold(held);
        for endpoint in BTreeSet::from_iter(self.lanes.keys().copied()) {
            self.settle(endpoint, now);
        }
        for (organization, endpoint, hold) in gained.holds {
            self.change_lane(organization, endpoint, now, |lane, memory| {
                lane.hold(hold, memory)
            });
        }
        for (organization, endpoint, track, due) in gained.backlogs {
            self.change_lane(organization, endpoint, now, |lane, _| {
                lane.queue(track).note_stored(due);
                lane.meter.assume_spent(now);
            });
            self.organization(organization).meter.assume_spent(now);
            self.limit(organization, now);
        }
    }

    pub fn occupancy(&self) -> Occupancy {
        let partition = |lane: &Lane<T>| Partitions::of(lane.organization);
        Occupancy {
            busy: self
                .lanes
                .values()
                .map(partition)
                .chain([self.positions.being_read()])
                .collect(),
            slow: self
                .lanes
                .values()
                .filter(|lane| lane.may_hang())
                .map(partition)
                .collect(),
        }
    }

    /// `None` if the store could not be read.
    pub fn refilled(&mut self, refill: &Refill, result: Option<Refilled<S, T>>, now: Time) {
        self.refills -= 1;
        if let Some(result) = &result {
            self.configure(&result.settings, now);
        }
        self.change_lane(refill.organization, refill.endpoint, now, |lane, memory| {
            let (items, next_due) = match result {
                None => (Vec::new(), Some(now + PAUSE_AFTER_FAILED_REFILL)),
                // The endpoint is deleted, with all that it had waiting.
                Some(_) if lane.settings.is_none() => (Vec::new(), None),
                Some(result)
                    if lane.settings != result.settings.lane(refill.endpoint)
                        || lane.is_in_order(refill.track) != refill.is_in_order =>
                {
                    (Vec::new(), Some(Time::EPOCH))
                }
                Some(result) => (result.items, result.next_due),
            };
            lane.end_refill(refill.track, items, next_due, memory, now);
        });
    }

    /// An attempt ended, which frees its slot.
    pub fn attempted(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        how: Attempted,
        now: Time,
    ) {
        self.slots.give_back(organization, 1);
        self.change_lane(organization, endpoint, now, |lane, memory| {
            lane.attempted(how, memory)
        });
    }

    /// An attempt's outcome is in the store.
    pub fn recorded(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        sequence: i64,
        retry_at: Option<Time>,
        now: Time,
    ) {
        let retention = self.retention;
        self.change_lane(organization, endpoint, now, |lane, memory| {
            lane.recorded(sequence, retry_at, retention, memory);
        });
    }

    /// Call until it returns `None`, after every report and at the [`Scheduler::deadline`].
    pub fn next(&mut self, now: Time) -> Option<Command<S, T>> {
        while let Some(&(_, endpoint)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.settle(endpoint, now);
        }
        while let Some(&(_, organization)) = self.openings.first().filter(|(due, _)| *due <= now) {
            self.openings.pop_first();
            self.limit(organization, now);
        }
        self.next_attempt(now)
            .or_else(|| self.next_expiry())
            .or_else(|| self.next_refill(now).map(Command::Refill))
            .or_else(|| self.positions.next().map(Command::CatchUp))
    }

    fn next_attempt(&mut self, now: Time) -> Option<Command<S, T>> {
        let (organization, endpoint, delivery) = loop {
            let endpoint = self.slots.next()?;
            let lane = self.lanes.get_mut(&endpoint)?;
            match lane.start(self.retention, &mut self.expired, now) {
                Some(delivery) => break (lane.organization, endpoint, delivery),
                // All that it had ready has expired.
                None => self.settle(endpoint, now),
            }
        };
        self.slots.take(organization, 1);
        self.settle(endpoint, now);

        let owner = self.organization(organization);
        let settings = owner.settings.clone()?;
        if owner.meter.rate.is_some() {
            owner.meter.count(now);
            self.limit(organization, now);
        }
        Some(Command::Attempt {
            settings,
            endpoint,
            delivery,
        })
    }

    fn next_expiry(&mut self) -> Option<Command<S, T>> {
        let expired = std::mem::take(&mut self.expired);
        (!expired.is_empty()).then_some(Command::Expire(expired))
    }

    fn next_refill(&mut self, now: Time) -> Option<Refill> {
        while self.refills < REFILLS_AT_ONCE {
            let endpoint = self.memory.next()?;
            let lane = self.lanes.get_mut(&endpoint)?;
            // Its window may have shrunk while it stood in line.
            let Some((track, max_items)) = lane.begin_refill(&self.memory, now) else {
                continue;
            };
            let refill = Refill {
                organization: lane.organization,
                endpoint,
                track,
                is_in_order: lane.is_in_order(track),
                retention: self.retention,
                now,
                through: self.positions.seen(lane.organization),
                skip: lane.sequences().collect(),
                max_items,
                max_bytes: REFILL_BYTES,
            };
            self.refills += 1;
            self.settle(endpoint, now);
            return Some(refill);
        }
        None
    }

    /// An organization that is ahead of its rate may have no slot until that opens again.
    fn limit(&mut self, organization: OrganizationSerial, now: Time) {
        let owner = self.organization(organization);
        let opening = owner.meter.opens_at().filter(|&time| time > now);
        let usual = owner
            .settings
            .as_ref()
            .and_then(|settings| settings.max_concurrency());
        self.slots
            .set_limit(organization, opening.map_or(usual, |_| Some(0)));
        self.openings
            .extend(opening.map(|time| (time, organization)));
    }

    fn organization(&mut self, serial: OrganizationSerial) -> &mut Organization<S> {
        let new = || Organization {
            settings: None,
            lanes: BTreeSet::new(),
            meter: Meter::default(),
        };
        self.organizations.entry(serial).or_insert_with(new)
    }

    fn change_lane(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        now: Time,
        change: impl FnOnce(&mut Lane<T>, &mut Share),
    ) {
        if !self.lanes.contains_key(&endpoint) {
            let owner = self.organization(organization);
            owner.lanes.insert(endpoint);
            let lane = Lane::new(
                organization,
                owner
                    .settings
                    .as_ref()
                    .and_then(|settings| settings.lane(endpoint)),
            );
            self.lanes.insert(endpoint, lane);
        }
        self.lanes
            .entry(endpoint)
            .and_modify(|lane| change(lane, &mut self.memory));
        self.settle(endpoint, now);
    }

    fn change_all_lanes(&mut self, now: Time, change: impl Fn(&mut Lane<T>, &mut Share)) {
        for endpoint in BTreeSet::from_iter(self.lanes.keys().copied()) {
            self.lanes
                .entry(endpoint)
                .and_modify(|lane| change(lane, &mut self.memory));
            self.settle(endpoint, now);
        }
    }

    /// Brings a lane's places in line and its timer into step with its state, and forgets it once
    /// it is idle.
    fn settle(&mut self, endpoint: EndpointSerial, now: Time) {
        let Some(lane) = self.lanes.get_mut(&endpoint) else {
            return;
        };
        if !self.positions.holds(lane.organization) {
            lane.give_up(&mut self.memory);
        }
        lane.line_up(endpoint, &mut self.slots, &mut self.memory, now);

        let timer = lane.next_change(now);
        if timer != lane.timer {
            if let Some(due) = std::mem::replace(&mut lane.timer, timer) {
                self.timers.remove(&(due, endpoint));
            }
            self.timers.extend(timer.map(|due| (due, endpoint)));
        }
        if lane.is_idle(now) {
            if let Some(owner) = self.organizations.get_mut(&lane.organization) {
                owner.lanes.remove(&endpoint);
            }
            self.lanes.remove(&endpoint);
        }
    }
}
