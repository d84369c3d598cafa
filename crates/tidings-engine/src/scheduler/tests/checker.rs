//! Checks the scheduler's guarantees from outside, each time that it starts an attempt.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use super::{
    DeliveryKey, organization_of,
    store::{Delivery, ModelSettings, ModelStore},
};
use crate::{
    EndpointSerial, OrganizationSerial, Partitions, Time,
    scheduler::{
        AttemptReport, Rate, Retention, RetryAfter, Track,
        rate::{BURST_NANOS, NANOS_PER_MILLI},
    },
};

/// What a rate applies to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RateScope {
    Endpoint(EndpointSerial),
    Organization(OrganizationSerial),
}

#[derive(Default)]
pub(super) struct Checker {
    /// The attempts in flight, oldest first.
    pub in_flight: Vec<Delivery>,
    /// The deliveries that were started or expired, and that the scheduler has not been told are
    /// recorded.
    pub unrecorded: HashSet<DeliveryKey>,
    /// Every attempt so far, in the order in which they started.
    pub starts: Vec<Delivery>,
    pub retention: Retention,
    /// Deliveries that have ended, though the store may not say so yet. Each is listed with its
    /// replay.
    ended: HashSet<(DeliveryKey, u64)>,
    holds: BTreeMap<EndpointSerial, RetryAfter>,
    /// When attempts have started, since each rate was set.
    start_times: HashMap<RateScope, Vec<Time>>,
}

impl Checker {
    pub fn in_flight_to(&self, endpoint: EndpointSerial) -> usize {
        self.in_flight
            .iter()
            .filter(|delivery| delivery.key.endpoint == endpoint)
            .count()
    }

    /// Returns the sequence of every attempt so far, in the order in which they started.
    pub fn started_sequences(&self) -> Vec<i64> {
        self.starts
            .iter()
            .map(|delivery| delivery.key.sequence)
            .collect()
    }

    fn is_held(&self, store: &ModelStore, endpoint: EndpointSerial, now: Time) -> bool {
        let lane = store.settings_of(endpoint).lane;
        let is_in_force =
            |hold: &RetryAfter| hold.generation == lane.generation && now < hold.until;
        lane.is_paused || self.holds.get(&endpoint).is_some_and(is_in_force)
    }

    pub fn on_started(&mut self, store: &ModelStore, delivery: Delivery, now: Time) {
        let key = delivery.key;
        let settings = store.settings_of(key.endpoint);

        assert!(
            !self.retention.has_expired(delivery.accepted_at, now),
            "started after it had expired"
        );
        let row = store.waiting.get(&key).expect("started after it had ended");
        assert!(row.due <= now, "started early");
        let is_new = self.unrecorded.insert(key);
        assert!(is_new, "started twice");
        assert!(
            !self.is_held(store, key.endpoint, now),
            "started while held"
        );
        self.in_flight.push(delivery);
        self.starts.push(delivery);

        self.check_concurrency(key.endpoint, settings);
        if settings.lane.is_ordered {
            self.check_order(store, delivery, now);
        }
        self.count_against_rate(RateScope::Endpoint(key.endpoint), settings.lane.rate, now);
        self.count_against_rate(
            RateScope::Organization(key.organization()),
            settings.rate,
            now,
        );
    }

    fn check_concurrency(&self, endpoint: EndpointSerial, settings: &ModelSettings) {
        assert!(
            self.in_flight_to(endpoint) <= settings.lane.max_concurrency,
            "past the endpoint's concurrency"
        );

        let in_flight_for_organization = self
            .in_flight
            .iter()
            .filter(|delivery| delivery.key.organization() == organization_of(endpoint))
            .count();
        assert!(
            in_flight_for_organization <= settings.max_concurrency.unwrap_or(usize::MAX),
            "past the organization's concurrency"
        );
    }

    fn check_order(&self, store: &ModelStore, delivery: Delivery, now: Time) {
        let endpoint = delivery.key.endpoint;
        assert_eq!(self.in_flight_to(endpoint), 1, "not one at a time");
        if delivery.track == Track::Resent {
            return;
        }

        for other in store.waiting_for(endpoint, delivery.track) {
            if other.key < delivery.key && other.replay == delivery.replay {
                let has_ended = self.ended.contains(&(other.key, other.replay))
                    || self.retention.has_expired(other.accepted_at, now);
                assert!(has_ended, "out of order");
            }
        }
    }

    /// Checks that a start now keeps to the rate as measured from every earlier start, and then
    /// counts it.
    fn count_against_rate(&mut self, scope: RateScope, rate: Option<Rate>, now: Time) {
        let start_times = self.start_times.entry(scope).or_default();
        if let Some(rate) = rate {
            for (earlier, intervals) in start_times.iter().rev().zip(1..) {
                let elapsed_nanos = (now.0 - earlier.0) * NANOS_PER_MILLI;
                assert!(
                    intervals * rate.interval_nanos <= elapsed_nanos + BURST_NANOS,
                    "past the rate"
                );
            }
        }
        start_times.push(now);
    }

    pub fn on_expired(&mut self, delivery: Delivery, now: Time) {
        assert!(
            self.retention.has_expired(delivery.accepted_at, now),
            "given up before it had expired"
        );
        let is_new = self.unrecorded.insert(delivery.key);
        assert!(is_new, "given up while started");
    }

    pub fn on_attempted(&mut self, delivery: Delivery, report: AttemptReport) {
        self.in_flight.retain(|other| other.key != delivery.key);
        if report.has_ended {
            self.ended.insert((delivery.key, delivery.replay));
        }
        if let Some(hold) = report.hold {
            let known = self.holds.entry(delivery.key.endpoint).or_insert(hold);
            *known = hold.max(*known);
        }
    }

    pub fn on_hold_lifted(&mut self, endpoint: EndpointSerial, until: Time) {
        self.holds
            .retain(|&held, hold| held != endpoint || hold.until > until);
    }

    pub fn on_clock_set_back(&mut self, step: Duration) {
        for hold in self.holds.values_mut() {
            hold.until = hold.until - step;
        }
        for time in self.start_times.values_mut().flatten() {
            *time = *time - step;
        }
    }

    /// Forgets the starts that were made under a rate which has now changed.
    pub fn on_settings_changed(&mut self, old: &ModelSettings, new: &ModelSettings) {
        self.start_times.retain(|scope, _| match *scope {
            RateScope::Endpoint(endpoint) => {
                organization_of(endpoint) != old.organization || old.lane.rate == new.lane.rate
            }
            RateScope::Organization(organization) => {
                organization != old.organization || old.rate == new.rate
            }
        });
    }

    /// Forgets what a node that takes over `partitions` cannot know. It knows only what was stored,
    /// and carries a rate over only where there is a backlog.
    pub fn on_takeover(&mut self, store: &ModelStore, partitions: Partitions) {
        let is_taken = |endpoint: EndpointSerial| partitions.contains(organization_of(endpoint));

        self.holds.retain(|&endpoint, _| !is_taken(endpoint));
        for (&endpoint, &hold) in &store.holds {
            if is_taken(endpoint) {
                self.holds.insert(endpoint, hold);
            }
        }
        self.ended.retain(|(key, _)| !is_taken(key.endpoint));
        self.start_times.retain(|scope, _| match *scope {
            RateScope::Endpoint(endpoint) => {
                !is_taken(endpoint) || store.waiting.keys().any(|key| key.endpoint == endpoint)
            }
            RateScope::Organization(organization) => {
                !partitions.contains(organization)
                    || store
                        .waiting
                        .keys()
                        .any(|key| key.organization() == organization)
            }
        });
    }

    /// Checks, while nothing is under way, that every delivery which has been free to go since
    /// `since` has gone.
    pub fn check_nothing_left_waiting(&self, store: &ModelStore, held: Partitions, since: Time) {
        for (key, delivery) in &store.waiting {
            if delivery.due > since || !held.contains(key.organization()) {
                continue;
            }
            let settings = store.settings_of(key.endpoint);

            let first_unexpired = store
                .waiting_for(key.endpoint, delivery.track)
                .find(|other| !self.retention.has_expired(other.accepted_at, since));
            let waits_for_order = settings.lane.is_ordered
                && delivery.track != Track::Resent
                && first_unexpired.is_some_and(|first| first.key < *key);

            let has_rate = settings.rate.is_some() || settings.lane.rate.is_some();
            let start_times = self
                .start_times
                .get(&RateScope::Organization(key.organization()));
            let last_start = start_times.and_then(|times| times.last());
            let waits_for_rate = has_rate && last_start.is_some_and(|&time| time >= since);

            assert!(
                self.is_held(store, key.endpoint, since) || waits_for_order || waits_for_rate,
                "{delivery:?} was left waiting"
            );
        }
    }
}
