//! Drives the scheduler: tells it what happened, and carries out what it asks.
//!
//! One task owns the scheduler and never waits for anything but its next report, so no receiver and no query can hold
//! it up. Attempts and refills run in tasks of their own and report back.

mod attempt;
mod refill;

use std::{sync::Arc, time::Duration};

use tidings_engine::{
    EndpointSerial, Next, OrganizationSerial, Time,
    scheduler::{Answer, Capacity, Command, Item, Refill, Refilled, Scheduler},
};
use tidings_store::{Appended, Backlog, Delivery, Event, Outcome};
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
    event: Arc<Event>,
}

impl Job {
    fn item(delivery: Delivery, event: Arc<Event>) -> Item<Self> {
        Item {
            sequence: delivery.sequence,
            bytes: event.bytes() + size_of::<Self>(),
            delivery: Self { delivery, event },
        }
    }
}

enum Report {
    Found(Vec<Backlog>),
    Committed { handovers: Vec<Handover>, recorded: Vec<Outcome> },
    Configured { snapshots: Vec<Arc<Snapshot>>, applied: oneshot::Sender<()> },
    Refilled(Box<(Refill, Option<Refilled<Snapshot, Job>>)>),
    Attempted(OrganizationSerial, EndpointSerial, Answer),
}

pub struct Dispatcher(mpsc::Sender<Report>);

pub struct Driver {
    reports: mpsc::Receiver<Report>,
    scheduler: Scheduler<Snapshot, Job>,
}

impl Dispatcher {
    pub fn new(slots: usize) -> (Self, Driver) {
        let (sender, reports) = mpsc::channel(QUEUE);
        (Self(sender), Driver { reports, scheduler: Scheduler::new(Capacity { slots, bytes: MEMORY_BYTES }) })
    }

    pub fn is_running(&self) -> bool {
        !self.0.is_closed()
    }

    /// A report to a dispatcher that has stopped is dropped: the next start finds it all in the store.
    async fn report(&self, report: Report) {
        let _ = self.0.send(report).await;
    }

    /// All of recovery: the lanes of endpoints that have deliveries waiting will refill.
    pub async fn resume(&self, backlogs: Vec<Backlog>) {
        self.report(Report::Found(backlogs)).await;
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
            while let Some(command) = self.scheduler.next(now) {
                match command {
                    Command::Attempt { settings, endpoint, delivery } => {
                        tasks.spawn(attempt::run(app.clone(), settings.endpoints[&endpoint].clone(), delivery, now))
                    }
                    Command::Refill(refill) => tasks.spawn(refill::run(app.clone(), refill)),
                };
            }
            let deadline = self.scheduler.deadline().map(|deadline| deadline.min(now + LONGEST_SLEEP));
            tokio::select! {
                biased;
                _ = self.reports.recv_many(&mut reports, QUEUE) => {}
                () = stop.cancelled() => {}
                () = app.clock.sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
            }
        }
    }

    fn apply(&mut self, report: Report, now: Time) {
        match report {
            Report::Found(backlogs) => {
                for Backlog { organization, through, endpoint, due } in backlogs {
                    self.scheduler.wake(organization, through, endpoint, due, now);
                }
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
            Report::Attempted(organization, endpoint, answer) => {
                self.scheduler.attempted(organization, endpoint, answer, now);
            }
        }
    }

    fn hand_over(&mut self, Handover { snapshot, events }: Handover, now: Time) {
        let (Some(first), Some(last)) = (events.first(), events.last()) else { return };
        let sequences = first.event.sequence..=last.event.sequence;
        let items = events.into_iter().flat_map(|Appended { event, deliveries }| {
            deliveries.into_iter().map(move |new| (new.delivery.endpoint, Job::item(new.delivery, event.clone())))
        });
        self.scheduler.committed(&snapshot, sequences, items, now);
    }
}
