//! What the program does around the scheduler.

use super::*;

type Missed = (Arc<Model>, RangeInclusive<i64>, Vec<Job>);

/// Late enough for the clock to be set back.
const START: Time = Time(1_000_000_000_000);

pub enum Report {
    Committed(Arc<Model>, Job),
    Heard(OrganizationSerial, i64),
    ReadGaps(Vec<Gap>),
    CaughtUp(Vec<Missed>),
    Read(Refill),
    Refilled(Refill, Option<Refilled<Model, Job>>),
    Requeued(EndpointSerial, RangeInclusive<i64>),
    Swept(EndpointSerial),
    Write(Job, Option<Time>, Option<Hold>),
    Recorded(Key, Option<Time>),
}

pub struct World {
    pub scheduler: Scheduler<Model, Job>,
    pub store: Store,
    pub referee: Referee,
    pub held: Partitions,
    pub now: Time,
    pub reports: Vec<Report>,
    pub reads: usize,
    capacity: Capacity,
    /// The endpoint's generation when each attempt in flight began.
    generations: HashMap<Key, i64>,
}

impl World {
    pub fn new(organizations: i64, slots: usize, item_bytes: usize) -> Self {
        let capacity = Capacity {
            slots,
            bytes: 32 << 20,
        };
        let mut world = Self {
            scheduler: Scheduler::new(capacity),
            store: Store::new(organizations, item_bytes),
            referee: Referee::default(),
            held: Partitions::NONE,
            now: START,
            reports: Vec::new(),
            reads: 0,
            capacity,
            generations: HashMap::new(),
        };
        world.restart();
        world
    }

    pub fn publish(&mut self, to: EndpointSerial) {
        let job = self.store.append(to, self.now);
        self.reports
            .push(Report::Committed(self.store.settings_of(to).clone(), job));
    }

    pub fn publish_elsewhere(&mut self, to: EndpointSerial) {
        self.reports.push(Report::Heard(
            owner(to),
            self.store.append(to, self.now).key.1,
        ));
    }

    pub fn publish_many(&mut self, to: EndpointSerial, count: usize) {
        for _ in 0..count {
            self.publish(to);
            self.report_all();
        }
    }

    /// One sequence is a resend, and more are a replay.
    pub fn requeue(&mut self, to: EndpointSerial, sequences: RangeInclusive<i64>) {
        if self.held.contains(owner(to)) && *sequences.end() <= self.scheduler.seen(owner(to)) {
            match sequences.clone().count() {
                1 => self.store.resend((to, *sequences.end()), self.now),
                _ => self.store.replay(to, &sequences, self.now),
            }
            self.reports.push(Report::Requeued(to, sequences));
        }
    }

    pub fn change(&mut self, organization: usize, change: impl FnOnce(&mut Model)) {
        let old = *self.store.settings[organization];
        let mut model = Model {
            version: old.version + 1,
            ..old
        };
        change(&mut model);
        if model.lane.epoch != old.lane.epoch {
            self.store.cut_off(model.organization);
        }
        self.referee.rates_changed(&old, &model);
        self.store.settings[organization] = Arc::new(model);
        self.scheduler
            .configure(&self.store.settings[organization], self.now);
        self.poll();
    }

    pub fn restart(&mut self) {
        (self.scheduler, self.held) = (Scheduler::new(self.capacity), Partitions::NONE);
        (
            self.reports,
            self.referee.in_flight,
            self.referee.unrecorded,
        ) = Default::default();
        self.scheduler
            .set_retention(self.referee.retention, self.now);
        self.take(Partitions::ALL);
    }

    pub fn set_retention(&mut self, retention: Duration) {
        self.referee.retention = Retention(Some(retention));
        self.scheduler
            .set_retention(self.referee.retention, self.now);
        self.poll();
    }

    pub fn sweep(&mut self) {
        let endpoints = self
            .store
            .sweep(self.held, self.referee.retention, self.now);
        self.reports
            .extend(endpoints.into_iter().map(Report::Swept));
    }

    /// Sets the clock back. The store's times are corrected only after the scheduler has heard of
    /// the step.
    pub fn set_back(&mut self, step: Duration) {
        self.report_all();
        self.now = self.now - step;
        self.scheduler.set_back(step, self.now);
        self.store.set_back(step);
        self.referee.set_back(step);
        self.scheduler.reread(self.now);
        self.poll();
    }

    /// Takes those that have fallen quiet. Their inventory is read before whatever is reported
    /// meanwhile.
    pub fn take(&mut self, wanted: Partitions) {
        let new = wanted - self.held - self.scheduler.occupancy().busy;
        assert!(
            self.referee
                .unrecorded
                .iter()
                .all(|key| !new.contains(owner(key.0))),
            "quiet with an attempt unrecorded"
        );
        let inventory = self.store.inventory(new);
        self.referee.taken_over(&self.store, new);
        if !self.reports.is_empty() {
            self.publish_elsewhere(endpoint(0, 0));
            self.report(self.reports.len() - 1, false);
        }
        self.held = self.held | new;
        self.scheduler.hold(self.held, inventory, self.now);
        self.poll();
    }

    pub fn give_up(&mut self, partitions: Partitions) {
        self.held = self.held - partitions;
        self.scheduler
            .hold(self.held, Inventory::default(), self.now);
    }

    pub fn advance(&mut self, milliseconds: i64) {
        self.now.0 += milliseconds;
        self.poll();
    }

    /// Carries out the scheduler's commands.
    fn poll(&mut self) {
        while let Some(command) = self.scheduler.next(self.now) {
            match command {
                Command::Attempt {
                    settings,
                    delivery: job,
                    ..
                } => {
                    assert!(self.held.contains(owner(job.key.0)));
                    self.generations.insert(job.key, settings.lane.generation);
                    self.referee.started(&self.store, job, self.now);
                }
                Command::Expire(jobs) => {
                    for job in jobs {
                        self.referee.expired(job, self.now);
                        self.reports.push(Report::Write(job, None, None));
                    }
                }
                Command::Refill(refill) => self.reports.push(Report::Read(refill)),
                Command::CatchUp(gaps) => self.reports.push(Report::ReadGaps(gaps)),
            }
        }
        assert!(self.referee.in_flight.len() <= self.capacity.slots);
        assert!(
            self.scheduler.memory.used()
                <= self.capacity.bytes + REFILLS_AT_ONCE * 2 * REFILL_BYTES
        );
    }

    /// A few events of it.
    fn missed(
        &self,
        &Gap {
            organization,
            after,
            ..
        }: &Gap,
    ) -> Missed {
        let sequences = after + 1..=self.store.heads[organization.0 as usize].min(after + 3);
        let is_missed =
            |job: &&Job| owner(job.key.0) == organization && sequences.contains(&job.key.1);
        let jobs = self
            .store
            .waiting
            .values()
            .filter(is_missed)
            .copied()
            .collect();
        (
            self.store.settings[organization.0 as usize].clone(),
            sequences,
            jobs,
        )
    }

    fn hand_over(&mut self, (settings, sequences, jobs): Missed) {
        let items: Vec<_> = jobs
            .into_iter()
            .map(|job| (job.key.0, self.store.item(job)))
            .collect();
        self.scheduler
            .committed(&settings, sequences, items, self.now);
    }

    pub fn report(&mut self, index: usize, store_fails: bool) {
        match self.reports.remove(index) {
            Report::Committed(settings, job) => {
                self.hand_over((settings, job.key.1..=job.key.1, vec![job]))
            }
            Report::Heard(organization, head) => self.scheduler.heard(organization, head),
            Report::ReadGaps(gaps) => {
                let missed = gaps
                    .iter()
                    .take(if store_fails { 0 } else { 2 })
                    .map(|gap| self.missed(gap))
                    .collect();
                self.reports.push(Report::CaughtUp(missed));
            }
            Report::CaughtUp(missed) => {
                missed.into_iter().for_each(|missed| self.hand_over(missed));
                self.scheduler.caught_up();
            }
            Report::Read(refill) => {
                self.reads += 1;
                let result = (!store_fails).then(|| self.store.due(&refill));
                self.reports.push(Report::Refilled(refill, result));
            }
            Report::Refilled(refill, result) => self.scheduler.refilled(&refill, result, self.now),
            Report::Requeued(to, sequences) => {
                self.scheduler.requeued(owner(to), to, sequences, self.now)
            }
            Report::Swept(to) => self.scheduler.swept(to, self.now),
            Report::Write(job, retry_at, hold) => {
                self.store.record(job, retry_at, hold);
                self.reports.push(Report::Recorded(job.key, retry_at));
            }
            Report::Recorded(key, retry_at) => {
                self.referee.unrecorded.remove(&key);
                self.scheduler
                    .recorded(owner(key.0), key.0, key.1, retry_at, self.now);
            }
        }
        self.poll();
    }

    pub fn report_all(&mut self) {
        while !self.reports.is_empty() {
            self.report(0, false);
        }
    }

    pub fn finish(
        &mut self,
        job: Job,
        answer: Answer,
        retry_at: Option<Time>,
        held_until: Option<Time>,
    ) {
        let hold = held_until.map(|until| Hold {
            generation: self.generations[&job.key],
            until,
        });
        let how = Attempted {
            sequence: job.key.1,
            answer,
            has_ended: retry_at.is_none(),
            hold,
        };
        self.referee.finished(job, how);
        self.scheduler
            .attempted(owner(job.key.0), job.key.0, how, self.now);
        self.reports.push(Report::Write(job, retry_at, hold));
        self.poll();
    }

    /// Ends the attempts now in flight to one endpoint.
    pub fn round(&mut self, to: EndpointSerial, answer: Answer) {
        let retry_at = (answer != Answer::Received).then_some(self.now + Duration::from_secs(30));
        for job in self
            .referee
            .in_flight
            .clone()
            .into_iter()
            .filter(|job| job.key.0 == to)
        {
            self.finish(job, answer, retry_at, None);
        }
        self.report_all();
    }

    /// Lets the oldest attempt succeed. Returns false if none is in flight.
    pub fn succeed_once(&mut self) -> bool {
        self.report_all();
        let oldest = self.referee.in_flight.first().copied();
        oldest
            .inspect(|&job| self.finish(job, Answer::Received, None, None))
            .is_some()
    }

    /// Lets every attempt succeed until there is nothing left to do.
    pub fn drain(&mut self) {
        while self.succeed_once()
            || self
                .scheduler
                .deadline()
                .inspect(|due| self.advance(due.0 - self.now.0))
                .is_some()
        {}
    }
}
