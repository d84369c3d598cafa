//! The types that pass between the scheduler and its caller: what it is told, and what it asks for.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::{positions::Gap, rate::Rate};
use crate::{
    EndpointSerial, OrganizationSerial, Partitions, Time,
    batch::{BatchMember, Batching},
    key_order::{OrderBy, OrderKey},
};

#[cfg(doc)]
use super::Scheduler;

/// One version of an organization's settings. A newer version replaces it whole.
pub trait Settings {
    fn organization(&self) -> OrganizationSerial;

    fn version(&self) -> i64;

    /// Returns the limit on attempts in flight to all the organization's endpoints together.
    fn max_concurrency(&self) -> Option<usize>;

    /// Returns the rate limit for all the organization's endpoints together.
    fn rate(&self) -> Option<Rate>;

    /// Returns the endpoint's settings, or `None` if it is deleted or nothing is ever sent to it.
    fn lane(&self, endpoint: EndpointSerial) -> Option<LaneSettings>;
}

/// What the scheduler needs to know of one endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneSettings {
    /// Advances when the endpoint's backlog is given up. Deliveries of an earlier epoch are
    /// exhausted.
    pub epoch: i64,
    /// Advances when the receiver gets a fresh start. A [`RetryAfter`] of an earlier generation is
    /// over.
    pub generation: i64,
    pub max_concurrency: usize,
    pub rate: Option<Rate>,
    /// The endpoint is paused, or its organization is suspended.
    pub is_paused: bool,
    pub is_ordered: bool,
    pub order_by: Option<OrderBy>,
    pub batching: Option<Batching>,
}

/// One of the three queues in which an endpoint's deliveries wait. The tracks take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    /// Deliveries of events as they were published. An ordered endpoint gets these by sequence.
    Live,
    /// Deliveries that were resent. They go in no particular order.
    Resent,
    /// Deliveries that were replayed. An ordered endpoint gets these by sequence too, but they and
    /// the live ones never wait for each other.
    Replayed,
}

impl Track {
    pub const ALL: [Self; 3] = [Self::Live, Self::Resent, Self::Replayed];
}

/// How long after its event's acceptance a delivery is given up. With `None`, nothing expires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention(pub Option<Duration>);

impl Retention {
    /// Returns the retention of a delivery that is kept for at least `min`.
    pub fn at_least(self, min: Duration) -> Self {
        Self(self.0.map(|retention| retention.max(min)))
    }

    pub fn has_expired(self, accepted_at: Time, now: Time) -> bool {
        self.0
            .is_some_and(|retention| accepted_at + retention <= now)
    }

    /// Returns when a delivery stops waiting: at `due`, or when it expires if that is sooner.
    pub fn end_of_wait(self, accepted_at: Time, due: Time) -> Time {
        match self.0 {
            Some(retention) => due.min(accepted_at + retention),
            None => due,
        }
    }
}

/// A pause that a receiver has asked for. Holds are ordered by generation, and then by their end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RetryAfter {
    /// The endpoint's generation when the attempt that got this answer began.
    pub generation: i64,
    pub until: Time,
}

/// What all organizations share.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// How many attempts may be in flight.
    pub slots: usize,
    /// How many bytes of deliveries may be in memory. A sixteenth of it must be well over the 2 MiB
    /// that a refill needs free, or those who hold nothing could not refill while it is scarce.
    pub bytes: usize,
}

/// The caller's type for a delivery, which the scheduler stores and hands back.
pub trait Deliverable {
    /// Lets go of the delivery's event, which its attempt must then read from the store. Returns
    /// what the delivery costs to keep in memory now.
    fn drop_event(&mut self) -> usize;

    /// The least time for which the delivery is kept, however short the server's retention is.
    fn min_retention(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns the delivery's key. It is asked before the event is dropped.
    fn order_key(&self, order_by: OrderBy) -> Option<OrderKey>;

    /// Describes the delivery as a member of a batch, or returns `None` if it must go by itself. It
    /// is asked before the event is dropped.
    fn batch_member(&self) -> Option<BatchMember>;
}

/// A delivery that is due, with what the scheduler needs to know of it.
#[derive(Debug)]
pub struct DueDelivery<T> {
    pub sequence: i64,
    /// The time from which the delivery's retention counts.
    pub accepted_at: Time,
    /// What the delivery costs to keep in memory.
    pub bytes: usize,
    pub delivery: T,
    /// Set by a lane that is ordered by key.
    pub(super) key: Option<OrderKey>,
    /// Set by a lane that sends batches.
    pub(super) member: Option<BatchMember>,
    /// When the wait for a full batch began. Unlike `accepted_at`, which another node's clock may
    /// have given, it is never in the future.
    pub(super) waits_since: Time,
}

impl<T: Deliverable> DueDelivery<T> {
    pub fn new(sequence: i64, accepted_at: Time, bytes: usize, delivery: T) -> Self {
        Self {
            sequence,
            accepted_at,
            bytes,
            delivery,
            key: None,
            member: None,
            waits_since: accepted_at,
        }
    }

    /// Notes what a lane with these settings needs to know of the delivery's event.
    pub(super) fn inspect(&mut self, settings: &LaneSettings, now: Time) {
        self.waits_since = self.accepted_at.min(now);
        self.key = settings
            .order_by
            .and_then(|order_by| self.delivery.order_key(order_by));
        self.member = settings.batching.and_then(|_| self.delivery.batch_member());
    }

    /// Returns what the delivery counts against a batch's size.
    pub(super) fn batch_bytes(&self) -> usize {
        self.member.map_or(0, |member| member.bytes)
    }

    pub(super) fn drop_event(&mut self) {
        self.bytes = self.delivery.drop_event();
    }
}

/// What the scheduler asks its caller to do.
pub enum Command<S, T> {
    /// Make an attempt. Then call [`Scheduler::on_attempted`] and [`Scheduler::on_recorded`], in
    /// either order.
    Attempt {
        settings: Arc<S>,
        endpoint: EndpointSerial,
        delivery: T,
    },
    /// Make one attempt with all these deliveries. Then call [`Scheduler::on_attempted`] once, with
    /// the first one's sequence, and [`Scheduler::on_recorded`] for each. Or else call only
    /// [`Scheduler::on_returned`].
    Batch {
        settings: Arc<S>,
        endpoint: EndpointSerial,
        members: Vec<T>,
    },
    /// Give these deliveries up without an attempt. Then call [`Scheduler::on_recorded`] for each.
    Expire(Vec<T>),
    /// Read due deliveries from the store. Then call [`Scheduler::on_refilled`].
    Refill(Refill),
    /// Sort the next slice of an endpoint's deliveries. Then call [`Scheduler::on_sorted`].
    Sort(Sort),
    /// Read these gaps from the store. Pass what it had to [`Scheduler::on_committed`], and then
    /// call [`Scheduler::on_caught_up`].
    CatchUp(Vec<Gap>),
}

/// What the store has for some partitions at one instant. A node reads it to take them over.
#[derive(Debug, Default)]
pub struct Inventory {
    /// Each stream's last sequence whose deliveries are all in the store.
    pub heads: Vec<(OrganizationSerial, i64)>,
    /// The tracks that have deliveries waiting, and when the first of each is due.
    pub backlogs: Vec<(OrganizationSerial, EndpointSerial, Track, Time)>,
    pub holds: Vec<(OrganizationSerial, EndpointSerial, RetryAfter)>,
}

/// The partitions in which work is under way.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// The partitions that have a lane, or a gap that is being read. A partition that is no longer
    /// held may go to another node once it is not among these.
    pub busy: Partitions,
    /// The partitions with an attempt in flight to a receiver that is not known to answer.
    pub slow: Partitions,
}

/// Asks the store to move an endpoint's [order mark](crate::key_order::OrderMark) on.
#[derive(Clone, Copy, Debug)]
pub struct Sort {
    pub organization: OrganizationSerial,
    pub endpoint: EndpointSerial,
    /// The last sequence to sort. No commit will add a delivery before it.
    pub max_sequence: i64,
}

/// Asks the store for the due deliveries of one track, earliest first.
#[derive(Clone, Debug)]
pub struct Refill {
    pub organization: OrganizationSerial,
    pub endpoint: EndpointSerial,
    pub track: Track,
    /// Asks for the deliveries by sequence instead, and for none past the first that is not due. A
    /// delivery that has expired then counts as due, since the others wait for it.
    pub is_in_order: bool,
    /// What the endpoint's deliveries must be sorted by. None that is parked or unsorted is read.
    pub order_by: Option<OrderBy>,
    /// Asks for each stored batch whole, with its members next to each other, even if that passes
    /// the limits below. On a track that is in order, a batch ends where another delivery lies between.
    pub keeps_batches: bool,
    pub retention: Retention,
    pub now: Time,
    /// The last sequence to read. The commit of any later one has yet to be reported, and will
    /// bring it.
    pub max_sequence: i64,
    /// The sequences to leave out, because the lane already has them.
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

/// The store's answer to a [`Refill`].
pub struct RefillResult<S, T> {
    /// The organization's settings as they were when the items were read.
    pub settings: Arc<S>,
    pub items: Vec<DueDelivery<T>>,
    /// When the first delivery that was neither brought nor skipped is due.
    pub next_due: Option<Time>,
    /// The endpoint has deliveries that must be sorted before they can be read.
    pub needs_sort: bool,
}

/// Why an attempt's deliveries come back with no outcome, to be started again at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// The attempt could not be made, or not be finished.
    Abandoned,
    /// The receiver has refused the batch for its size, so later ones must be smaller.
    TooLarge,
}

/// How an attempt ended, as far as that matters for scheduling.
#[derive(Clone, Copy, Debug)]
pub struct AttemptReport {
    /// The delivery's sequence, or that of a batch's first member.
    pub sequence: i64,
    pub answer: ReceiverResponse,
    /// Nothing of the attempt will be retried, so the next in order need not wait until the outcome is
    /// recorded.
    pub has_ended: bool,
    /// The pause that the receiver asked for, if it did.
    pub hold: Option<RetryAfter>,
}

/// What an attempt showed of whether the receiver answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiverResponse {
    /// The receiver answered, with any status.
    Received,
    TimedOut,
    /// The attempt failed quickly, or was not made.
    Inconclusive,
}
