//! What the scheduler is told, and what it asks for.

use std::{collections::HashSet, sync::Arc, time::Duration};

#[cfg(doc)]
use super::Scheduler;
use super::{Gap, Rate};
use crate::{EndpointSerial, OrganizationSerial, Partitions, Time};

/// One version of an organization's settings. A newer one replaces it whole.
pub trait Settings {
    fn organization(&self) -> OrganizationSerial;
    fn version(&self) -> i64;
    fn max_concurrency(&self) -> Option<usize>;
    fn rate(&self) -> Option<Rate>;
    /// `None` if the endpoint is deleted.
    fn lane(&self, endpoint: EndpointSerial) -> Option<LaneSettings>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneSettings {
    /// Advances when the endpoint's backlog is cut off. Deliveries of an earlier epoch are
    /// exhausted.
    pub epoch: i64,
    /// Advances when the receiver gets a fresh start. A [`Hold`] of an earlier generation is over.
    pub generation: i64,
    pub max_concurrency: usize,
    pub rate: Option<Rate>,
    /// Also if its organization is suspended.
    pub is_paused: bool,
    pub is_ordered: bool,
}

/// An endpoint's deliveries wait in three lines, which take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    /// As they were published. An ordered endpoint gets these by sequence.
    Live,
    /// Resent, and in no order.
    Resent,
    /// Replayed. An ordered endpoint gets these by sequence too, but they and the live ones never
    /// wait for each other.
    Replayed,
}

impl Track {
    pub const ALL: [Self; 3] = [Self::Live, Self::Resent, Self::Replayed];
}

/// How long after its event's acceptance a delivery is given up. With `None`, nothing expires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention(pub Option<Duration>);

impl Retention {
    pub fn has_expired(self, accepted_at: Time, now: Time) -> bool {
        self.0
            .is_some_and(|retention| accepted_at + retention <= now)
    }

    /// When a delivery that is `due` then stops waiting, either to be attempted or because it has
    /// expired.
    pub fn end_of_wait(self, accepted_at: Time, due: Time) -> Time {
        self.0
            .map_or(due, |retention| due.min(accepted_at + retention))
    }
}

/// A receiver has asked for a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub generation: i64,
    pub until: Time,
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
    /// The time from which its retention counts.
    pub accepted_at: Time,
    pub bytes: usize,
    pub delivery: T,
}

pub enum Command<S, T> {
    /// Make an attempt; report [`Scheduler::attempted`] and [`Scheduler::recorded`], in either
    /// order.
    Attempt {
        settings: Arc<S>,
        endpoint: EndpointSerial,
        delivery: T,
    },
    /// Give these up without an attempt; report [`Scheduler::recorded`] for each.
    Expire(Vec<T>),
    /// Read the store; report [`Scheduler::refilled`].
    Refill(Refill),
    /// Read the store; report what it had as [`Scheduler::committed`], and then
    /// [`Scheduler::caught_up`].
    CatchUp(Vec<Gap>),
}

/// What one snapshot of the store has for some partitions.
#[derive(Debug, Default)]
pub struct Inventory {
    /// Each stream's last sequence.
    pub heads: Vec<(OrganizationSerial, i64)>,
    /// The endpoints that have deliveries waiting, and when the first is due.
    pub backlogs: Vec<(OrganizationSerial, EndpointSerial, Track, Time)>,
    pub holds: Vec<(OrganizationSerial, EndpointSerial, Hold)>,
}

/// Where work is under way.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// A partition that is no longer held may go to another node once it is not among these.
    pub busy: Partitions,
    /// With an attempt in flight to a receiver that is not known to answer.
    pub slow: Partitions,
}

/// Asks for the due deliveries of one track, earliest first.
#[derive(Clone, Debug)]
pub struct Refill {
    pub organization: OrganizationSerial,
    pub endpoint: EndpointSerial,
    pub track: Track,
    /// By sequence instead, and none past the first that is not due. One that has expired then
    /// counts as due, since the others wait for it.
    pub is_in_order: bool,
    pub retention: Retention,
    pub now: Time,
    /// Later sequences are left out: their commit has yet to be reported, and will bring them.
    pub through: i64,
    /// Sequences that the lane has.
    pub skip: HashSet<i64>,
    pub max_items: usize,
    pub max_bytes: usize,
}

impl Refill {
    /// Whether nothing may be read past a skipped sequence.
    ///
    /// A replay can queue a delivery again while the lane still has it from an earlier attempt or
    /// resend. The rest of an ordered replay must wait for that one, and the lane asks again once
    /// it has let go of it.
    pub fn stops_at_skipped(&self) -> bool {
        self.is_in_order && self.track == Track::Replayed
    }
}

pub struct Refilled<S, T> {
    /// As they were when the items were read.
    pub settings: Arc<S>,
    pub items: Vec<Item<T>>,
    /// Of the first delivery that was neither brought nor skipped.
    pub next_due: Option<Time>,
}

#[derive(Clone, Copy, Debug)]
pub struct Attempted {
    pub sequence: i64,
    pub answer: Answer,
    /// The delivery will not be retried, so the next in order need not wait for the record.
    pub has_ended: bool,
    pub hold: Option<Hold>,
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
