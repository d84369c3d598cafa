//! Decides which delivery is attempted next.
//!
//! The store is the truth; each endpoint's *lane* is a bounded window on it. The caller reports what happened and
//! asks [`Scheduler::next`] what to do. The scheduler promises:
//!
//! - in the partitions that it holds, every waiting delivery that it was told of is started once it is due;
//! - none is started again until its outcome is recorded;
//! - no endpoint or organization exceeds its concurrency, and memory stays within its budget;
//! - an endpoint with nothing waiting has no lane, and far-off retries cost one timer.

mod lane;
mod positions;
mod share;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use lane::Lane;
pub use positions::Gap;
use positions::Positions;
use share::Share;

use crate::{EndpointSerial, OrganizationSerial, Partitions, Time};

/// A refill stops reading at this size, and may pass it by one event.
const REFILL_BYTES: usize = 1 << 20;
const REFILLS_AT_ONCE: usize = 2;
const PAUSE_AFTER_FAILED_REFILL: Duration = Duration::from_secs(1);

/// One version of an organization's settings. A newer one replaces it whole.
pub trait Settings {
    fn organization(&self) -> OrganizationSerial;
    fn version(&self) -> i64;
    fn suspended(&self) -> bool;
    fn max_concurrency(&self) -> Option<usize>;
    /// `None` if the endpoint is deleted.
    fn lane(&self, endpoint: EndpointSerial) -> Option<LaneSettings>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneSettings {
    /// Advances when the endpoint's backlog is cut off. Deliveries of an earlier epoch are exhausted.
    pub epoch: i64,
    pub max_concurrency: usize,
}

/// What all organizations share.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Attempts in flight.
    pub slots: usize,
    /// Of deliveries in memory.
    pub bytes: usize,
}

/// A delivery that is due, with what it costs to hold.
#[derive(Debug)]
pub struct Item<T> {
    pub sequence: i64,
    pub bytes: usize,
    pub delivery: T,
}

pub enum Command<S, T> {
    /// Make an attempt; report [`Scheduler::attempted`], and later [`Scheduler::recorded`].
    Attempt { settings: Arc<S>, endpoint: EndpointSerial, delivery: T },
    /// Read the store; report [`Scheduler::refilled`].
    Refill(Refill),
    /// Read the store; report what it had as [`Scheduler::committed`], and then [`Scheduler::caught_up`].
    CatchUp(Vec<Gap>),
}

/// What one snapshot of the store has for some partitions.
#[derive(Debug, Default)]
pub struct Inventory {
    /// Each stream's last sequence.
    pub heads: Vec<(OrganizationSerial, i64)>,
    /// The endpoints that have deliveries waiting, and when the first is due.
    pub backlogs: Vec<(OrganizationSerial, EndpointSerial, Time)>,
}

/// Where work is under way.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// A partition that is no longer held may go to another node once it is not among these.
    pub busy: Partitions,
    /// With an attempt in flight to a receiver that is not known to answer.
    pub slow: Partitions,
}

/// Asks for an endpoint's due deliveries, earliest first.
#[derive(Clone, Debug)]
pub struct Refill {
    pub organization: OrganizationSerial,
    pub endpoint: EndpointSerial,
    pub now: Time,
    /// Later sequences are left out: their commit has yet to be reported, and will bring them.
    pub through: i64,
    /// Sequences that the lane has.
    pub skip: HashSet<i64>,
    pub max_items: usize,
    pub max_bytes: usize,
}

pub struct Refilled<S, T> {
    /// As they were when the items were read.
    pub settings: Arc<S>,
    pub items: Vec<Item<T>>,
    /// Of the earliest delivery that was neither brought nor skipped.
    pub next_due: Option<Time>,
}

/// What an attempt showed of the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// With any status.
    Received,
    TimedOut,
    /// It failed quickly, or was not made.
    None,
}

struct Organization<S> {
    settings: Option<Arc<S>>,
    lanes: HashSet<EndpointSerial>,
}

pub struct Scheduler<S, T> {
    organizations: HashMap<OrganizationSerial, Organization<S>>,
    lanes: HashMap<EndpointSerial, Lane<T>>,
    positions: Positions,
    timers: BTreeSet<(Time, EndpointSerial)>,
    slots: Share,
    memory: Share,
    refills: usize,
}

impl<S: Settings, T> Scheduler<S, T> {
    /// It holds no partition yet.
    pub fn new(capacity: Capacity) -> Self {
        Self {
            organizations: HashMap::new(),
            lanes: HashMap::new(),
            positions: Positions::default(),
            timers: BTreeSet::new(),
            slots: Share::new(capacity.slots, 1),
            memory: Share::new(capacity.bytes, 2 * REFILL_BYTES),
            refills: 0,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.slots.used()
    }

    /// When [`Scheduler::next`] will have something to do even if nothing is reported.
    pub fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Applies settings, unless newer ones are known. No attempt is started with older ones after this.
    pub fn configure(&mut self, settings: &Arc<S>, now: Time) {
        let organization = self.organization(settings.organization());
        if organization.settings.as_ref().is_some_and(|known| known.version() >= settings.version()) {
            return;
        }
        organization.settings = Some(settings.clone());
        let endpoints: Vec<_> = organization.lanes.iter().copied().collect();
        self.slots.set_limit(settings.organization(), settings.max_concurrency());
        for endpoint in endpoints {
            self.change_lane(settings.organization(), endpoint, now, |lane, memory| {
                let (epoch, fresh) = (lane.epoch(), settings.lane(endpoint));
                (lane.settings, lane.held) = (fresh, settings.suspended() && fresh.is_some());
                if lane.held || lane.epoch() != epoch {
                    lane.shed(0, memory);
                }
            });
        }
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
        let (organization, seen) = (settings.organization(), self.positions.seen(settings.organization()));
        if !self.positions.holds(organization) || *sequences.start() > seen + 1 {
            return self.heard(organization, *sequences.end());
        }
        self.positions.advance(organization, *sequences.end());
        for (endpoint, item) in deliveries.into_iter().filter(|(_, item)| item.sequence > seen) {
            let epoch = settings.lane(endpoint).map(|lane| lane.epoch);
            self.change_lane(organization, endpoint, now, |lane, memory| {
                if lane.epoch() == epoch {
                    lane.offer(item, memory, now);
                } else {
                    lane.note_stored(Time::EPOCH);
                }
            });
        }
    }

    /// A commit, perhaps on another node, took the stream to `head`.
    pub fn heard(&mut self, organization: OrganizationSerial, head: i64) {
        self.positions.hear(organization, head);
    }

    /// Also if the store could not be read.
    pub fn caught_up(&mut self) {
        self.positions.read();
    }

    /// From now on it sends for these partitions alone. `gained` is what the store had for the new ones.
    pub fn hold(&mut self, held: Partitions, gained: Inventory, now: Time) {
        for (organization, head) in gained.heads {
            self.positions.advance(organization, head);
        }
        self.positions.hold(held);
        for endpoint in self.lanes.keys().copied().collect::<Vec<_>>() {
            self.settle(endpoint, now);
        }
        for (organization, endpoint, due) in gained.backlogs {
            self.change_lane(organization, endpoint, now, |lane, _| lane.note_stored(due));
        }
    }

    pub fn occupancy(&self) -> Occupancy {
        let partition = |lane: &Lane<T>| Partitions::of(lane.organization);
        Occupancy {
            busy: self.lanes.values().map(partition).chain([self.positions.being_read()]).collect(),
            slow: self.lanes.values().filter(|lane| lane.may_hang()).map(partition).collect(),
        }
    }

    /// `None` if the store could not be read.
    pub fn refilled(&mut self, refill: &Refill, result: Option<Refilled<S, T>>, now: Time) {
        self.refills -= 1;
        if let Some(result) = &result {
            self.configure(&result.settings, now);
        }
        self.change_lane(refill.organization, refill.endpoint, now, |lane, memory| {
            match result {
                None => lane.note_stored(now + PAUSE_AFTER_FAILED_REFILL),
                // The endpoint is deleted, with all that it had waiting.
                Some(_) if lane.settings.is_none() => lane.stored = None,
                Some(result) if lane.held || lane.settings != result.settings.lane(refill.endpoint) => {
                    lane.note_stored(Time::EPOCH);
                }
                Some(Refilled { items, next_due, .. }) => {
                    memory.take(lane.organization, items.iter().map(|item| item.bytes).sum());
                    lane.ready.extend(items);
                    if let Some(due) = next_due {
                        lane.note_stored(due);
                        if due <= refill.now {
                            lane.shed(usize::MAX, memory);
                        }
                    }
                }
            }
            lane.ready.extend(lane.arrivals.take().into_iter().flatten());
        });
    }

    /// An attempt ended, which frees its slot.
    pub fn attempted(&mut self, organization: OrganizationSerial, endpoint: EndpointSerial, answer: Answer, now: Time) {
        self.slots.give_back(organization, 1);
        self.change_lane(organization, endpoint, now, |lane, memory| {
            lane.in_flight -= 1;
            lane.learn(answer);
            if answer == Answer::TimedOut {
                lane.shed(lane.window(memory), memory);
            }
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
        self.change_lane(organization, endpoint, now, |lane, memory| {
            memory.give_back(organization, lane.started.remove(&sequence).unwrap_or(0));
            if let Some(due) = retry_at {
                lane.note_stored(due);
            }
        });
    }

    /// Call until it returns `None`, after every report and at the [`Scheduler::deadline`].
    pub fn next(&mut self, now: Time) -> Option<Command<S, T>> {
        while let Some(&(_, endpoint)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.settle(endpoint, now);
        }
        self.next_attempt(now)
            .or_else(|| self.next_refill(now).map(Command::Refill))
            .or_else(|| self.positions.next().map(Command::CatchUp))
    }

    fn next_attempt(&mut self, now: Time) -> Option<Command<S, T>> {
        let endpoint = self.slots.next()?;
        let lane = self.lanes.get_mut(&endpoint)?;
        lane.slot_place = None;
        let settings = self.organizations.get(&lane.organization)?.settings.clone()?;
        let Item { sequence, bytes, delivery } = lane.ready.pop_front()?;
        lane.started.insert(sequence, bytes);
        lane.in_flight += 1;
        self.slots.take(lane.organization, 1);
        self.settle(endpoint, now);
        Some(Command::Attempt { settings, endpoint, delivery })
    }

    fn next_refill(&mut self, now: Time) -> Option<Refill> {
        if self.refills == REFILLS_AT_ONCE {
            return None;
        }
        let endpoint = self.memory.next()?;
        let lane = self.lanes.get_mut(&endpoint)?;
        (lane.refill_place, lane.stored, lane.arrivals) = (None, None, Some(Vec::new()));
        self.refills += 1;
        let refill = Refill {
            organization: lane.organization,
            endpoint,
            now,
            through: self.positions.seen(lane.organization),
            skip: lane.ready.iter().map(|item| item.sequence).chain(lane.started.keys().copied()).collect(),
            max_items: lane.window(&self.memory).saturating_sub(lane.ready.len()).max(1),
            max_bytes: REFILL_BYTES,
        };
        self.settle(endpoint, now);
        Some(refill)
    }

    fn organization(&mut self, serial: OrganizationSerial) -> &mut Organization<S> {
        self.organizations.entry(serial).or_insert_with(|| Organization { settings: None, lanes: HashSet::new() })
    }

    fn change_lane(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        now: Time,
        change: impl FnOnce(&mut Lane<T>, &mut Share),
    ) {
        if !self.lanes.contains_key(&endpoint) {
            let (mut lane, owner) = (Lane::new(organization), self.organization(organization));
            owner.lanes.insert(endpoint);
            lane.settings = owner.settings.as_ref().and_then(|settings| settings.lane(endpoint));
            lane.held = lane.settings.is_some() && owner.settings.as_ref().is_some_and(|settings| settings.suspended());
            self.lanes.insert(endpoint, lane);
        }
        self.lanes.entry(endpoint).and_modify(|lane| change(lane, &mut self.memory));
        self.settle(endpoint, now);
    }

    /// Brings a lane's places in line and its timer into step with its state, and forgets it once it is idle.
    fn settle(&mut self, endpoint: EndpointSerial, now: Time) {
        let Some(lane) = self.lanes.get_mut(&endpoint) else { return };
        if !self.positions.holds(lane.organization) {
            lane.shed(0, &mut self.memory);
            lane.stored = None;
        }
        let (slot, refill) = (lane.wants_slot(), lane.wants_refill(&self.memory, now));
        self.slots.line_up(lane.organization, endpoint, &mut lane.slot_place, slot);
        self.memory.line_up(lane.organization, endpoint, &mut lane.refill_place, refill);

        let timer = lane.stored.filter(|&due| due > now);
        if timer != lane.timer {
            if let Some(due) = std::mem::replace(&mut lane.timer, timer) {
                self.timers.remove(&(due, endpoint));
            }
            self.timers.extend(timer.map(|due| (due, endpoint)));
        }
        if lane.is_idle() {
            if let Some(owner) = self.organizations.get_mut(&lane.organization) {
                owner.lanes.remove(&endpoint);
            }
            self.lanes.remove(&endpoint);
        }
    }
}
