//! Simulates what the server does around the scheduler.
//!
//! Whatever the server would do on another thread becomes a pending [`Step`]. A test chooses when,
//! and in which order, those steps run.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use super::{
    DeliveryKey,
    checker::Checker,
    endpoint_of, organization_of,
    store::{Delivery, ModelSettings, ModelStore},
};
use crate::{
    EndpointSerial, OrganizationSerial, Partitions, Time,
    batch::BatchKey,
    scheduler::{
        AttemptReport, Capacity, Command, Gap, Inventory, MAX_CONCURRENT_REFILLS, REFILL_BYTES,
        ReceiverResponse, Refill, RefillResult, Retention, RetryAfter, Return, Scheduler, Sort,
    },
};

/// The simulation starts late enough for the clock to be set back.
const START: Time = Time(1_000_000_000_000);
const MEMORY_BYTES: usize = 32 << 20;
/// A read of gaps covers only this many gaps, and this many events of each, so that it is often
/// incomplete.
const GAPS_PER_READ: usize = 2;
const EVENTS_PER_GAP: i64 = 3;

/// A run of one organization's events with their deliveries, from a commit or from the read of a
/// gap.
pub(super) struct Commit {
    settings: Arc<ModelSettings>,
    sequences: RangeInclusive<i64>,
    deliveries: Vec<Delivery>,
}

/// Something that is still to happen: an access to the store, or a report to the scheduler.
pub(super) enum Step {
    ReadGaps(Vec<Gap>),
    ReadRefill(Refill),
    WriteSort(Sort),
    /// Writes the outcomes of one attempt's deliveries together.
    WriteOutcome {
        deliveries: Vec<Delivery>,
        retry_at: Option<Time>,
        hold: Option<RetryAfter>,
    },
    ReportCommit(Commit),
    ReportHead(OrganizationSerial, i64),
    ReportCaughtUp(Vec<Commit>),
    ReportRefilled(Refill, Option<RefillResult<ModelSettings, Delivery>>),
    ReportRequeued(EndpointSerial, RangeInclusive<i64>),
    ReportHoldLifted(EndpointSerial, Time),
    ReportSwept(EndpointSerial),
    ReportSorted(Sort),
    ReportRecorded {
        keys: Vec<DeliveryKey>,
        retry_at: Option<Time>,
    },
}

/// Whether the store answers, if a step reads it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StoreRead {
    Succeeds,
    Fails,
}

/// The same members give the same key, and other members another.
fn batch_key(members: &[Delivery]) -> BatchKey {
    let mut hasher = DefaultHasher::new();
    BTreeSet::from_iter(members.iter().map(|member| member.key)).hash(&mut hasher);
    BatchKey(hasher.finish().cast_signed())
}

pub(super) struct Simulation {
    pub scheduler: Scheduler<ModelSettings, Delivery>,
    pub store: ModelStore,
    pub checker: Checker,
    /// The partitions for which the simulated node sends.
    pub held: Partitions,
    pub now: Time,
    /// The pending steps, oldest first.
    pub steps: Vec<Step>,
    /// How many refills have gone to the store.
    pub refill_reads: usize,
    capacity: Capacity,
    /// The endpoint's generation when each attempt in flight began.
    generations: HashMap<DeliveryKey, i64>,
}

impl Simulation {
    pub fn new(organizations: i64, slots: usize, item_bytes: usize) -> Self {
        let capacity = Capacity {
            slots,
            bytes: MEMORY_BYTES,
        };
        let mut simulation = Self {
            scheduler: Scheduler::new(capacity),
            store: ModelStore::new(organizations, item_bytes),
            checker: Checker::default(),
            held: Partitions::NONE,
            now: START,
            steps: Vec::new(),
            refill_reads: 0,
            capacity,
            generations: HashMap::new(),
        };
        simulation.restart();
        simulation
    }

    /// Gives the scheduler another amount of memory, by restarting the node.
    pub fn set_memory(&mut self, bytes: usize) {
        self.capacity.bytes = bytes;
        self.restart();
    }

    /// Commits one event on this node. The scheduler hears of it in a later step.
    pub fn publish(&mut self, endpoint: EndpointSerial) {
        let delivery = self.store.append(endpoint, self.now);
        let sequence = delivery.key.sequence;
        self.steps.push(Step::ReportCommit(Commit {
            settings: self.store.settings_of(endpoint).clone(),
            sequences: sequence..=sequence,
            deliveries: vec![delivery],
        }));
    }

    /// Commits one event on another node, so that the scheduler hears only of the new head.
    pub fn publish_elsewhere(&mut self, endpoint: EndpointSerial) {
        let key = self.store.append(endpoint, self.now).key;
        self.steps
            .push(Step::ReportHead(key.organization(), key.sequence));
    }

    /// Publishes events one at a time, and runs all pending steps after each.
    pub fn publish_many(&mut self, endpoint: EndpointSerial, count: usize) {
        for _ in 0..count {
            self.publish(endpoint);
            self.run_all_steps();
        }
    }

    /// Resends the delivery if `sequences` has just one, and otherwise replays them. Does nothing
    /// unless the scheduler has seen them.
    pub fn requeue(&mut self, endpoint: EndpointSerial, sequences: RangeInclusive<i64>) {
        let organization = organization_of(endpoint);
        let last = *sequences.end();
        if !self.held.contains(organization)
            || last > self.scheduler.last_seen_sequence(organization)
        {
            return;
        }

        self.checker
            .intact_batches
            .retain(|_, members| members[0].endpoint != endpoint);
        if *sequences.start() == last {
            self.store
                .resend(DeliveryKey::new(endpoint, last), self.now);
        } else {
            self.store.replay(endpoint, &sequences, self.now);
        }
        self.steps.push(Step::ReportRequeued(endpoint, sequences));
    }

    /// Makes all of the endpoint's retries due now, and lifts its hold.
    pub fn retry(&mut self, endpoint: EndpointSerial) {
        let organization = organization_of(endpoint);
        if !self.held.contains(organization) {
            return;
        }

        let sequences = 0..=self.scheduler.last_seen_sequence(organization);
        self.store.make_due(endpoint, &sequences, self.now);
        self.steps.push(Step::ReportRequeued(endpoint, sequences));
        if let Some(hold) = self.store.holds.remove(&endpoint) {
            self.steps
                .push(Step::ReportHoldLifted(endpoint, hold.until));
        }
    }

    pub fn change_settings(
        &mut self,
        organization: usize,
        change: impl FnOnce(&mut ModelSettings),
    ) {
        let old = *self.store.settings[organization];
        let mut new = ModelSettings {
            version: old.version + 1,
            ..old
        };
        change(&mut new);

        if new.lane.epoch != old.lane.epoch {
            self.store.give_up_backlog(new.organization);
        }
        self.checker.on_settings_changed(&old, &new);
        self.store.settings[organization] = Arc::new(new);
        self.scheduler
            .configure(&self.store.settings[organization], self.now);
        self.run_commands();
    }

    /// Crashes the node and starts it again. All but the store is lost.
    pub fn restart(&mut self) {
        self.scheduler = Scheduler::new(self.capacity);
        self.held = Partitions::NONE;
        self.steps.clear();
        self.checker.on_crash();

        self.scheduler
            .set_retention(self.checker.retention, self.now);
        self.take_partitions(Partitions::ALL);
    }

    pub fn set_retention(&mut self, retention: Duration) {
        self.checker.retention = Retention(Some(retention));
        self.scheduler
            .set_retention(self.checker.retention, self.now);
        self.run_commands();
    }

    pub fn sweep(&mut self) {
        let endpoints = self
            .store
            .sweep(self.held, self.checker.retention, self.now);
        self.steps
            .extend(endpoints.into_iter().map(Step::ReportSwept));
    }

    /// Sets the clock back. The store's times are corrected only after the scheduler has heard of
    /// the jump.
    pub fn set_clock_back(&mut self, jump: Duration) {
        self.run_all_steps();
        self.now = self.now - jump;
        self.scheduler.on_clock_set_back(jump, self.now);

        self.store.set_times_back(jump);
        self.checker.on_clock_set_back(jump);
        self.scheduler.on_times_corrected(self.now);
        self.run_commands();
    }

    /// Takes over those of the `wanted` partitions in which no work is under way.
    pub fn take_partitions(&mut self, wanted: Partitions) {
        let gained = wanted - self.held - self.scheduler.occupancy().busy;
        for key in &self.checker.unrecorded {
            assert!(
                !gained.contains(key.organization()),
                "quiet with an attempt unrecorded"
            );
        }
        let inventory = self.store.inventory(gained);
        self.checker.on_takeover(&self.store, gained);

        // Sometimes a commit is reported after the inventory is read, and before it is applied.
        if !self.steps.is_empty() {
            self.publish_elsewhere(endpoint_of(0, 0));
            self.run_step(self.steps.len() - 1, StoreRead::Succeeds);
        }

        self.held = self.held | gained;
        self.scheduler
            .set_partitions(self.held, inventory, self.now);
        self.run_commands();
    }

    pub fn give_up_partitions(&mut self, partitions: Partitions) {
        self.held = self.held - partitions;
        self.scheduler
            .set_partitions(self.held, Inventory::default(), self.now);
    }

    pub fn evict_idle(&mut self) {
        self.scheduler.evict_idle(self.now);
        self.run_commands();
    }

    pub fn advance_clock(&mut self, milliseconds: i64) {
        self.now.0 += milliseconds;
        self.run_commands();
    }

    /// Carries out the scheduler's commands, and checks that it has stayed within its capacity.
    fn run_commands(&mut self) {
        while let Some(command) = self.scheduler.next_command(self.now) {
            match command {
                Command::Attempt {
                    settings, delivery, ..
                } => self.start(&settings, &[delivery]),
                Command::Batch {
                    settings, members, ..
                } => {
                    self.start(&settings, &members);
                    self.checker.on_batch_started(
                        &self.store,
                        batch_key(&members),
                        &members,
                        self.now,
                    );
                }
                Command::Expire(deliveries) => {
                    for delivery in deliveries {
                        self.checker.on_expired(delivery, self.now);
                        self.steps.push(Step::WriteOutcome {
                            deliveries: vec![delivery],
                            retry_at: None,
                            hold: None,
                        });
                    }
                }
                Command::Sort(sort) => self.steps.push(Step::WriteSort(sort)),
                Command::Refill(refill) => self.steps.push(Step::ReadRefill(refill)),
                Command::CatchUp(gaps) => self.steps.push(Step::ReadGaps(gaps)),
            }
        }

        let max_overshoot = MAX_CONCURRENT_REFILLS * 3 * REFILL_BYTES;
        assert!(self.checker.in_flight.len() <= self.capacity.slots);
        assert!(self.scheduler.memory.used() <= self.capacity.bytes + max_overshoot);
    }

    fn start(&mut self, settings: &ModelSettings, members: &[Delivery]) {
        let key = members[0].key;
        assert!(self.held.contains(key.organization()));
        assert_eq!(
            settings.version,
            self.store.settings_of(key.endpoint).version,
            "started with outdated settings"
        );
        self.generations.insert(key, settings.lane.generation);
        self.checker.on_started(&self.store, members, self.now);
    }

    /// Reads the first few events of a gap.
    fn read_gap(&self, gap: &Gap) -> Commit {
        let index = gap.organization.0 as usize;
        let last = self.store.heads[index].min(gap.after + EVENTS_PER_GAP);
        let sequences = gap.after + 1..=last;

        let is_in_gap = |key: DeliveryKey| {
            key.organization() == gap.organization && sequences.contains(&key.sequence)
        };
        let waiting = self.store.waiting.values().copied();
        let deliveries = waiting.filter(|delivery| is_in_gap(delivery.key)).collect();
        Commit {
            settings: self.store.settings[index].clone(),
            sequences,
            deliveries,
        }
    }

    fn report_commit(&mut self, commit: Commit) {
        let items = commit
            .deliveries
            .into_iter()
            .map(|delivery| (delivery.key.endpoint, self.store.item(delivery)));
        self.scheduler
            .on_committed(&commit.settings, commit.sequences, items, self.now);
    }

    /// Runs the pending step at `index`, and then the commands that follow from it.
    pub fn run_step(&mut self, index: usize, store_read: StoreRead) {
        match self.steps.remove(index) {
            Step::ReadGaps(gaps) => {
                let gaps_read = match store_read {
                    StoreRead::Succeeds => GAPS_PER_READ,
                    StoreRead::Fails => 0,
                };
                let commits = gaps
                    .iter()
                    .take(gaps_read)
                    .map(|gap| self.read_gap(gap))
                    .collect();
                self.steps.push(Step::ReportCaughtUp(commits));
            }
            Step::ReadRefill(refill) => {
                self.refill_reads += 1;
                let result = match store_read {
                    StoreRead::Succeeds => Some(self.store.read_due(&refill)),
                    StoreRead::Fails => None,
                };
                self.steps.push(Step::ReportRefilled(refill, result));
            }
            Step::WriteSort(sort) => {
                if store_read == StoreRead::Succeeds && self.held.contains(sort.organization) {
                    self.store.sort_slice(sort);
                }
                self.steps.push(Step::ReportSorted(sort));
            }
            Step::ReportSorted(sort) => self.scheduler.on_sorted(sort, self.now),
            Step::WriteOutcome {
                deliveries,
                retry_at,
                hold,
            } => {
                for &delivery in &deliveries {
                    self.store.record(delivery, retry_at, hold);
                }
                let keys = deliveries.iter().map(|delivery| delivery.key).collect();
                self.steps.push(Step::ReportRecorded { keys, retry_at });
            }
            Step::ReportCommit(commit) => self.report_commit(commit),
            Step::ReportHead(organization, head) => {
                self.scheduler.on_stream_head(organization, head)
            }
            Step::ReportCaughtUp(commits) => {
                for commit in commits {
                    self.report_commit(commit);
                }
                self.scheduler.on_caught_up();
            }
            Step::ReportRefilled(refill, result) => {
                self.scheduler.on_refilled(&refill, result, self.now);
            }
            Step::ReportRequeued(endpoint, sequences) => {
                let organization = organization_of(endpoint);
                self.scheduler
                    .on_requeued(organization, endpoint, sequences, self.now);
            }
            Step::ReportHoldLifted(endpoint, until) => {
                self.checker.on_hold_lifted(endpoint, until);
                self.scheduler
                    .on_hold_lifted(organization_of(endpoint), endpoint, until, self.now);
            }
            Step::ReportSwept(endpoint) => self.scheduler.on_swept(endpoint, self.now),
            Step::ReportRecorded { keys, retry_at } => {
                for key in keys {
                    self.checker.unrecorded.remove(&key);
                    self.scheduler.on_recorded(
                        key.organization(),
                        key.endpoint,
                        key.sequence,
                        retry_at,
                        self.now,
                    );
                }
            }
        }
        self.run_commands();
    }

    /// Runs steps, oldest first, until none is pending.
    pub fn run_all_steps(&mut self) {
        while !self.steps.is_empty() {
            self.run_step(0, StoreRead::Succeeds);
        }
    }

    /// Ends an attempt in flight. Its outcome is written in a later step.
    pub fn end_attempt(
        &mut self,
        delivery: Delivery,
        answer: ReceiverResponse,
        retry_at: Option<Time>,
        held_until: Option<Time>,
    ) {
        let key = delivery.key;
        let hold = held_until.map(|until| RetryAfter {
            generation: self.generations[&key],
            until,
        });
        let report = AttemptReport {
            sequence: key.sequence,
            answer,
            has_ended: retry_at.is_none(),
            hold,
        };

        let is_batch = self.checker.members.contains_key(&key);
        let mut deliveries = self.checker.end_flight(delivery);
        self.checker.on_attempted(&deliveries, report);
        let batch = is_batch.then(|| batch_key(&deliveries));
        for delivery in &mut deliveries {
            delivery.batch = batch;
        }
        self.scheduler
            .on_attempted(key.organization(), key.endpoint, report, self.now);
        self.steps.push(Step::WriteOutcome {
            deliveries,
            retry_at,
            hold,
        });
        self.run_commands();
    }

    /// Ends an attempt in flight with no outcome.
    pub fn return_attempt(&mut self, delivery: Delivery, reason: Return) {
        let key = delivery.key;
        let members = self.checker.end_flight(delivery);
        for member in &members {
            self.checker.unrecorded.remove(&member.key);
        }
        self.checker.intact_batches.remove(&batch_key(&members));
        if reason == Return::TooLarge {
            self.checker.refusing.insert(key.endpoint);
        }
        self.scheduler.on_returned(
            key.organization(),
            key.endpoint,
            key.sequence,
            reason,
            self.now,
        );
        self.run_commands();
    }

    /// Ends the attempts now in flight to one endpoint. They succeed if they are answered, and are
    /// otherwise retried in 30 seconds.
    pub fn end_attempts_to(&mut self, endpoint: EndpointSerial, answer: ReceiverResponse) {
        let retry_at = match answer {
            ReceiverResponse::Received => None,
            _ => Some(self.now + Duration::from_secs(30)),
        };
        for delivery in self.checker.in_flight.clone() {
            if delivery.key.endpoint == endpoint {
                self.end_attempt(delivery, answer, retry_at, None);
            }
        }
        self.run_all_steps();
    }

    /// Runs all pending steps, and lets the oldest attempt succeed. Returns false if none is in
    /// flight.
    pub fn succeed_once(&mut self) -> bool {
        self.run_all_steps();
        let Some(&oldest) = self.checker.in_flight.first() else {
            return false;
        };
        self.end_attempt(oldest, ReceiverResponse::Received, None, None);
        true
    }

    /// Lets attempts succeed until nothing more can start without the clock moving.
    pub fn succeed_until_idle(&mut self) {
        while self.succeed_once() {}
    }

    /// Lets attempts succeed, and moves the clock on, until there is nothing left to do.
    pub fn drain(&mut self) {
        self.succeed_until_idle();
        while let Some(deadline) = self.scheduler.deadline() {
            self.advance_clock(deadline.0 - self.now.0);
            self.succeed_until_idle();
        }
    }
}
