//! Drives the scheduler: tells it what happened, and carries out what it asks.
//!
//! One task owns the scheduler and never waits for anything but its next report, so no receiver and no query can hold
//! it up. Attempts and refills run in tasks of their own and report back.

mod attempt;
mod catch_up;
mod refill;

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

pub use attempt::send;
use tidings_engine::{
    EndpointSerial, Next, OrganizationSerial, Partitions, Time,
    scheduler::{
        Answer, Attempted, Capacity, Command, Inventory, Item, Occupancy, Refill, Refilled, Scheduler, Settings,
    },
};
use tidings_store::{Appended, Delivery, Event, NewDelivery, Outcome, Turn};
use tokio::sync::{mpsc, oneshot};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{app::App, directory::Snapshot, publish::Handover};

const QUEUE: usize = 4096;
/// Of deliveries in lanes. An attempt holds its body too, so large events can take twice this.
const MEMORY_BYTES: usize = 96 << 20;
/// Timers run on elapsed time and retries on the wall clock, so the two are compared this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

/// A delivery in a lane.
struct Job {
    delivery: Delivery,
    turn: Turn,
    event: Arc<Event>,
}

impl Job {
    fn item(delivery: Delivery, turn: Turn, event: Arc<Event>) -> Item<Self> {
        Item {
            sequence: delivery.sequence,
            bytes: event.bytes() + size_of::<Self>(),
            delivery: Self { delivery, turn, event },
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
    Attempted(OrganizationSerial, EndpointSerial, Attempted),
    /// The lease ran out under an attempt, which therefore has no outcome.
    Abandoned(OrganizationSerial, EndpointSerial, i64),
    Occupancy(oneshot::Sender<Occupancy>),
    Seen(OrganizationSerial, oneshot::Sender<i64>),
    Reset,
}

pub struct Dispatcher(mpsc::Sender<Report>);

pub struct Driver {
    reports: mpsc::Receiver<Report>,
    capacity: Capacity,
    scheduler: Scheduler<Snapshot, Job>,
    /// After this, another node may have answered a change that this one has not heard of. `None` on SQLite.
    fresh_until: Option<Instant>,
}

impl Dispatcher {
    pub fn new(slots: usize, is_shared: bool) -> (Self, Driver) {
        let ((sender, reports), capacity) = (mpsc::channel(QUEUE), Capacity { slots, bytes: MEMORY_BYTES });
        let (scheduler, fresh_until) = (Scheduler::new(capacity), is_shared.then(Instant::now));
        (Self(sender), Driver { reports, capacity, scheduler, fresh_until })
    }

    pub fn is_running(&self) -> bool {
        !self.0.is_closed()
    }

    /// A report to a dispatcher that has stopped is dropped: the next start finds it all in the store.
    async fn report(&self, report: Report) {
        let _ = self.0.send(report).await;
    }

    /// It sends for these partitions from now on. This is all of recovery: the lanes of the inventory will refill.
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
        self.report(Report::Heard { heads, snapshots, fresh_until }).await;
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
        self.report(Report::Requeued(organization, endpoint, sequences)).await;
    }

    /// Forgets all settings and sequences. No partition may be busy.
    pub async fn reset(&self) {
        self.report(Report::Reset).await;
    }

    pub async fn committed(&self, handovers: Vec<Handover>, recorded: Vec<Outcome>) {
        self.report(Report::Committed { handovers, recorded }).await;
    }

    /// No attempt starts with older settings after this returns.
    pub async fn configure(&self, snapshots: Vec<Arc<Snapshot>>) {
        let (applied, done) = oneshot::channel();
        self.report(Report::Configured { snapshots, applied }).await;
        let _ = done.await;
    }
}

impl Driver {
    /// Starts no attempt after `stop`. Those in flight go on, in `tasks`.
    pub async fn run(mut self, app: App, tasks: TaskTracker, stop: CancellationToken) {
        let mut reports = Vec::new();
        while !stop.is_cancelled() {
            let now = app.clock.now();
            reports.drain(..).for_each(|report| self.apply(report, now));
            while self.is_fresh()
                && let Some(command) = self.scheduler.next(now)
            {
                match command {
                    Command::Attempt { settings, endpoint, delivery } => {
                        tasks.spawn(attempt::run(app.clone(), settings.endpoints[&endpoint].clone(), delivery, now))
                    }
                    Command::Refill(refill) => tasks.spawn(refill::run(app.clone(), refill)),
                    Command::CatchUp(gaps) => tasks.spawn(catch_up::run(app.clone(), gaps)),
                };
            }
            let deadline =
                self.scheduler.deadline().filter(|_| self.is_fresh()).map(|deadline| deadline.min(now + LONGEST_SLEEP));
            tokio::select! {
                biased;
                _ = self.reports.recv_many(&mut reports, QUEUE) => {}
                () = stop.cancelled() => {}
                () = app.clock.sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
            }
        }
    }

    fn is_fresh(&self) -> bool {
        self.fresh_until.is_none_or(|end| Instant::now() < end)
    }

    fn apply(&mut self, report: Report, now: Time) {
        match report {
            Report::Hold(held, gained) => self.scheduler.hold(held, gained, now),
            Report::Heard { heads, snapshots, fresh_until } => {
                snapshots.iter().for_each(|snapshot| self.scheduler.configure(snapshot, now));
                heads.into_iter().for_each(|(organization, head)| self.scheduler.heard(organization, head));
                self.fresh_until = Some(fresh_until);
            }
            Report::CaughtUp(handovers) => {
                handovers.into_iter().for_each(|handover| self.hand_over(handover, now));
                self.scheduler.caught_up();
            }
            Report::Committed { handovers, recorded } => {
                for Outcome { delivery, next, .. } in recorded {
                    let retry_at = if let Next::RetryAt(due) = next { Some(due) } else { None };
                    self.scheduler.recorded(delivery.organization, delivery.endpoint, delivery.sequence, retry_at, now);
                }
                handovers.into_iter().for_each(|handover| self.hand_over(handover, now));
            }
            Report::Configured { snapshots, applied } => {
                snapshots.iter().for_each(|snapshot| self.scheduler.configure(snapshot, now));
                let _ = applied.send(());
            }
            Report::Refilled(refilled) => self.scheduler.refilled(&refilled.0, refilled.1, now),
            Report::Requeued(organization, endpoint, sequences) => {
                self.scheduler.requeued(organization, endpoint, sequences, now);
            }
            Report::Attempted(organization, endpoint, how) => {
                self.scheduler.attempted(organization, endpoint, how, now)
            }
            Report::Abandoned(organization, endpoint, sequence) => {
                let how = Attempted { sequence, answer: Answer::None, has_ended: false, hold: None };
                self.scheduler.attempted(organization, endpoint, how, now);
                self.scheduler.recorded(organization, endpoint, sequence, Some(now), now);
            }
            Report::Occupancy(answer) => drop(answer.send(self.scheduler.occupancy())),
            Report::Seen(organization, answer) => drop(answer.send(self.scheduler.seen(organization))),
            Report::Reset => self.scheduler = Scheduler::new(self.capacity),
        }
    }

    fn hand_over(&mut self, Handover { snapshot, sequences, events }: Handover, now: Time) {
        // One that was read back may have been cut off since.
        let stands =
            |new: &NewDelivery| snapshot.lane(new.delivery.endpoint).is_some_and(|lane| lane.epoch == new.epoch);
        let items = events.into_iter().flat_map(|Appended { event, deliveries }| {
            deliveries
                .into_iter()
                .filter(stands)
                .map(move |new| (new.delivery.endpoint, Job::item(new.delivery, Turn::default(), event.clone())))
        });
        self.scheduler.committed(&snapshot, sequences, items, now);
    }
}
