//! A model of the store: what it would hold, and what it would answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use super::{DeliveryKey, organization_of};
use crate::{
    EndpointSerial, OrganizationSerial, Partitions, Time,
    batch::{BatchGroup, BatchKey, BatchMember},
    key_order::{OrderBy, OrderKey, OrderMark, Placement},
    scheduler::{
        Deliverable, DueDelivery, Inventory, LaneSettings, Rate, Refill, RefillResult, Retention,
        RetryAfter, Settings, Track,
    },
};

/// The settings of an organization whose endpoints all have the same settings.
#[derive(Clone, Copy)]
pub(super) struct ModelSettings {
    pub organization: OrganizationSerial,
    pub version: i64,
    pub max_concurrency: Option<usize>,
    pub rate: Option<Rate>,
    pub lane: LaneSettings,
}

impl ModelSettings {
    fn new(organization: OrganizationSerial) -> Self {
        let lane = LaneSettings {
            epoch: 0,
            generation: 0,
            max_concurrency: 64,
            rate: None,
            is_paused: false,
            is_ordered: false,
            order_by: None,
            batching: None,
        };
        Self {
            organization,
            version: 1,
            max_concurrency: None,
            rate: None,
            lane,
        }
    }
}

impl Settings for ModelSettings {
    fn organization(&self) -> OrganizationSerial {
        self.organization
    }

    fn version(&self) -> i64 {
        self.version
    }

    fn max_concurrency(&self) -> Option<usize> {
        self.max_concurrency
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
pub(super) struct Delivery {
    pub key: DeliveryKey,
    pub due: Time,
    pub track: Track,
    /// Changes with each resend or replay. The outcome of a copy with an older ticket changes
    /// nothing.
    pub ticket: u64,
    pub accepted_at: Time,
    /// The ticket of the replay that queued the delivery, or 0.
    pub replay: u64,
    pub placement: Placement,
    pub batch: Option<BatchKey>,
    pub failures: u32,
    /// What the delivery adds to a batch.
    pub body_bytes: usize,
}

impl Delivery {
    fn new(key: DeliveryKey, accepted_at: Time, body_bytes: usize) -> Self {
        Self {
            key,
            due: accepted_at,
            track: Track::Live,
            ticket: 0,
            accepted_at,
            replay: 0,
            placement: Placement::default(),
            batch: None,
            failures: 0,
            body_bytes,
        }
    }
}

impl Deliverable for Delivery {
    fn drop_event(&mut self) -> usize {
        200
    }

    /// There are three subjects, which a quarter of the events lack, and two resources.
    fn order_key(&self, order_by: OrderBy) -> Option<OrderKey> {
        let subject = [None, Some("a"), Some("b"), Some("c")][self.key.sequence as usize % 4];
        let resource = ["a", "z"][self.key.sequence as usize / 3 % 2];
        order_by.key(subject, Some(resource))
    }

    fn batch_member(&self) -> Option<BatchMember> {
        let group = BatchGroup {
            format: "standard",
            stored: self.batch,
            scheduled_attempts: self.failures,
        };
        Some(BatchMember {
            group,
            bytes: self.body_bytes,
        })
    }
}

#[derive(Clone)]
pub(super) struct ModelStore {
    /// Each organization's settings, by serial.
    pub settings: Vec<Arc<ModelSettings>>,
    /// Each organization's last sequence, by serial.
    pub heads: Vec<i64>,
    pub waiting: BTreeMap<DeliveryKey, Delivery>,
    /// The deliveries that have ended, with the time at which each was accepted.
    pub ended: BTreeMap<DeliveryKey, Time>,
    pub holds: BTreeMap<EndpointSerial, RetryAfter>,
    pub marks: BTreeMap<EndpointSerial, OrderMark>,
    /// The size of every delivery.
    item_bytes: usize,
    last_ticket: u64,
}

impl ModelStore {
    pub fn new(organizations: i64, item_bytes: usize) -> Self {
        let settings = (0..organizations)
            .map(|serial| Arc::new(ModelSettings::new(OrganizationSerial(serial))))
            .collect();
        Self {
            settings,
            heads: vec![0; organizations as usize],
            waiting: BTreeMap::new(),
            ended: BTreeMap::new(),
            holds: BTreeMap::new(),
            marks: BTreeMap::new(),
            item_bytes,
            last_ticket: 0,
        }
    }

    pub fn settings_of(&self, endpoint: EndpointSerial) -> &Arc<ModelSettings> {
        &self.settings[organization_of(endpoint).0 as usize]
    }

    /// Wraps a delivery as the scheduler takes it.
    pub fn item(&self, delivery: Delivery) -> DueDelivery<Delivery> {
        DueDelivery::new(
            delivery.key.sequence,
            delivery.accepted_at,
            self.item_bytes,
            delivery,
        )
    }

    /// Returns the deliveries that wait on one track of the endpoint, by sequence.
    pub fn waiting_for(
        &self,
        endpoint: EndpointSerial,
        track: Track,
    ) -> impl Iterator<Item = &Delivery> {
        let keys = DeliveryKey::new(endpoint, 0)..=DeliveryKey::new(endpoint, i64::MAX);
        self.waiting
            .range(keys)
            .map(|(_, delivery)| delivery)
            .filter(move |delivery| delivery.track == track)
    }

    /// Commits an event that has one delivery, to `endpoint`.
    pub fn append(&mut self, endpoint: EndpointSerial, now: Time) -> Delivery {
        let head = &mut self.heads[organization_of(endpoint).0 as usize];
        *head += 1;

        let delivery = Delivery::new(DeliveryKey::new(endpoint, *head), now, self.item_bytes);
        self.waiting.insert(delivery.key, delivery);
        delivery
    }

    /// Ends all the organization's waiting deliveries, as a new epoch does.
    pub fn give_up_backlog(&mut self, organization: OrganizationSerial) {
        let backlog = self
            .waiting
            .extract_if(.., |key, _| key.organization() == organization);
        for (key, delivery) in backlog {
            self.ended.insert(key, delivery.accepted_at);
        }
    }

    /// Ends the deliveries that have expired, as the retention sweep does. Returns their endpoints.
    pub fn sweep(
        &mut self,
        partitions: Partitions,
        retention: Retention,
        now: Time,
    ) -> BTreeSet<EndpointSerial> {
        let expired: Vec<_> = self
            .waiting
            .extract_if(.., |key, delivery| {
                partitions.contains(key.organization())
                    && retention.has_expired(delivery.accepted_at, now)
            })
            .collect();

        let mut endpoints = BTreeSet::new();
        for (key, delivery) in expired {
            self.ended.insert(key, delivery.accepted_at);
            self.release_after(delivery);
            endpoints.insert(key.endpoint);
        }
        endpoints
    }

    pub fn set_times_back(&mut self, step: Duration) {
        for delivery in self.waiting.values_mut() {
            delivery.due = delivery.due - step;
            delivery.accepted_at = delivery.accepted_at - step;
        }
        for accepted_at in self.ended.values_mut() {
            *accepted_at = *accepted_at - step;
        }
        for hold in self.holds.values_mut() {
            hold.until = hold.until - step;
        }
    }

    /// Queues again the endpoint's deliveries among `sequences` that have ended.
    pub fn replay(&mut self, endpoint: EndpointSerial, sequences: &RangeInclusive<i64>, now: Time) {
        self.last_ticket += 1;
        let ticket = self.last_ticket;

        let first = DeliveryKey::new(endpoint, *sequences.start());
        let last = DeliveryKey::new(endpoint, *sequences.end());
        for (key, accepted_at) in self.ended.extract_if(first..=last, |_, _| true) {
            let delivery = Delivery {
                due: now,
                track: Track::Replayed,
                ticket,
                replay: ticket,
                ..Delivery::new(key, accepted_at, self.item_bytes)
            };
            self.waiting.insert(key, delivery);
        }
        self.sort_replayed(endpoint, sequences);
    }

    /// Makes one delivery due now, whether it has ended or still waits. A delivery that is the
    /// first on its track or in its key queue stays there, and any other moves to the track for resends.
    pub fn resend(&mut self, key: DeliveryKey, now: Time) {
        let is_first_on = |track: &Track| {
            let first = self.waiting_for(key.endpoint, *track).next();
            match self.settings_of(key.endpoint).lane.order_by {
                Some(_) => self
                    .waiting
                    .get(&key)
                    .is_some_and(|row| row.track == *track && !row.placement.is_parked),
                None => first.is_some_and(|first| first.key == key),
            }
        };
        let track = Track::ALL
            .into_iter()
            .find(is_first_on)
            .unwrap_or(Track::Resent);

        // This takes a new ticket, and brings the delivery back if it has ended.
        self.replay(key.endpoint, &(key.sequence..=key.sequence), now);
        if let Some(delivery) = self.waiting.get_mut(&key) {
            let before = *delivery;
            delivery.due = now;
            delivery.track = track;
            delivery.ticket = self.last_ticket;
            delivery.batch = None;
            if track == Track::Resent {
                delivery.placement = Placement::default();
                self.release_after(before);
            }
        }
    }

    /// Makes the waiting deliveries among `sequences` due now. They keep their tracks and tickets.
    pub fn make_due(
        &mut self,
        endpoint: EndpointSerial,
        sequences: &RangeInclusive<i64>,
        now: Time,
    ) {
        let first = DeliveryKey::new(endpoint, *sequences.start());
        let last = DeliveryKey::new(endpoint, *sequences.end());
        for (_, delivery) in self.waiting.range_mut(first..=last) {
            delivery.due = delivery.due.min(now);
        }
    }

    /// Writes a delivery's outcome. Its `batch` must be the one in which it was attempted.
    pub fn record(&mut self, delivery: Delivery, retry_at: Option<Time>, hold: Option<RetryAfter>) {
        let key = delivery.key;
        if let Some(hold) = hold {
            let known = self.holds.entry(key.endpoint).or_insert(hold);
            *known = hold.max(*known);
        }

        let Some(row) = self
            .waiting
            .get_mut(&key)
            .filter(|row| row.ticket == delivery.ticket)
        else {
            return;
        };
        match retry_at {
            Some(due) => {
                row.due = due;
                row.batch = delivery.batch;
                row.failures += 1;
            }
            None => {
                let ended = *row;
                self.waiting.remove(&key);
                self.ended.insert(key, delivery.accepted_at);
                self.release_after(ended);
            }
        }
    }

    pub fn inventory(&self, partitions: Partitions) -> Inventory {
        let mut inventory = Inventory::default();
        for (serial, &head) in (0..).zip(&self.heads) {
            let organization = OrganizationSerial(serial);
            if partitions.contains(organization) {
                inventory.heads.push((organization, head));
            }
        }
        for (key, delivery) in &self.waiting {
            let organization = key.organization();
            let may_need_sort = self.marks.contains_key(&key.endpoint)
                || self.settings_of(key.endpoint).lane.order_by.is_some();
            let due = if may_need_sort && delivery.track != Track::Resent {
                Time::EPOCH
            } else {
                delivery.due
            };
            if partitions.contains(organization) {
                inventory
                    .backlogs
                    .push((organization, key.endpoint, delivery.track, due));
            }
        }
        for (&endpoint, &hold) in &self.holds {
            let organization = organization_of(endpoint);
            if partitions.contains(organization) {
                inventory.holds.push((organization, endpoint, hold));
            }
        }
        inventory
    }

    /// Answers a refill.
    pub fn read_due(&self, refill: &Refill) -> RefillResult<ModelSettings, Delivery> {
        let is_skipped = |row: &Delivery| refill.skip.contains(&row.key.sequence);
        let unsorted_after = self.unsorted_after(refill);
        let last_sendable = unsorted_after.unwrap_or(refill.max_sequence);
        let mut rows: Vec<_> = self
            .waiting_for(refill.endpoint, refill.track)
            .filter(|row| !row.placement.is_parked)
            .take_while(|row| !(refill.stops_at_skipped() && is_skipped(row)))
            .filter(|row| row.key.sequence <= last_sendable && !is_skipped(row))
            .collect();
        if !refill.is_in_order {
            rows.sort_by_key(|row| row.due);
        }

        let due_at = |row: &Delivery| {
            if refill.is_in_order {
                refill.retention.end_of_wait(row.accepted_at, row.due)
            } else {
                row.due
            }
        };
        let max_items = refill
            .max_items
            .min(refill.max_bytes.div_ceil(self.item_bytes));
        let due_count = rows
            .iter()
            .take_while(|row| due_at(row) <= refill.now)
            .count();
        let mut read = rows[..due_count.min(max_items)].to_vec();
        let mut next_due = rows.get(read.len()).map(|row| due_at(row));

        let has_stored_batch = refill.keeps_batches && read.iter().any(|row| row.batch.is_some());
        if has_stored_batch {
            read = complete_batches(refill, &read, &rows, max_items);
        }
        if has_stored_batch || unsorted_after.is_some() {
            next_due = Some(refill.now);
        }
        let items = read.into_iter().map(|row| self.item(*row)).collect();

        RefillResult {
            settings: self.settings_of(refill.endpoint).clone(),
            items,
            next_due,
            needs_sort: unsorted_after.is_some(),
        }
    }
}

/// Puts each stored batch whole in the place of its first member that was `read`. `readable` has all
/// that the refill could have read.
fn complete_batches<'a>(
    refill: &Refill,
    read: &[&'a Delivery],
    readable: &[&'a Delivery],
    max_items: usize,
) -> Vec<&'a Delivery> {
    let mut completed = Vec::new();
    for (index, first) in read.iter().enumerate() {
        if completed.len() >= max_items || completed.contains(first) {
            continue;
        }
        let is_member = |row: &&&Delivery| row.batch == first.batch;
        match first.batch {
            None => completed.push(*first),
            Some(_) if refill.is_in_order => {
                let following = readable[index + 1..]
                    .iter()
                    .take_while(|row| is_member(row) && first.due <= refill.now);
                completed.extend([first].into_iter().chain(following));
            }
            Some(_) => completed.extend(readable.iter().filter(is_member)),
        }
    }
    completed
}
