//! The scheduler against a model of the store, with reports delayed and reordered as threads would reorder them.

use std::collections::BTreeMap;

use super::*;

const ENDPOINTS_EACH: i64 = 1000;

#[derive(Clone)]
struct Model {
    organization: i64,
    version: i64,
    suspended: bool,
    limit: Option<usize>,
    lane: LaneSettings,
}

impl Settings for Model {
    fn organization(&self) -> OrganizationSerial {
        OrganizationSerial(self.organization)
    }
    fn version(&self) -> i64 {
        self.version
    }
    fn suspended(&self) -> bool {
        self.suspended
    }
    fn max_concurrency(&self) -> Option<usize> {
        self.limit
    }
    fn lane(&self, _: EndpointSerial) -> Option<LaneSettings> {
        Some(self.lane)
    }
}

type Key = (EndpointSerial, i64);
type Missed = (Arc<Model>, RangeInclusive<i64>, Vec<Key>);

enum Report {
    Committed(Arc<Model>, i64, EndpointSerial),
    Heard(OrganizationSerial, i64),
    ReadGaps(Vec<Gap>),
    CaughtUp(Vec<Missed>),
    Read(Refill),
    Refilled(Refill, Option<Refilled<Model, i64>>),
    Write(Key, Option<Time>),
    Recorded(Key, Option<Time>),
}

struct World {
    scheduler: Scheduler<Model, i64>,
    capacity: Capacity,
    held: Partitions,
    item_bytes: usize,
    now: Time,
    settings: Vec<Arc<Model>>,
    sequences: Vec<i64>,
    /// The store: when each waiting delivery is due.
    waiting: BTreeMap<Key, Time>,
    reports: Vec<Report>,
    in_flight: Vec<Key>,
    unrecorded: HashSet<Key>,
    starts: Vec<Key>,
    reads: usize,
}

fn endpoint(organization: usize, number: i64) -> EndpointSerial {
    EndpointSerial(organization as i64 * ENDPOINTS_EACH + number)
}

fn owner(endpoint: EndpointSerial) -> OrganizationSerial {
    OrganizationSerial(endpoint.0 / ENDPOINTS_EACH)
}

impl World {
    fn new(organizations: i64, slots: usize, item_bytes: usize) -> Self {
        let lane = LaneSettings { epoch: 0, max_concurrency: 64 };
        let model = |organization| Arc::new(Model { organization, version: 1, suspended: false, limit: None, lane });
        let capacity = Capacity { slots, bytes: 32 << 20 };
        let mut world = Self {
            scheduler: Scheduler::new(capacity),
            capacity,
            held: Partitions::NONE,
            item_bytes,
            now: Time(1),
            settings: (0..organizations).map(model).collect(),
            sequences: vec![0; organizations as usize],
            waiting: BTreeMap::new(),
            reports: Vec::new(),
            in_flight: Vec::new(),
            unrecorded: HashSet::new(),
            starts: Vec::new(),
            reads: 0,
        };
        world.restart();
        world
    }

    fn item(&self, sequence: i64) -> Item<i64> {
        Item { sequence, bytes: self.item_bytes, delivery: sequence }
    }

    fn publish(&mut self, to: EndpointSerial) {
        let organization = owner(to).0 as usize;
        self.sequences[organization] += 1;
        let sequence = self.sequences[organization];
        self.waiting.insert((to, sequence), self.now);
        self.reports.push(Report::Committed(self.settings[organization].clone(), sequence, to));
    }

    fn publish_elsewhere(&mut self, to: EndpointSerial) {
        self.publish(to);
        self.reports.pop();
        self.reports.push(Report::Heard(owner(to), self.sequences[owner(to).0 as usize]));
    }

    fn change(&mut self, organization: usize, change: impl FnOnce(&mut Model)) {
        let mut model = Model { version: self.settings[organization].version + 1, ..*self.settings[organization] };
        change(&mut model);
        if model.lane.epoch != self.settings[organization].lane.epoch {
            self.waiting.retain(|key, _| owner(key.0).0 != organization as i64);
        }
        self.settings[organization] = Arc::new(model);
        self.scheduler.configure(&self.settings[organization], self.now);
        self.poll();
    }

    fn restart(&mut self) {
        self.scheduler = Scheduler::new(self.capacity);
        (self.reports, self.in_flight, self.unrecorded) = Default::default();
        self.held = Partitions::NONE;
        self.take(Partitions::ALL);
    }

    /// Takes those that have fallen quiet. Their inventory is read before whatever is reported meanwhile.
    fn take(&mut self, wanted: Partitions) {
        let new = wanted - self.held - self.scheduler.occupancy().busy;
        assert!(self.unrecorded.iter().all(|key| !new.contains(owner(key.0))), "quiet with an attempt unrecorded");
        let heads = (0..).map(OrganizationSerial).zip(self.sequences.iter().copied());
        let backlogs = self.waiting.iter().map(|(&(to, _), &due)| (owner(to), to, due));
        let inventory = Inventory {
            heads: heads.filter(|head| new.contains(head.0)).collect(),
            backlogs: backlogs.filter(|backlog| new.contains(backlog.0)).collect(),
        };
        if !self.reports.is_empty() {
            self.publish_elsewhere(endpoint(0, 0));
            self.report(self.reports.len() - 1, false);
        }
        self.held = self.held | new;
        self.scheduler.hold(self.held, inventory, self.now);
        self.poll();
    }

    fn give_up(&mut self, partitions: Partitions) {
        self.held = self.held - partitions;
        self.scheduler.hold(self.held, Inventory::default(), self.now);
    }

    /// Carries out the scheduler's commands, and holds each to its promises.
    fn poll(&mut self) {
        while let Some(command) = self.scheduler.next(self.now) {
            let (to, sequence) = match command {
                Command::Attempt { endpoint, delivery, .. } => (endpoint, delivery),
                Command::Refill(refill) => {
                    self.reports.push(Report::Read(refill));
                    continue;
                }
                Command::CatchUp(gaps) => {
                    self.reports.push(Report::ReadGaps(gaps));
                    continue;
                }
            };
            let settings = &self.settings[owner(to).0 as usize];
            assert!(self.waiting.get(&(to, sequence)).is_some_and(|&due| due <= self.now), "ended, or not yet due");
            assert!(self.unrecorded.insert((to, sequence)), "started twice");
            assert!(!settings.suspended && self.held.contains(owner(to)));
            self.in_flight.push((to, sequence));
            self.starts.push((to, sequence));
            let of_organization = self.in_flight.iter().filter(|key| owner(key.0) == owner(to)).count();
            assert!(self.flying_to(to) <= settings.lane.max_concurrency);
            assert!(of_organization <= settings.limit.unwrap_or(usize::MAX));
            assert!(self.in_flight.len() <= self.capacity.slots);
        }
        assert!(self.scheduler.memory.used() <= self.capacity.bytes + REFILLS_AT_ONCE * 2 * REFILL_BYTES);
    }

    fn flying_to(&self, to: EndpointSerial) -> usize {
        self.in_flight.iter().filter(|key| key.0 == to).count()
    }

    fn read(&mut self, refill: &Refill) -> Refilled<Model, i64> {
        self.reads += 1;
        let rows = self.waiting.range((refill.endpoint, 0)..=(refill.endpoint, refill.through));
        let mut rows: Vec<_> =
            rows.map(|(key, &due)| (due, key.1)).filter(|row| !refill.skip.contains(&row.1)).collect();
        rows.sort();
        let most = refill.max_items.min(refill.max_bytes.div_ceil(self.item_bytes));
        let items: Vec<_> =
            rows.iter().take_while(|row| row.0 <= refill.now).take(most).map(|row| self.item(row.1)).collect();
        let next_due = rows.get(items.len()).map(|row| row.0);
        Refilled { settings: self.settings[refill.organization.0 as usize].clone(), items, next_due }
    }

    /// A few events of it.
    fn missed(&self, &Gap { organization, after, .. }: &Gap) -> Missed {
        let sequences = after + 1..=self.sequences[organization.0 as usize].min(after + 3);
        let keys = self.waiting.keys().filter(|key| owner(key.0) == organization && sequences.contains(&key.1));
        (self.settings[organization.0 as usize].clone(), sequences.clone(), keys.copied().collect())
    }

    fn report(&mut self, index: usize, store_fails: bool) {
        match self.reports.remove(index) {
            Report::Committed(settings, sequence, to) => {
                self.scheduler.committed(&settings, sequence..=sequence, [(to, self.item(sequence))], self.now);
            }
            Report::Heard(organization, head) => self.scheduler.heard(organization, head),
            Report::ReadGaps(gaps) => {
                let missed = gaps.iter().take(if store_fails { 0 } else { 2 }).map(|gap| self.missed(gap)).collect();
                self.reports.push(Report::CaughtUp(missed));
            }
            Report::CaughtUp(missed) => {
                for (settings, sequences, keys) in missed {
                    let items: Vec<_> = keys.into_iter().map(|key| (key.0, self.item(key.1))).collect();
                    self.scheduler.committed(&settings, sequences, items, self.now);
                }
                self.scheduler.caught_up();
            }
            Report::Read(refill) => {
                let result = (!store_fails).then(|| self.read(&refill));
                self.reports.push(Report::Refilled(refill, result));
            }
            Report::Refilled(refill, result) => self.scheduler.refilled(&refill, result, self.now),
            Report::Write(key, retry_at) => {
                if let (Some(_), Some(due)) = (self.waiting.remove(&key), retry_at) {
                    self.waiting.insert(key, due);
                }
                self.reports.push(Report::Recorded(key, retry_at));
            }
            Report::Recorded(key, retry_at) => {
                self.unrecorded.remove(&key);
                self.scheduler.recorded(owner(key.0), key.0, key.1, retry_at, self.now);
            }
        }
        self.poll();
    }

    fn report_all(&mut self) {
        while !self.reports.is_empty() {
            self.report(0, false);
        }
    }

    fn finish(&mut self, key: Key, answer: Answer, retry_at: Option<Time>) {
        self.in_flight.retain(|other| *other != key);
        self.scheduler.attempted(owner(key.0), key.0, answer, self.now);
        self.reports.push(Report::Write(key, retry_at));
        self.poll();
    }

    /// Ends the attempts now in flight to one endpoint.
    fn round(&mut self, to: EndpointSerial, answer: Answer) {
        let retry_at = (answer != Answer::Received).then_some(self.now + Duration::from_secs(30));
        for key in self.in_flight.clone().into_iter().filter(|key| key.0 == to) {
            self.finish(key, answer, retry_at);
        }
        self.report_all();
    }

    /// Lets every attempt succeed until there is nothing left to do.
    fn drain(&mut self) {
        loop {
            self.report_all();
            if let Some(&key) = self.in_flight.first() {
                self.finish(key, Answer::Received, None);
            } else if let Some(deadline) = self.scheduler.deadline() {
                self.now = deadline;
                self.poll();
            } else {
                return;
            }
        }
    }

    fn publish_many(&mut self, to: EndpointSerial, count: usize) {
        for _ in 0..count {
            self.publish(to);
            self.report_all();
        }
    }
}

#[test]
fn in_any_history_everything_is_sent_within_the_limits_and_nothing_twice() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(3, random.usize(8..64), [1000, 300_000, 1 << 20][seed as usize % 3]);
        for _ in 0..1500 {
            let organization = random.usize(..3);
            match random.u32(..1000) {
                0..140 => world.publish(endpoint(organization, random.i64(0..3))),
                140..185 => world.publish_elsewhere(endpoint(organization, random.i64(0..3))),
                185..188 => world.give_up(Partitions(1 << organization)),
                188..200 => world.take(Partitions(1 << organization)),
                200..780 if !world.reports.is_empty() => {
                    world.report(random.usize(..world.reports.len().min(4)), random.u8(..20) == 0);
                }
                780..950 if !world.in_flight.is_empty() => {
                    let key = world.in_flight[random.usize(..world.in_flight.len())];
                    let answer = [Answer::Received, Answer::TimedOut, Answer::None][random.usize(..3)];
                    world.finish(key, answer, random.bool().then(|| Time(world.now.0 + random.i64(1..5000))));
                }
                950..980 => {
                    world.now.0 += random.i64(0..1000);
                    world.poll();
                }
                980..986 => world.change(organization, |model| model.suspended = random.u8(..3) == 0),
                986..990 => world.change(organization, |model| model.limit = random.bool().then(|| random.usize(1..5))),
                990..995 => world.change(organization, |model| model.lane.max_concurrency = random.usize(1..20)),
                995..998 => world.change(organization, |model| model.lane.epoch += 1),
                998 => world.restart(),
                _ => {}
            }
        }
        (0..3).for_each(|organization| world.change(organization, |model| model.suspended = false));
        world.drain();
        world.take(Partitions::ALL);
        world.drain();
        assert_eq!(world.waiting.len(), 0, "seed {seed}: deliveries were never started");
        assert_eq!((world.scheduler.lanes.len(), world.scheduler.memory.used()), (0, 0), "seed {seed}");
    }
}

#[test]
fn the_usual_delivery_is_never_read_back() {
    let mut world = World::new(1, 4096, 1000);
    for _ in 0..10 {
        world.publish_many(endpoint(0, 0), 64);
        world.drain();
    }
    assert_eq!((world.starts.len(), world.reads), (640, 0));
}

#[test]
fn a_backlog_larger_than_the_window_starts_in_order() {
    let mut world = World::new(1, 4096, 1000);
    world.publish_many(endpoint(0, 0), 5000);
    assert!(world.scheduler.memory.used() < 200 * 1000);
    world.drain();
    assert!(world.starts.iter().map(|key| key.1).eq(1..=5000));
}

#[test]
fn concurrency_grows_with_answers_and_shrinks_with_timeouts() {
    let (mut world, to) = (World::new(1, 4096, 1000), endpoint(0, 0));
    world.publish_many(to, 1000);
    let mut paces = vec![world.flying_to(to)];
    for answer in [Answer::Received, Answer::Received, Answer::Received, Answer::Received, Answer::TimedOut] {
        world.round(to, answer);
        paces.push(world.flying_to(to));
    }
    assert_eq!(paces, [8, 16, 32, 64, 64, 1]);
}

#[test]
fn hanging_endpoints_leave_slots_and_memory_for_others() {
    for item_bytes in [1000, 100_000] {
        let mut world = World::new(21, 256, item_bytes);
        for organization in 1..21 {
            (0..10).for_each(|number| world.publish_many(endpoint(organization, number), 20));
        }
        world.publish_many(endpoint(0, 0), 1);
        assert_eq!(world.flying_to(endpoint(0, 0)), 1);
    }
}

#[test]
fn a_hanging_endpoint_does_not_hold_up_its_own_organizations_others() {
    let mut world = World::new(1, 256, 1000);
    (1..20).for_each(|number| world.publish_many(endpoint(0, number), 50));
    world.publish_many(endpoint(0, 0), 1);
    assert_eq!(world.flying_to(endpoint(0, 0)), 1);
}

#[test]
fn far_off_retries_cost_one_timer_and_no_memory() {
    let (mut world, to) = (World::new(1, 4096, 1000), endpoint(0, 0));
    world.publish_many(to, 100);
    while !world.in_flight.is_empty() {
        world.round(to, Answer::None);
    }
    assert_eq!((world.scheduler.timers.len(), world.scheduler.memory.used()), (1, 0));
    assert_eq!(world.scheduler.deadline(), Some(world.now + Duration::from_secs(30)));
}
