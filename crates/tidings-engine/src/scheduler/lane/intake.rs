//! How deliveries enter a lane: straight from their commit if there is room, and otherwise by a
//! refill from the store.
//!
//! An attempt keeps its memory for as long as its receiver likes. So when memory is scarce, a
//! delivery enters without its event, and a hundred large ones that hang shut nobody out.

use std::{ops::RangeInclusive, time::Duration};

use super::Lane;
use crate::{
    Time,
    scheduler::{
        Deliverable, DueDelivery, Track,
        fair_share::{FairShare, Trust},
        queue::{DUE_NOW, TrackQueue},
    },
};

/// When a new delivery must wait behind a retry, an ordered lane checks after this long whether
/// that retry is still in the store.
const ORDER_RECHECK_DELAY: Duration = Duration::from_secs(1);

impl<T: Deliverable> Lane<T> {
    /// Takes a newly committed delivery if that keeps the order and the bounds. Otherwise a refill
    /// will bring it.
    pub fn offer(&mut self, mut item: DueDelivery<T>, memory: &mut FairShare, now: Time) {
        if self.is_keyed(Track::Live) {
            // Only the store knows whether the delivery must wait for another.
            self.queue_mut(Track::Live).note_stored(DUE_NOW);
            return;
        }
        let live = self.queue(Track::Live);
        if self.is_in_order(Track::Live) && live.next_stored_due.is_some() {
            self.queue_mut(Track::Live)
                .note_stored(now + ORDER_RECHECK_DELAY);
            return;
        }

        if self.is_held(now)
            || live.has_due_in_store(now)
            || live.len_ahead_of_new() >= self.window(memory)
            || self.has_enough_for_batches(Track::Live)
        {
            self.queue_mut(Track::Live).note_stored(DUE_NOW);
            return;
        }

        self.inspect(&mut item, now);
        if memory.is_scarce(item.bytes) || self.gathers_without_events(memory) {
            item.drop_event();
        }
        if memory.can_acquire(self.organization, item.bytes, self.memory_trust()) {
            memory.acquire(self.organization, item.bytes);
            self.queue_mut(Track::Live).push(item);
        } else {
            self.queue_mut(Track::Live).note_stored(DUE_NOW);
        }
    }

    /// Prepares a delivery that enters the lane for its order by key and its batches.
    fn inspect(&self, item: &mut DueDelivery<T>, now: Time) {
        if let Some(settings) = &self.settings {
            item.inspect(settings, now);
        }
    }

    /// Discards the lane's copies of deliveries that were resent or replayed, since they may no
    /// longer match the store.
    pub fn on_requeued(&mut self, sequences: &RangeInclusive<i64>, memory: &mut FairShare) {
        for track in Track::ALL {
            self.queue_mut(track).mark_stale(sequences.clone());
            // A requeued delivery may have become the head of any later one's key queue.
            if self.is_keyed(track) || self.queue(track).contains_any(sequences) {
                self.evict(track, 0, memory);
            }
        }
        for (sequence, started) in &mut self.started {
            if sequences.contains(sequence) {
                started.is_requeued = true;
            }
        }
        self.recheck_all_tracks();
    }

    pub fn on_sorted(&mut self) {
        self.is_sorting = false;
        self.queue_mut(Track::Live).note_stored(DUE_NOW);
    }

    /// Returns the trust with which the lane asks for memory to refill, or `None` if it wants no
    /// refill now.
    pub(super) fn refill_request(&self, memory: &FairShare, now: Time) -> Option<Trust> {
        // A lane has one refill at a time, since a delivery may change tracks between two.
        let is_refilling = self.queues.iter().any(TrackQueue::is_refilling);
        if !self.is_held(now)
            && !is_refilling
            && !self.is_sorting
            && self.track_to_refill(memory, now).is_some()
        {
            Some(self.memory_trust())
        } else {
            None
        }
    }

    fn memory_trust(&self) -> Trust {
        let ready: usize = self.queues.iter().map(|queue| queue.ready().len()).sum();
        self.receiver.trust(ready + self.in_flight)
    }

    fn track_to_refill(&self, memory: &FairShare, now: Time) -> Option<Track> {
        self.next_track(|track| {
            self.queue(track).has_due_in_store(now) && self.has_room_to_refill(track, memory)
        })
    }

    pub(super) fn has_room_to_refill(&self, track: Track, memory: &FairShare) -> bool {
        let ready = self.queue(track).ready().len();
        if track == Track::Replayed && self.is_in_order(track) {
            // The refill of an ordered replay stops at the first delivery that the lane has, so the
            // lane must have none of this track.
            return ready == 0 && self.started.values().all(|started| started.track != track);
        }
        ready <= self.window(memory) / 2 && !self.has_enough_for_batches(track)
    }

    /// Begins a refill, once the lane has been granted memory. Returns the track to read, and how
    /// many deliveries that track has room for.
    pub fn begin_refill(&mut self, memory: &FairShare, now: Time) -> Option<(Track, usize)> {
        self.memory_claim.on_granted();
        let track = self.track_to_refill(memory, now)?;
        let window = self.window(memory);

        let queue = self.queue_mut(track);
        queue.begin_refill();
        let room = window.saturating_sub(queue.ready().len()).max(1);
        Some((track, room))
    }

    /// Returns the sequences of the ready and the started deliveries, which a refill must skip.
    pub fn sequences_in_memory(&self) -> impl Iterator<Item = i64> {
        let ready = self.queues.iter().flat_map(|queue| queue.ready());
        ready
            .map(|item| item.sequence)
            .chain(self.started.keys().copied())
    }

    /// Takes in the `items` that a refill brought. `next_due` is when the first delivery that it
    /// left in the store is due.
    pub fn end_refill(
        &mut self,
        track: Track,
        mut items: Vec<DueDelivery<T>>,
        mut next_due: Option<Time>,
        memory: &mut FairShare,
        now: Time,
    ) {
        let organization = self.organization;
        let is_in_order = self.is_in_order(track);
        for item in &mut items {
            self.inspect(item, now);
        }
        self.batches.refilled_at = Some(now);
        let queue = self.queue_mut(track);

        if items.iter().any(|item| queue.is_stale(item.sequence)) {
            next_due = Some(DUE_NOW);
        } else {
            if memory.is_scarce(total_bytes(&items)) {
                items.iter_mut().for_each(DueDelivery::drop_event);
            }
            memory.acquire(organization, total_bytes(&items));
            queue.make_ready(items);
        }

        if let Some(due) = next_due {
            queue.note_stored(due);
            if due <= now || is_in_order {
                // What arrived during the refill must not overtake what is still in the store.
                let freed = queue.evict_arrivals();
                memory.release(organization, freed);
            }
        }
        queue.end_refill();
    }
}

fn total_bytes<T>(items: &[DueDelivery<T>]) -> usize {
    items.iter().map(|item| item.bytes).sum()
}
