//! The scheduler's promises, checked from outside at each start.

use super::{super::rate::BURST, *};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Metered {
    Endpoint(EndpointSerial),
    Organization(OrganizationSerial),
}

#[derive(Default)]
pub struct Referee {
    pub in_flight: Vec<Job>,
    pub unrecorded: HashSet<Key>,
    pub starts: Vec<Job>,
    pub retention: Retention,
    /// Deliveries that have ended, though the store may not say so yet. Each is listed with its
    /// replay.
    passed: HashSet<(Key, u64)>,
    holds: BTreeMap<EndpointSerial, Hold>,
    /// Starts since the rate was set.
    times: HashMap<Metered, Vec<Time>>,
}

impl Referee {
    pub fn flying_to(&self, to: EndpointSerial) -> usize {
        self.in_flight.iter().filter(|job| job.key.0 == to).count()
    }

    fn is_held(&self, store: &Store, to: EndpointSerial, now: Time) -> bool {
        let lane = store.settings_of(to).lane;
        lane.is_paused
            || self
                .holds
                .get(&to)
                .is_some_and(|hold| hold.generation == lane.generation && now < hold.until)
    }

    pub fn started(&mut self, store: &Store, job: Job, now: Time) {
        let (to, settings) = (job.key.0, store.settings_of(job.key.0));
        assert!(
            !self.retention.has_expired(job.accepted_at, now),
            "started after it had expired"
        );
        let row = store
            .waiting
            .get(&job.key)
            .expect("started after it had ended");
        assert!(row.due <= now, "started early");
        assert!(self.unrecorded.insert(job.key), "started twice");
        assert!(!self.is_held(store, to, now), "started while held");
        self.in_flight.push(job);
        self.starts.push(job);

        let of_organization = self
            .in_flight
            .iter()
            .filter(|job| owner(job.key.0) == owner(to))
            .count();
        assert!(
            self.flying_to(to) <= settings.lane.max_concurrency,
            "past the endpoint's concurrency"
        );
        assert!(
            of_organization <= settings.limit.unwrap_or(usize::MAX),
            "past the organization's concurrency"
        );
        if settings.lane.is_ordered {
            assert_eq!(self.flying_to(to), 1, "not one at a time");
            let is_ahead = |other: &Job| {
                let has_ended = self.passed.contains(&(other.key, other.replay))
                    || self.retention.has_expired(other.accepted_at, now);
                other.key < job.key && other.replay == job.replay && !has_ended
            };
            assert!(
                job.track == Track::Resent || !store.waiting_for(to, job.track).any(is_ahead),
                "out of order"
            );
        }
        for (metered, rate) in [
            (Metered::Endpoint(to), settings.lane.rate),
            (Metered::Organization(owner(to)), settings.rate),
        ] {
            let (times, interval) = (
                self.times.entry(metered).or_default(),
                rate.map_or(0, |rate| rate.interval),
            );
            let fits = |(then, between): (&Time, i64)| {
                between * interval <= (now.0 - then.0) * 1_000_000 + BURST
            };
            assert!(
                rate.is_none() || times.iter().rev().zip(1..).all(fits),
                "past the rate"
            );
            times.push(now);
        }
    }

    pub fn expired(&mut self, job: Job, now: Time) {
        assert!(
            self.retention.has_expired(job.accepted_at, now),
            "given up before it had expired"
        );
        assert!(self.unrecorded.insert(job.key), "given up while started");
    }

    pub fn finished(&mut self, job: Job, how: Attempted) {
        self.in_flight.retain(|other| other.key != job.key);
        if how.has_ended {
            self.passed.insert((job.key, job.replay));
        }
        if let Some(hold) = how.hold {
            self.holds
                .entry(job.key.0)
                .and_modify(|known| *known = hold.max(*known))
                .or_insert(hold);
        }
    }

    pub fn set_back(&mut self, step: Duration) {
        self.holds
            .values_mut()
            .for_each(|hold| hold.until = hold.until - step);
        self.times
            .values_mut()
            .flatten()
            .for_each(|time| *time = *time - step);
    }

    pub fn rates_changed(&mut self, old: &Model, new: &Model) {
        self.times.retain(|metered, _| match *metered {
            Metered::Endpoint(to) => {
                owner(to) != old.organization || old.lane.rate == new.lane.rate
            }
            Metered::Organization(organization) => {
                organization != old.organization || old.rate == new.rate
            }
        });
    }

    /// A new holder knows only what was stored, and carries a rate over only where there is a
    /// backlog.
    pub fn taken_over(&mut self, store: &Store, partitions: Partitions) {
        self.holds.retain(|to, _| !partitions.contains(owner(*to)));
        self.holds.extend(
            store
                .holds
                .iter()
                .filter(|(to, _)| partitions.contains(owner(**to))),
        );
        self.passed
            .retain(|(key, _)| !partitions.contains(owner(key.0)));
        self.times.retain(|metered, _| match *metered {
            Metered::Endpoint(to) => {
                !partitions.contains(owner(to)) || store.waiting.keys().any(|key| key.0 == to)
            }
            Metered::Organization(it) => {
                !partitions.contains(it) || store.waiting.keys().any(|key| owner(key.0) == it)
            }
        });
    }

    /// With nothing under way, whatever has been free to go since `since` must have gone.
    pub fn check_idle(&self, store: &Store, held: Partitions, since: Time) {
        for job in store
            .waiting
            .values()
            .filter(|job| job.due <= since && held.contains(owner(job.key.0)))
        {
            let (to, settings) = (job.key.0, store.settings_of(job.key.0));
            let mut unexpired = store
                .waiting_for(to, job.track)
                .filter(|other| !self.retention.has_expired(other.accepted_at, since));
            let is_behind = settings.lane.is_ordered
                && job.track != Track::Resent
                && unexpired.next().is_some_and(|first| first.key < job.key);
            let last_start = self
                .times
                .get(&Metered::Organization(owner(to)))
                .and_then(|times| times.last());
            let is_metered =
                settings.rate.or(settings.lane.rate).is_some() && last_start >= Some(&since);
            assert!(
                self.is_held(store, to, since) || is_behind || is_metered,
                "{job:?} was left waiting"
            );
        }
    }
}
