//! When a lane's ready deliveries make a batch, and which of them go into it.
//!
//! A track whose deliveries are too few for a batch *gathers*: it waits for more, until the first
//! has waited as long as the endpoint allows. A batch may always go sooner than that, and does when
//! memory runs short.

use std::time::Duration;

use super::{AttemptContents, Lane};
use crate::{
    Time,
    batch::{BatchGroup, MAX_BATCH_BYTES},
    scheduler::{Deliverable, DueDelivery, Retention, Track, fair_share::FairShare},
};

/// A batch that is due and not full waits this long after a refill for the next one, so that a
/// backlog goes out in full batches.
const MAX_WAIT_FOR_REFILL: Duration = Duration::from_millis(250);
/// How long batches stay smaller after a receiver has refused one for its size.
const SMALLER_FOR: Duration = Duration::from_hours(1);
/// Once the memory in use is the total divided by this, deliveries gather without their events.
const DIVISOR_FOR_EVENTS: usize = 16;
/// Once it is the total divided by this, nothing gathers.
const DIVISOR_FOR_GATHERING: usize = 4;

/// What a lane remembers between batches.
#[derive(Default)]
pub(super) struct BatchState {
    smaller: Option<SmallerLimit>,
    /// When the last refill ended.
    pub refilled_at: Option<Time>,
}

/// A limit on a batch's size that a receiver's refusal has set.
#[derive(Clone, Copy)]
struct SmallerLimit {
    max_bytes: usize,
    until: Time,
}

impl BatchState {
    fn max_bytes(&self, now: Time) -> usize {
        let in_force = self.smaller.filter(|limit| limit.until > now);
        in_force.map_or(MAX_BATCH_BYTES, |limit| limit.max_bytes)
    }

    pub fn smaller_until(&self) -> Option<Time> {
        self.smaller.map(|limit| limit.until)
    }

    pub fn on_too_large(&mut self, refused_bytes: usize, now: Time) {
        self.smaller = Some(SmallerLimit {
            max_bytes: self.max_bytes(now).min(refused_bytes / 2),
            until: now + SMALLER_FOR,
        });
    }

    pub fn on_clock_set_back(&mut self, step: Duration) {
        self.refilled_at = None;
        if let Some(limit) = &mut self.smaller {
            limit.until = limit.until - step;
        }
    }
}

/// A batch that is being filled from one track.
pub(super) struct OpenBatch<T> {
    pub members: Vec<T>,
    pub contents: AttemptContents,
    group: Option<BatchGroup>,
    track: Track,
    /// Where in the track's queue the next member may be.
    next_index: usize,
}

impl<T: Deliverable> Lane<T> {
    /// Whether a new delivery is to wait for its batch without its event. It may wait for minutes,
    /// and the memory is everyone's.
    pub(super) fn gathers_without_events(&self, memory: &FairShare) -> bool {
        let may_wait = self
            .batching()
            .is_some_and(|batching| batching.max_wait_seconds > 0);
        may_wait && memory.used() >= memory.total() / DIVISOR_FOR_EVENTS
    }

    /// Whether the track has two batches' worth of bytes ready, however few deliveries those are.
    pub(super) fn has_enough_for_batches(&self, track: Track) -> bool {
        self.queue(track).batch_bytes() >= 2 * MAX_BATCH_BYTES
    }

    /// Decides anew until when each track gathers.
    pub(super) fn update_gathering(&mut self, memory: &FairShare, now: Time) {
        for track in Track::ALL {
            let until = self.end_of_gathering(track, memory, now);
            self.queue_mut(track).gathers_until = until.filter(|&until| until > now);
        }
    }

    /// Returns `None` if the track has no reason to wait.
    fn end_of_gathering(&self, track: Track, memory: &FairShare, now: Time) -> Option<Time> {
        let batching = self.batching()?;
        let queue = self.queue(track);
        let first = queue.ready().front()?;
        let group = first.member?.group;

        let is_full = queue.ready().len() >= batching.max_events as usize
            || queue.batch_bytes() >= self.batches.max_bytes(now);
        // Nothing more can join a stored batch, or one that has other deliveries behind it.
        let is_closed = group.stored.is_some() || queue.ready().back()?.member?.group != group;
        let is_memory_short = memory.used() >= memory.total() / DIVISOR_FOR_GATHERING;
        if is_full || is_closed || is_memory_short {
            return None;
        }

        let is_first_try = track == Track::Live && group.scheduled_attempts == 0;
        let end_of_wait = is_first_try.then(|| first.waits_since + batching.max_wait());
        let is_more_coming = queue.is_refilling()
            || queue.has_due_in_store(now) && self.has_room_to_refill(track, memory);
        let last_refill = self.batches.refilled_at.filter(|_| is_more_coming);
        end_of_wait.max(last_refill.map(|time| time + MAX_WAIT_FOR_REFILL))
    }

    /// Makes a batch of a delivery that has been started from `index` in its track's queue.
    pub(super) fn begin_batch(
        &self,
        first: DueDelivery<T>,
        track: Track,
        index: usize,
        contents: AttemptContents,
    ) -> OpenBatch<T> {
        OpenBatch {
            contents: AttemptContents {
                batch_bytes: first.batch_bytes(),
                ..contents
            },
            group: first.member.map(|member| member.group),
            members: vec![first.delivery],
            track,
            next_index: index,
        }
    }

    /// Starts the deliveries that follow the batch's first, for as long as they fit into it.
    pub(super) fn fill_batch(
        &mut self,
        batch: &mut OpenBatch<T>,
        retention: Retention,
        expired: &mut Vec<T>,
        now: Time,
    ) {
        let max_events = self
            .batching()
            .map_or(1, |batching| batching.max_events as usize);
        let max_bytes = self.batches.max_bytes(now);

        while batch.members.len() < max_events
            && let Some(next) = self.queue(batch.track).ready().get(batch.next_index)
            && next.member.map(|member| member.group) == batch.group
            && batch.contents.batch_bytes + next.batch_bytes() <= max_bytes
        {
            if self.is_key_in_flight(next) {
                batch.next_index += 1;
                continue;
            }
            let Some(item) = self.queue_mut(batch.track).take(batch.next_index) else {
                return;
            };
            if !self.start_delivery(&item, batch.track, retention, now) {
                expired.push(item.delivery);
                continue;
            }
            self.add_key(&item, &mut batch.contents);
            batch.contents.later_members.push(item.sequence);
            batch.contents.batch_bytes += item.batch_bytes();
            batch.members.push(item.delivery);
        }
    }
}
