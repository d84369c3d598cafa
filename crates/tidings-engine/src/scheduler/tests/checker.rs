//! Checks the scheduler's guarantees from outside, each time that it starts an attempt.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Duration,
};

use super::{
    DeliveryKey, organization_of,
    store::{Delivery, ModelSettings, ModelStore},
};
use crate::{
    EndpointSerial, OrganizationSerial, Partitions, Time,
    batch::{BatchKey, MAX_BATCH_BYTES},
    key_order::OrderKey,
    scheduler::{
        AttemptReport, Deliverable, LaneSettings, Rate, Retention, RetryAfter, Track,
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
    /// The attempts in flight, oldest first. A batch is listed as its first member.
    pub in_flight: Vec<Delivery>,
    /// The members of each batch in flight, by its first.
    pub members: HashMap<DeliveryKey, Vec<Delivery>>,
    /// How many members each batch so far has had.
    pub batch_sizes: Vec<usize>,
    /// The batches that must be retried with the members that they had.
    pub intact_batches: HashMap<BatchKey, Vec<DeliveryKey>>,
    /// The endpoints that have refused a batch for its size.
    pub refusing: HashSet<EndpointSerial>,
    /// The key of each delivery in flight that has started under its endpoint's present order.
    keys_in_flight: HashMap<DeliveryKey, OrderKey>,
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

    /// Checks the start of an attempt with one delivery, or with the members of a batch.
    pub fn on_started(&mut self, store: &ModelStore, members: &[Delivery], now: Time) {
        let key = members[0].key;
        let settings = store.settings_of(key.endpoint);
        assert!(
            !self.is_held(store, key.endpoint, now),
            "started while held"
        );
        self.in_flight.push(members[0]);
        self.check_concurrency(key.endpoint, settings);

        for (index, &delivery) in members.iter().enumerate() {
            assert!(
                !self.retention.has_expired(delivery.accepted_at, now),
                "started after it had expired"
            );
            let row = store
                .waiting
                .get(&delivery.key)
                .expect("started after it had ended");
            assert!(row.due <= now, "started early");
            let is_new = self.unrecorded.insert(delivery.key);
            assert!(is_new, "started twice");
            self.starts.push(delivery);

            if settings.lane.is_ordered {
                self.check_order(store, delivery, &members[..index], now);
            }
            if let Some(order_key) = settings
                .lane
                .order_by
                .and_then(|order_by| delivery.order_key(order_by))
            {
                self.check_key_order(store, delivery, order_key, now);
            }
        }
        self.count_against_rate(RateScope::Endpoint(key.endpoint), settings.lane.rate, now);
        self.count_against_rate(
            RateScope::Organization(key.organization()),
            settings.rate,
            now,
        );
    }

    /// Checks what only a batch must keep to. `key` is the one under which it would be stored.
    pub fn on_batch_started(
        &mut self,
        store: &ModelStore,
        key: BatchKey,
        members: &[Delivery],
        now: Time,
    ) {
        let endpoint = members[0].key.endpoint;
        let batching = store
            .settings_of(endpoint)
            .lane
            .batching
            .expect("a batch for an endpoint without batches");
        assert!(
            members.len() <= batching.max_events as usize,
            "too many members"
        );
        let bytes: usize = members.iter().map(|member| member.body_bytes).sum();
        assert!(bytes <= MAX_BATCH_BYTES || members.len() == 1, "too large");

        let keys: Vec<_> = members.iter().map(|member| member.key).collect();
        if let Some(mut expected) = members[0]
            .batch
            .and_then(|stored| self.intact_batches.remove(&stored))
            && !self.refusing.contains(&endpoint)
        {
            expected.retain(|key| {
                store
                    .waiting
                    .get(key)
                    .is_some_and(|row| !self.retention.has_expired(row.accepted_at, now))
            });
            assert_eq!(
                BTreeSet::from_iter(&keys),
                BTreeSet::from_iter(&expected),
                "a retry has other members"
            );
        }
        self.intact_batches.insert(key, keys);
        self.members.insert(members[0].key, members.to_vec());
        self.batch_sizes.push(members.len());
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

    fn check_order(
        &self,
        store: &ModelStore,
        delivery: Delivery,
        earlier_members: &[Delivery],
        now: Time,
    ) {
        let endpoint = delivery.key.endpoint;
        assert_eq!(self.in_flight_to(endpoint), 1, "not one at a time");
        if delivery.track == Track::Resent {
            return;
        }

        for other in store.waiting_for(endpoint, delivery.track) {
            let is_in_batch = earlier_members.iter().any(|member| member.key == other.key);
            assert!(
                is_in_batch || !self.must_wait_for(delivery, other, now),
                "out of order"
            );
        }
    }

    fn check_key_order(
        &mut self,
        store: &ModelStore,
        delivery: Delivery,
        order_key: OrderKey,
        now: Time,
    ) {
        let endpoint = delivery.key.endpoint;
        let is_taken = self
            .keys_in_flight
            .iter()
            .any(|(other, key)| other.endpoint == endpoint && *key == order_key);
        assert!(!is_taken, "two of one key at a time");
        self.keys_in_flight.insert(delivery.key, order_key);

        let order_by = store.settings_of(endpoint).lane.order_by.unwrap();
        for other in store.waiting_for(endpoint, delivery.track) {
            let is_in_same_order =
                delivery.track != Track::Resent && other.order_key(order_by) == Some(order_key);
            assert!(
                !is_in_same_order || !self.must_wait_for(delivery, other, now),
                "out of its key's order"
            );
        }
    }

    /// Whether `delivery` may not start yet, given that it is in one order with `other`.
    fn must_wait_for(&self, delivery: Delivery, other: &Delivery, now: Time) -> bool {
        let has_ended = self.ended.contains(&(other.key, other.replay))
            || self.retention.has_expired(other.accepted_at, now);
        other.key < delivery.key && other.replay == delivery.replay && !has_ended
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

    /// Ends the attempt in flight that is listed as `delivery`, and returns all its deliveries.
    pub fn end_flight(&mut self, delivery: Delivery) -> Vec<Delivery> {
        self.in_flight.retain(|other| other.key != delivery.key);
        let members = self.members.remove(&delivery.key).unwrap_or(vec![delivery]);
        for member in &members {
            self.keys_in_flight.remove(&member.key);
        }
        members
    }

    pub fn on_crash(&mut self) {
        self.in_flight.clear();
        self.members.clear();
        self.keys_in_flight.clear();
        self.unrecorded.clear();
    }

    pub fn on_attempted(&mut self, members: &[Delivery], report: AttemptReport) {
        let delivery = members[0];
        if report.has_ended {
            self.ended
                .extend(members.iter().map(|member| (member.key, member.replay)));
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

    /// Forgets what was started under a rate, an order or limits on batches which have now changed.
    pub fn on_settings_changed(&mut self, old: &ModelSettings, new: &ModelSettings) {
        let order_of = |lane: &LaneSettings| (lane.is_ordered, lane.order_by);
        if order_of(&old.lane) != order_of(&new.lane) {
            self.keys_in_flight
                .retain(|key, _| key.organization() != old.organization);
        }
        if order_of(&old.lane) != order_of(&new.lane) || old.lane.batching != new.lane.batching {
            self.intact_batches
                .retain(|_, members| members[0].organization() != old.organization);
        }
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
            let waits_for_key = settings.lane.order_by.is_some_and(|order_by| {
                let order_key = delivery
                    .order_key(order_by)
                    .filter(|_| delivery.track != Track::Resent);
                let mut on_track = store.waiting_for(key.endpoint, delivery.track);
                order_key.is_some()
                    && on_track
                        .any(|other| other.key < *key && other.order_key(order_by) == order_key)
            });

            let has_rate = settings.rate.is_some() || settings.lane.rate.is_some();
            let start_times = self
                .start_times
                .get(&RateScope::Organization(key.organization()));
            let last_start = start_times.and_then(|times| times.last());
            let waits_for_rate = has_rate && last_start.is_some_and(|&time| time >= since);

            assert!(
                self.is_held(store, key.endpoint, since)
                    || waits_for_order
                    || waits_for_key
                    || waits_for_rate,
                "{delivery:?} was left waiting"
            );
        }
    }
}
