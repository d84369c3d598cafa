//! How deliveries leave a lane: an attempt starts, it ends, and its outcome is recorded.
//!
//! The last two may be reported in either order.

use super::{AttemptContents, Lane, StartedDelivery};
use crate::{
    Time,
    scheduler::{
        AttemptReport, Deliverable, DueDelivery, ReceiverResponse, Retention, Return, Track,
        fair_share::{FairShare, Trust},
        queue::DUE_NOW,
    },
};

/// The deliveries of an attempt that has started.
pub(in crate::scheduler) enum Started<T> {
    Single(T),
    Batch(Vec<T>),
}

impl<T: Deliverable> Lane<T> {
    /// Returns the trust with which the lane asks for a slot, or `None` if it could not use one
    /// now.
    pub(super) fn slot_request(&self, now: Time) -> Option<Trust> {
        let has_room = self.in_flight < self.receiver.concurrency(self.max_concurrency());
        let is_within_rate = self
            .rate_limiter
            .next_start()
            .is_none_or(|start| start <= now);
        if has_room && is_within_rate && self.track_to_start().is_some() {
            Some(self.receiver.trust(self.in_flight))
        } else {
            None
        }
    }

    fn track_to_start(&self) -> Option<Track> {
        self.next_track(|track| {
            let is_blocked = self.is_in_order(track) && self.blocking[track as usize] > 0;
            let queue = self.queue(track);
            let is_waiting = queue.gathers_until.is_some() || queue.waits_for_key;
            !queue.ready().is_empty() && !is_blocked && !is_waiting
        })
    }

    /// Starts the next delivery or batch, once the lane has been granted a slot.
    ///
    /// Deliveries at the front that have expired go to `expired`, and spend neither the track's
    /// turn nor the rate. Returns `None` if no other delivery can start.
    pub fn start_attempt(
        &mut self,
        retention: Retention,
        expired: &mut Vec<T>,
        now: Time,
    ) -> Option<Started<T>> {
        self.slot_claim.on_granted();
        loop {
            let track = self.track_to_start()?;
            let Some(index) = self.first_with_free_key(track) else {
                self.queue_mut(track).waits_for_key = true;
                continue;
            };
            let item = self.queue_mut(track).take(index)?;
            if !self.start_delivery(&item, track, retention, now) {
                expired.push(item.delivery);
                continue;
            }

            self.in_flight += 1;
            self.last_track = track;
            self.rate_limiter.count_attempt(now);

            let sequence = item.sequence;
            let mut contents = AttemptContents::default();
            self.add_key(&item, &mut contents);
            let started = if item.member.is_some() {
                let mut batch = self.begin_batch(item, track, index, contents);
                self.fill_batch(&mut batch, retention, expired, now);
                contents = batch.contents;
                Started::Batch(batch.members)
            } else {
                Started::Single(item.delivery)
            };
            if !contents.keys.is_empty() || contents.batch_bytes > 0 {
                self.contents.insert(sequence, contents);
            }
            return Some(started);
        }
    }

    /// Notes a delivery that has left its queue as started. Returns false if it has expired.
    pub(super) fn start_delivery(
        &mut self,
        item: &DueDelivery<T>,
        track: Track,
        retention: Retention,
        now: Time,
    ) -> bool {
        let min_retention = item.delivery.min_retention();
        let has_expired = retention
            .at_least(min_retention)
            .has_expired(item.accepted_at, now);

        // An expired delivery counts as started too, so that no refill brings it back before its
        // outcome is recorded.
        let started = StartedDelivery {
            bytes: item.bytes,
            track,
            accepted_at: item.accepted_at,
            min_retention,
            is_blocking: !has_expired,
            is_requeued: false,
        };
        self.started.insert(item.sequence, started);
        self.blocking[track as usize] += usize::from(!has_expired);
        !has_expired
    }

    /// Frees the slot and the keys of the attempt that is reported with `sequence`.
    fn end_attempt(&mut self, sequence: i64) -> AttemptContents {
        self.in_flight -= 1;
        if self.contents.is_empty() {
            return AttemptContents::default();
        }
        let contents = self.contents.remove(&sequence).unwrap_or_default();
        for key in &contents.keys {
            self.keys_in_flight.remove(key);
        }
        for queue in &mut self.queues {
            queue.waits_for_key = false;
        }
        contents
    }

    pub fn on_returned(
        &mut self,
        sequence: i64,
        reason: Return,
        retention: Retention,
        memory: &mut FairShare,
        now: Time,
    ) {
        let contents = self.end_attempt(sequence);
        if reason == Return::TooLarge {
            self.batches.on_too_large(contents.batch_bytes, now);
        }
        for &sequence in [sequence].iter().chain(&contents.later_members) {
            self.on_recorded(sequence, Some(now), retention, memory);
        }
    }

    pub fn on_attempted(&mut self, report: AttemptReport, memory: &mut FairShare) {
        let contents = self.end_attempt(report.sequence);
        for sequence in [report.sequence].iter().chain(&contents.later_members) {
            if report.has_ended
                && let Some(started) = self.started.get_mut(sequence)
                && started.is_blocking
            {
                started.is_blocking = false;
                self.blocking[started.track as usize] -= 1;
            }
        }

        self.receiver.observe(report.answer, self.max_concurrency());
        if report.answer == ReceiverResponse::TimedOut {
            // A timeout shrinks the window.
            let window = self.window(memory);
            self.evict_from_all_tracks(window, memory);
        }
        if let Some(hold) = report.hold {
            self.apply_hold(hold, memory);
        }
    }

    pub fn on_recorded(
        &mut self,
        sequence: i64,
        retry_at: Option<Time>,
        retention: Retention,
        memory: &mut FairShare,
    ) {
        let Some(started) = self.started.remove(&sequence) else {
            return;
        };
        let track = started.track;
        memory.release(self.organization, started.bytes);
        if started.is_blocking {
            self.blocking[track as usize] -= 1;
        }

        match retry_at {
            Some(due) if self.is_in_order(track) => {
                // The rest of the track waits in the store until this delivery is retried or
                // expires.
                let end_of_wait = retention
                    .at_least(started.min_retention)
                    .end_of_wait(started.accepted_at, due);
                self.queue_mut(track).note_stored(end_of_wait);
                self.evict(track, 0, memory);
            }
            Some(due) => self.queue_mut(track).note_stored(due),
            // The delivery's end has released the next one with its key, if there is one.
            None if self.is_keyed(track) => self.queue_mut(track).note_stored(DUE_NOW),
            None => {}
        }
        if started.is_requeued {
            self.recheck_all_tracks();
        }
    }
}
