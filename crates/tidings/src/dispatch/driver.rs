//! The task that owns the scheduler.

use std::time::{Duration, Instant};

use tidings_engine::{
    Next, Time,
    scheduler::{Answer, Attempted, Capacity, Command, Retention, Scheduler, Settings},
};
use tidings_store::{Appended, NewDelivery, Outcome, Turn};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Job, QUEUE, Report, attempt, catch_up, refill};
use crate::{app::App, clock::Reading, directory::Snapshot, publish::Handover};

/// Of deliveries in lanes. An attempt holds its body too, so large events can take twice this.
const MEMORY_BYTES: usize = 96 << 20;
/// Nothing reports a change of the retention, or a small one of the time, so the driver looks this
/// often.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

pub struct Driver {
    reports: mpsc::Receiver<Report>,
    capacity: Capacity,
    scheduler: Scheduler<Snapshot, Job>,
    /// After this, another node may have answered a change that this one has not heard of. `None`
    /// on SQLite.
    fresh_until: Option<Instant>,
    /// The sum of the clock's steps back that the scheduler has followed.
    total_set_back: Duration,
}

impl Driver {
    pub(super) fn new(reports: mpsc::Receiver<Report>, slots: usize, is_shared: bool) -> Self {
        let capacity = Capacity {
            slots,
            bytes: MEMORY_BYTES,
        };
        Self {
            reports,
            capacity,
            scheduler: Scheduler::new(capacity),
            fresh_until: is_shared.then(Instant::now),
            total_set_back: Duration::ZERO,
        }
    }

    /// Starts no attempt after `stop`. Those in flight go on, in `tasks`.
    pub async fn run(mut self, app: App, tasks: TaskTracker, stop: CancellationToken) {
        let mut reports = Vec::new();
        let mut hold = app.installation.subscribe();
        while !stop.is_cancelled() {
            let reading = app.clock.read();
            let now = reading.now;
            self.follow_clock(reading);
            reports.drain(..).for_each(|report| self.apply(report, now));
            let retention = reading.is_trusted.then(|| app.config().retention);
            self.scheduler.set_retention(Retention(retention), now);
            let is_held = *hold.borrow_and_update();
            while !is_held
                && self.is_fresh()
                && let Some(command) = self.scheduler.next(now)
            {
                match command {
                    Command::Attempt {
                        settings,
                        endpoint,
                        delivery,
                    } => tasks.spawn(attempt::run(
                        app.clone(),
                        settings.endpoints[&endpoint].clone(),
                        delivery,
                    )),
                    Command::Expire(jobs) => tasks.spawn(attempt::expire(app.clone(), jobs)),
                    Command::Refill(refill) => tasks.spawn(refill::run(app.clone(), refill)),
                    Command::CatchUp(gaps) => tasks.spawn(catch_up::run(app.clone(), gaps)),
                };
            }
            let deadline = self
                .scheduler
                .deadline()
                .filter(|_| !is_held && self.is_fresh())
                .map(|deadline| deadline.min(now + LONGEST_SLEEP));
            tokio::select! {
                biased;
                _ = self.reports.recv_many(&mut reports, QUEUE) => {}
                () = stop.cancelled() => {}
                _ = hold.changed(), if is_held => {}
                () = app.clock.sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
            }
        }
    }

    fn follow_clock(&mut self, reading: Reading) {
        let step = reading.total_set_back - self.total_set_back;
        if !step.is_zero() {
            self.total_set_back = reading.total_set_back;
            self.scheduler.set_back(step, reading.now);
        }
    }

    fn is_fresh(&self) -> bool {
        self.fresh_until.is_none_or(|end| Instant::now() < end)
    }

    fn apply(&mut self, report: Report, now: Time) {
        match report {
            Report::Hold(held, gained) => self.scheduler.hold(held, gained, now),
            Report::Heard {
                heads,
                snapshots,
                fresh_until,
            } => {
                snapshots
                    .iter()
                    .for_each(|snapshot| self.scheduler.configure(snapshot, now));
                heads
                    .into_iter()
                    .for_each(|(organization, head)| self.scheduler.heard(organization, head));
                self.fresh_until = Some(fresh_until);
            }
            Report::CaughtUp(handovers) => {
                handovers
                    .into_iter()
                    .for_each(|handover| self.hand_over(handover, now));
                self.scheduler.caught_up();
            }
            Report::Committed {
                handovers,
                recorded,
            } => {
                for Outcome { delivery, next, .. } in recorded {
                    let retry_at = if let Next::RetryAt(due) = next {
                        Some(due)
                    } else {
                        None
                    };
                    self.scheduler.recorded(
                        delivery.organization,
                        delivery.endpoint,
                        delivery.sequence,
                        retry_at,
                        now,
                    );
                }
                handovers
                    .into_iter()
                    .for_each(|handover| self.hand_over(handover, now));
            }
            Report::Configured { snapshots, applied } => {
                snapshots
                    .iter()
                    .for_each(|snapshot| self.scheduler.configure(snapshot, now));
                let _ = applied.send(());
            }
            Report::Refilled(refilled) => self.scheduler.refilled(&refilled.0, refilled.1, now),
            Report::Requeued(organization, endpoint, sequences) => {
                self.scheduler
                    .requeued(organization, endpoint, sequences, now);
            }
            Report::Swept(endpoints) => endpoints
                .into_iter()
                .for_each(|endpoint| self.scheduler.swept(endpoint, now)),
            Report::Reread(applied) => {
                self.scheduler.reread(now);
                let _ = applied.send(());
            }
            Report::Attempted(organization, endpoint, how) => {
                self.scheduler.attempted(organization, endpoint, how, now)
            }
            Report::Abandoned(organization, endpoint, sequence) => {
                let how = Attempted {
                    sequence,
                    answer: Answer::None,
                    has_ended: false,
                    hold: None,
                };
                self.scheduler.attempted(organization, endpoint, how, now);
                self.scheduler
                    .recorded(organization, endpoint, sequence, Some(now), now);
            }
            Report::Occupancy(answer) => drop(answer.send(self.scheduler.occupancy())),
            Report::Seen(organization, answer) => {
                drop(answer.send(self.scheduler.seen(organization)))
            }
            Report::Reset => self.scheduler = Scheduler::new(self.capacity),
        }
    }

    fn hand_over(
        &mut self,
        Handover {
            snapshot,
            sequences,
            events,
        }: Handover,
        now: Time,
    ) {
        // One that was read back may have been cut off since.
        let stands = |new: &NewDelivery| {
            snapshot
                .lane(new.delivery.endpoint)
                .is_some_and(|lane| lane.epoch == new.epoch)
        };
        let items = events
            .into_iter()
            .flat_map(|Appended { event, deliveries }| {
                deliveries.into_iter().filter(stands).map(
                    move |NewDelivery { delivery, .. }| {
                        let endpoint = delivery.endpoint;
                        (
                            endpoint,
                            Job::item(delivery, Turn::default(), event.clone(), event.accepted_at),
                        )
                    },
                )
            });
        self.scheduler.committed(&snapshot, sequences, items, now);
    }
}
