//! What the store would hold, and would answer.

use super::*;

/// An organization, whose endpoints all have the same settings.
#[derive(Clone, Copy)]
pub struct Model {
    pub organization: OrganizationSerial,
    pub version: i64,
    pub limit: Option<usize>,
    pub rate: Option<Rate>,
    pub lane: LaneSettings,
}

impl Settings for Model {
    fn organization(&self) -> OrganizationSerial {
        self.organization
    }
    fn version(&self) -> i64 {
        self.version
    }
    fn max_concurrency(&self) -> Option<usize> {
        self.limit
    }
    fn rate(&self) -> Option<Rate> {
        self.rate
    }
    fn lane(&self, _: EndpointSerial) -> Option<LaneSettings> {
        Some(self.lane)
    }
}

/// A waiting delivery, or a copy of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    pub key: Key,
    pub due: Time,
    pub track: Track,
    pub ticket: u64,
    pub accepted_at: Time,
    /// The ticket of the replay that queued it, or 0.
    pub replay: u64,
}

pub struct Store {
    pub settings: Vec<Arc<Model>>,
    pub heads: Vec<i64>,
    pub waiting: BTreeMap<Key, Job>,
    /// With the time at which each was accepted.
    pub ended: BTreeMap<Key, Time>,
    pub holds: BTreeMap<EndpointSerial, Hold>,
    pub item_bytes: usize,
    tickets: u64,
}

impl Store {
    pub fn new(organizations: i64, item_bytes: usize) -> Self {
        let lane = LaneSettings {
            epoch: 0,
            generation: 0,
            max_concurrency: 64,
            rate: None,
            is_paused: false,
            is_ordered: false,
        };
        let model = |number| Model {
            organization: OrganizationSerial(number),
            version: 1,
            limit: None,
            rate: None,
            lane,
        };
        let (settings, heads) = (
            (0..organizations).map(model).map(Arc::new).collect(),
            vec![0; organizations as usize],
        );
        let (waiting, ended, holds) = Default::default();
        Self {
            settings,
            heads,
            waiting,
            ended,
            holds,
            item_bytes,
            tickets: 0,
        }
    }

    pub fn settings_of(&self, to: EndpointSerial) -> &Arc<Model> {
        &self.settings[owner(to).0 as usize]
    }

    pub fn item(&self, job: Job) -> Item<Job> {
        Item {
            sequence: job.key.1,
            accepted_at: job.accepted_at,
            bytes: self.item_bytes,
            delivery: job,
        }
    }

    /// By sequence.
    pub fn waiting_for(&self, to: EndpointSerial, track: Track) -> impl Iterator<Item = &Job> {
        self.waiting
            .range((to, 0)..=(to, i64::MAX))
            .map(|(_, job)| job)
            .filter(move |job| job.track == track)
    }

    pub fn append(&mut self, to: EndpointSerial, now: Time) -> Job {
        let head = &mut self.heads[owner(to).0 as usize];
        *head += 1;
        let job = Job {
            key: (to, *head),
            due: now,
            track: Track::Live,
            ticket: 0,
            accepted_at: now,
            replay: 0,
        };
        self.waiting.insert(job.key, job);
        job
    }

    pub fn cut_off(&mut self, organization: OrganizationSerial) {
        let cut = self
            .waiting
            .extract_if(.., |key, _| owner(key.0) == organization);
        self.ended
            .extend(cut.map(|(key, job)| (key, job.accepted_at)));
    }

    /// Gives up what has expired, as the sweep does. Returns whose it was.
    pub fn sweep(
        &mut self,
        partitions: Partitions,
        retention: Retention,
        now: Time,
    ) -> BTreeSet<EndpointSerial> {
        let is_swept = |job: &Job| {
            partitions.contains(owner(job.key.0)) && retention.has_expired(job.accepted_at, now)
        };
        let swept: Vec<_> = self
            .waiting
            .extract_if(.., |_, job| is_swept(job))
            .collect();
        self.ended
            .extend(swept.iter().map(|(key, job)| (*key, job.accepted_at)));
        swept.iter().map(|(key, _)| key.0).collect()
    }

    pub fn set_back(&mut self, step: Duration) {
        for job in self.waiting.values_mut() {
            job.due = job.due - step;
            job.accepted_at = job.accepted_at - step;
        }
        self.ended
            .values_mut()
            .for_each(|accepted_at| *accepted_at = *accepted_at - step);
        self.holds
            .values_mut()
            .for_each(|hold| hold.until = hold.until - step);
    }

    pub fn replay(&mut self, to: EndpointSerial, sequences: &RangeInclusive<i64>, now: Time) {
        self.tickets += 1;
        let ticket = self.tickets;
        for (key, accepted_at) in self
            .ended
            .extract_if((to, *sequences.start())..=(to, *sequences.end()), |_, _| {
                true
            })
        {
            self.waiting.insert(
                key,
                Job {
                    key,
                    due: now,
                    track: Track::Replayed,
                    ticket,
                    accepted_at,
                    replay: ticket,
                },
            );
        }
    }

    pub fn resend(&mut self, key: Key, now: Time) {
        let is_first = |track: &Track| {
            self.waiting_for(key.0, *track)
                .next()
                .is_some_and(|first| first.key == key)
        };
        let track = Track::ALL
            .into_iter()
            .find(is_first)
            .unwrap_or(Track::Resent);
        self.replay(key.0, &(key.1..=key.1), now);
        self.waiting.entry(key).and_modify(|job| {
            *job = Job {
                due: now,
                track,
                ticket: self.tickets,
                ..*job
            }
        });
    }

    pub fn record(&mut self, job: Job, retry_at: Option<Time>, hold: Option<Hold>) {
        if let Some(hold) = hold {
            self.holds
                .entry(job.key.0)
                .and_modify(|known| *known = hold.max(*known))
                .or_insert(hold);
        }
        if self
            .waiting
            .get(&job.key)
            .is_some_and(|row| row.ticket == job.ticket)
        {
            match retry_at {
                Some(due) => drop(self.waiting.insert(job.key, Job { due, ..job })),
                None => drop((
                    self.waiting.remove(&job.key),
                    self.ended.insert(job.key, job.accepted_at),
                )),
            }
        }
    }

    pub fn inventory(&self, partitions: Partitions) -> Inventory {
        let heads = (0..)
            .map(OrganizationSerial)
            .zip(self.heads.iter().copied());
        let backlogs = self
            .waiting
            .values()
            .map(|job| (owner(job.key.0), job.key.0, job.track, job.due));
        let holds = self.holds.iter().map(|(&to, &hold)| (owner(to), to, hold));
        Inventory {
            heads: heads.filter(|head| partitions.contains(head.0)).collect(),
            backlogs: backlogs
                .filter(|backlog| partitions.contains(backlog.0))
                .collect(),
            holds: holds.filter(|hold| partitions.contains(hold.0)).collect(),
        }
    }

    pub fn due(&self, refill: &Refill) -> Refilled<Model, Job> {
        let is_skipped = |job: &Job| refill.skip.contains(&job.key.1);
        let mut rows: Vec<_> = self
            .waiting_for(refill.endpoint, refill.track)
            .take_while(|job| !(refill.stops_at_skipped() && is_skipped(job)))
            .filter(|job| job.key.1 <= refill.through && !is_skipped(job))
            .collect();
        if !refill.is_in_order {
            rows.sort_by_key(|job| job.due);
        }
        let due = |job: &Job| {
            if refill.is_in_order {
                refill.retention.end_of_wait(job.accepted_at, job.due)
            } else {
                job.due
            }
        };
        let most = refill
            .max_items
            .min(refill.max_bytes.div_ceil(self.item_bytes));
        let items: Vec<_> = rows
            .iter()
            .take_while(|job| due(job) <= refill.now)
            .take(most)
            .map(|job| self.item(**job))
            .collect();
        let next_due = rows.get(items.len()).map(|job| due(job));
        Refilled {
            settings: self.settings_of(refill.endpoint).clone(),
            items,
            next_due,
        }
    }
}
