//! Drives the scheduler: tells it what happened, and carries out what it asks.
//!
//! One task owns the scheduler and never waits for anything but its next report, so no receiver and
//! no query can hold it up. Attempts and refills run in tasks of their own and report back.

mod attempt;
mod catch_up;
mod driver;
mod refill;

use std::{ops::RangeInclusive, sync::Arc, time::Instant};

pub use attempt::send;
use driver::Driver;
use tidings_engine::{
    EndpointSerial, OrganizationSerial, Partitions, Time,
    scheduler::{Attempted, Inventory, Item, Occupancy, Refill, Refilled},
};
use tidings_store::{Delivery, Event, Outcome, Turn};
use tokio::sync::{mpsc, oneshot};

use crate::{directory::Snapshot, publish::Handover};

const QUEUE: usize = 4096;

/// A delivery in a lane.
struct Job {
    delivery: Delivery,
    turn: Turn,
    event: Arc<Event>,
}

impl Job {
    /// Its retention counts from `accepted_at`.
    fn item(delivery: Delivery, turn: Turn, event: Arc<Event>, accepted_at: Time) -> Item<Self> {
        Item {
            sequence: delivery.sequence,
            accepted_at,
            bytes: event.bytes() + size_of::<Self>(),
            delivery: Self {
                delivery,
                turn,
                event,
            },
        }
    }
}

enum Report {
    Hold(Partitions, Inventory),
    Heard {
        heads: Vec<(OrganizationSerial, i64)>,
        snapshots: Vec<Arc<Snapshot>>,
        fresh_until: Instant,
    },
    CaughtUp(Vec<Handover>),
    Committed {
        handovers: Vec<Handover>,
        recorded: Vec<Outcome>,
    },
    Configured {
        snapshots: Vec<Arc<Snapshot>>,
        applied: oneshot::Sender<()>,
    },
    Refilled(Box<(Refill, Option<Refilled<Snapshot, Job>>)>),
    Requeued(OrganizationSerial, EndpointSerial, RangeInclusive<i64>),
    Swept(Vec<EndpointSerial>),
    Reread(oneshot::Sender<()>),
    Attempted(OrganizationSerial, EndpointSerial, Attempted),
    /// The attempt has no outcome: the lease ran out under it, or this machine could not make it.
    Abandoned(OrganizationSerial, EndpointSerial, i64),
    Occupancy(oneshot::Sender<Occupancy>),
    Seen(OrganizationSerial, oneshot::Sender<i64>),
    Reset,
}

pub struct Dispatcher(mpsc::Sender<Report>);

impl Dispatcher {
    pub fn new(slots: usize, is_shared: bool) -> (Self, Driver) {
        let (sender, reports) = mpsc::channel(QUEUE);
        (Self(sender), Driver::new(reports, slots, is_shared))
    }

    pub fn is_running(&self) -> bool {
        !self.0.is_closed()
    }

    /// A report to a dispatcher that has stopped is dropped: the next start finds it all in the
    /// store.
    async fn report(&self, report: Report) {
        let _ = self.0.send(report).await;
    }

    /// It sends for these partitions from now on. This is all of recovery: the lanes of the
    /// inventory will refill.
    pub async fn hold(&self, held: Partitions, gained: Inventory) {
        self.report(Report::Hold(held, gained)).await;
    }

    /// What all nodes have committed since the last time.
    pub async fn heard(
        &self,
        heads: Vec<(OrganizationSerial, i64)>,
        snapshots: Vec<Arc<Snapshot>>,
        fresh_until: Instant,
    ) {
        self.report(Report::Heard {
            heads,
            snapshots,
            fresh_until,
        })
        .await;
    }

    /// `None` once it has stopped.
    pub async fn occupancy(&self) -> Option<Occupancy> {
        let (answer, answered) = oneshot::channel();
        self.report(Report::Occupancy(answer)).await;
        answered.await.ok()
    }

    /// How far the lanes have been told of the organization's stream.
    pub async fn seen(&self, organization: OrganizationSerial) -> i64 {
        let (answer, answered) = oneshot::channel();
        self.report(Report::Seen(organization, answer)).await;
        answered.await.unwrap_or(0)
    }

    /// Deliveries among `sequences` were resent or replayed.
    pub async fn requeued(
        &self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        sequences: RangeInclusive<i64>,
    ) {
        self.report(Report::Requeued(organization, endpoint, sequences))
            .await;
    }

    /// Retention has removed deliveries of these endpoints, and others may have been waiting behind
    /// them.
    pub async fn swept(&self, endpoints: Vec<EndpointSerial>) {
        self.report(Report::Swept(endpoints)).await;
    }

    /// Times in the store were corrected. No attempt starts from what was read earlier after this
    /// returns.
    pub async fn reread(&self) {
        let (applied, done) = oneshot::channel();
        self.report(Report::Reread(applied)).await;
        let _ = done.await;
    }

    /// Forgets all settings and sequences. No partition may be busy.
    pub async fn reset(&self) {
        self.report(Report::Reset).await;
    }

    pub async fn committed(&self, handovers: Vec<Handover>, recorded: Vec<Outcome>) {
        self.report(Report::Committed {
            handovers,
            recorded,
        })
        .await;
    }

    /// No attempt starts with older settings after this returns.
    pub async fn configure(&self, snapshots: Vec<Arc<Snapshot>>) {
        let (applied, done) = oneshot::channel();
        self.report(Report::Configured { snapshots, applied }).await;
        let _ = done.await;
    }
}
