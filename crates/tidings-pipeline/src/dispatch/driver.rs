//! The task that owns the scheduler.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tidings_engine::{
    EndpointSerial, NextStep, Time,
    scheduler::{Capacity, Command, DueDelivery, Rate, Retention, Scheduler, Settings},
};
use tidings_store::{AppendedEvent, NewDelivery, Outcome, RequeueState};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    attempt::{Attempts, Destination},
    lane_reader::LaneReader,
    sorter::Sorter,
};
use crate::{
    append::Handover,
    clock::{Clock, ClockReading},
    directory::Snapshot,
    dispatch_handle::{DispatchReceiver, Job, MAX_QUEUED_MESSAGES, Message, QueueEdit},
    hold::StoreHold,
    settings::CurrentSettings,
};

/// The memory that all deliveries in lanes may take. An attempt holds its body too, so large events
/// can take twice this.
const LANES_BYTES: usize = 96 << 20;
/// Nothing reports a change of the retention, or a small change of the time, so the driver looks
/// this often while it has a deadline.
const MAX_SLEEP: Duration = Duration::from_secs(5);

pub struct Driver {
    pub receiver: DispatchReceiver,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub hold: StoreHold,
    pub attempts: Arc<Attempts>,
    pub lane_reader: Arc<LaneReader>,
    pub sorter: Arc<Sorter>,
    pub max_attempts_in_flight: usize,
}

impl Driver {
    /// Starts no attempt after `stop`. Those that are in flight go on, in `tasks`.
    pub async fn run(mut self, tasks: TaskTracker, stop: CancellationToken) {
        let mut lanes = Lanes::new(
            self.max_attempts_in_flight,
            self.lane_reader.store.is_shared(),
        );
        let mut hold = self.hold.subscribe();
        let mut messages = Vec::new();

        while !stop.is_cancelled() {
            let reading = self.clock.read();
            let now = reading.now;
            lanes.follow_clock(reading);
            for message in messages.drain(..) {
                lanes.apply(message, now);
            }
            let retention = reading.is_trusted.then(|| self.settings.get().retention);
            lanes.scheduler.set_retention(Retention(retention), now);

            let is_held = *hold.borrow_and_update();
            while !is_held
                && lanes.is_fresh()
                && let Some(command) = lanes.scheduler.next_command(now)
            {
                self.spawn(command, &tasks);
            }

            let may_send = !is_held && lanes.is_fresh();
            let deadline = lanes.scheduler.deadline().filter(|_| may_send);
            let wake_at = deadline.map_or(now, |deadline| deadline.min(now + MAX_SLEEP));
            tokio::select! {
                biased;
                _ = self.receiver.0.recv_many(&mut messages, MAX_QUEUED_MESSAGES) => {}
                () = stop.cancelled() => {}
                _ = hold.changed(), if is_held => {}
                () = self.clock.sleep_until(wake_at), if deadline.is_some() => {}
            }
        }
    }

    fn spawn(&self, command: Command<Snapshot, Job>, tasks: &TaskTracker) {
        match command {
            Command::Attempt {
                settings,
                endpoint,
                delivery,
            } => tasks.spawn(
                self.attempts
                    .clone()
                    .attempt(destination(&settings, endpoint), delivery),
            ),
            Command::Batch {
                settings,
                endpoint,
                members,
            } => tasks.spawn(
                self.attempts
                    .clone()
                    .attempt_batch(destination(&settings, endpoint), members),
            ),
            Command::Sort(sort) => tasks.spawn(self.sorter.clone().sort(sort)),
            Command::Expire(jobs) => tasks.spawn(self.attempts.clone().expire(jobs)),
            Command::Refill(refill) => tasks.spawn(self.lane_reader.clone().refill(refill)),
            Command::CatchUp(gaps) => tasks.spawn(self.lane_reader.clone().catch_up(gaps)),
        };
    }
}

fn destination(settings: &Snapshot, endpoint: EndpointSerial) -> Destination {
    Destination {
        target: settings.endpoints[&endpoint].clone(),
        shared_rate: settings.rate().filter(|_| settings.has_pull_endpoints),
    }
}

/// The scheduler, and how up to date it is.
struct Lanes {
    scheduler: Scheduler<Snapshot, Job>,
    capacity: Capacity,
    /// After this, another node may have answered a change that this one has not heard of. `None`
    /// on SQLite.
    fresh_until: Option<Instant>,
    /// The sum of the clock's steps back that the scheduler has followed.
    total_set_back: Duration,
}

impl Lanes {
    fn new(slots: usize, is_store_shared: bool) -> Self {
        let capacity = Capacity {
            slots,
            bytes: LANES_BYTES,
        };
        Self {
            scheduler: Scheduler::new(capacity),
            capacity,
            fresh_until: is_store_shared.then(Instant::now),
            total_set_back: Duration::ZERO,
        }
    }

    fn is_fresh(&self) -> bool {
        self.fresh_until.is_none_or(|end| Instant::now() < end)
    }

    fn follow_clock(&mut self, reading: ClockReading) {
        let step = reading.total_set_back - self.total_set_back;
        if !step.is_zero() {
            self.total_set_back = reading.total_set_back;
            self.scheduler.on_clock_set_back(step, reading.now);
        }
    }

    fn apply(&mut self, message: Message, now: Time) {
        match message {
            Message::PartitionsAssigned { held, gained } => {
                self.scheduler.set_partitions(held, gained, now)
            }
            Message::Polled {
                heads,
                snapshots,
                fresh_until,
            } => {
                self.configure(&snapshots, now);
                for (organization, head) in heads {
                    self.scheduler.on_stream_head(organization, head);
                }
                self.fresh_until = Some(fresh_until);
            }
            Message::Committed {
                handovers,
                recorded,
            } => {
                self.record(recorded, now);
                self.hand_over(handovers, now);
            }
            Message::Expanded { organization, head } => {
                self.scheduler.on_stream_head(organization, head)
            }
            Message::OutcomeRejected {
                organization,
                endpoint,
                sequence,
                retry_at,
            } => {
                self.scheduler
                    .on_recorded(organization, endpoint, sequence, Some(retry_at), now);
            }
            Message::Configured(snapshots) => self.configure(&snapshots, now),
            Message::QueuesEdited(edit) => self.follow_edit(edit, now),
            Message::CaughtUp(handovers) => {
                self.hand_over(handovers, now);
                self.scheduler.on_caught_up();
            }
            Message::Refilled(boxed) => {
                let (refill, refilled) = *boxed;
                self.scheduler.on_refilled(&refill, refilled, now);
            }
            Message::Attempted {
                organization,
                endpoint,
                report,
            } => {
                self.scheduler
                    .on_attempted(organization, endpoint, report, now);
            }
            Message::Returned {
                organization,
                endpoint,
                sequence,
                reason,
            } => {
                self.scheduler
                    .on_returned(organization, endpoint, sequence, reason, now);
            }
            Message::Sorted(sort) => self.scheduler.on_sorted(sort, now),
            Message::Pulled(all) => {
                for pulled in all {
                    let rate = Rate::per_minute(pulled.deliveries_per_minute);
                    self.scheduler
                        .on_pulled(pulled.organization, rate, pulled.count, now);
                }
            }
            // Sending a reply fails only if whoever asked has gone.
            Message::Barrier(reply) => _ = reply.send(()),
            Message::AskOccupancy(reply) => _ = reply.send(self.scheduler.occupancy()),
            Message::AskLastSeenSequence(organization, reply) => {
                _ = reply.send(self.scheduler.last_seen_sequence(organization))
            }
            Message::EvictIdle => self.scheduler.evict_idle(now),
            Message::Reset => self.scheduler = Scheduler::new(self.capacity),
        }
    }

    fn configure(&mut self, snapshots: &[Arc<Snapshot>], now: Time) {
        for snapshot in snapshots {
            self.scheduler.configure(snapshot, now);
        }
    }

    fn record(&mut self, outcomes: Vec<Outcome>, now: Time) {
        for Outcome { delivery, next, .. } in outcomes {
            let retry_at = match next {
                NextStep::RetryAt(due) => Some(due),
                _ => None,
            };
            self.scheduler.on_recorded(
                delivery.organization,
                delivery.endpoint,
                delivery.sequence,
                retry_at,
                now,
            );
        }
    }

    fn follow_edit(&mut self, edit: QueueEdit, now: Time) {
        match edit {
            QueueEdit::Requeued {
                organization,
                endpoint,
                sequences,
                lifted_hold,
            } => {
                self.scheduler
                    .on_requeued(organization, endpoint, sequences, now);
                if let Some(until) = lifted_hold {
                    self.scheduler
                        .on_hold_lifted(organization, endpoint, until, now);
                }
            }
            QueueEdit::Swept(endpoints) => {
                for endpoint in endpoints {
                    self.scheduler.on_swept(endpoint, now);
                }
            }
            QueueEdit::Rescheduled => self.scheduler.on_times_corrected(now),
        }
    }

    /// Gives new deliveries to their lanes.
    fn hand_over(&mut self, handovers: Vec<Handover>, now: Time) {
        for Handover {
            snapshot,
            sequences,
            events,
            endpoints_to_refill,
            ..
        } in handovers
        {
            let due_deliveries = events
                .into_iter()
                .flat_map(|appended| due_deliveries(&snapshot, appended));
            self.scheduler
                .on_committed(&snapshot, sequences, due_deliveries, now);
            self.scheduler
                .on_stored(snapshot.serial, endpoints_to_refill, now);
        }
    }
}

/// Makes an event's new deliveries ready for their lanes.
fn due_deliveries(
    snapshot: &Snapshot,
    appended: AppendedEvent,
) -> impl Iterator<Item = (EndpointSerial, DueDelivery<Job>)> {
    let AppendedEvent {
        event, deliveries, ..
    } = appended;
    // A large event may go to many endpoints with batches, and is measured once for each format.
    let mut body_bytes_by_format = BTreeMap::new();

    deliveries
        .into_iter()
        .filter_map(move |NewDelivery { delivery, epoch }| {
            let endpoint = delivery.endpoint;
            // A delivery that was read back from the store may have been given up since.
            let lane = snapshot.lane(endpoint).filter(|lane| lane.epoch == epoch)?;

            let mut job = Job::new(delivery, RequeueState::default(), event.clone());
            if lane.batching.is_some() {
                let format = job.delivery.format.clone();
                job.body_bytes = *body_bytes_by_format
                    .entry(format)
                    .or_insert_with(|| job.measure_body());
            }
            Some((endpoint, job.into_due_delivery(event.accepted_at)))
        })
}
