//! A lane: one endpoint's bounded window on its waiting deliveries, and what holds them back.
//!
//! A delivery enters a lane when its commit offers it, or when a refill reads it from the store. It
//! is then *ready* until its attempt begins, and *started* until its outcome is recorded. A ready
//! delivery may be *evicted* at any time: it is dropped from memory, and a later refill reads it
//! again. The lane's *window* is how many deliveries it aims to have ready on each track.
//!
//! `intake.rs` brings deliveries in, and `attempts.rs` sends them out, with `batches.rs` if they go
//! together and `keys.rs` if they have keys. This file has the state, and what settings, holds and the clock do to it.

mod attempts;
mod batches;
mod intake;
mod keys;

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

pub(super) use attempts::Started;
use batches::BatchState;

use super::{
    Deliverable, LaneSettings, RetryAfter, Track,
    fair_share::{Claim, FairShare},
    queue::{DUE_NOW, TrackQueue},
    rate::RateLimiter,
    receiver_limits::ReceiverLimits,
};
use crate::{
    EndpointSerial, OrganizationSerial, Time,
    batch::Batching,
    key_order::{OrderBy, OrderKey},
};

/// A delivery that has been handed to the caller, and whose outcome is not recorded yet.
struct StartedDelivery {
    bytes: usize,
    track: Track,
    accepted_at: Time,
    min_retention: Duration,
    /// The delivery is not known to have ended, so if its track is in order, the next one must
    /// wait.
    is_blocking: bool,
    /// The delivery was resent or replayed after it started, so it may be waiting again whatever
    /// its outcome.
    is_requeued: bool,
}

/// What an attempt in flight holds, if that is more than one delivery with no key.
#[derive(Default)]
struct AttemptContents {
    /// The sequences of a batch's members after the first.
    later_members: Vec<i64>,
    keys: Vec<OrderKey>,
    /// What a batch's members count against its size.
    batch_bytes: usize,
}

pub(super) struct Lane<T> {
    pub organization: OrganizationSerial,
    /// The endpoint's settings. They are `None` while the scheduler lacks the organization's, which
    /// the first refill brings, and once the endpoint is deleted.
    pub settings: Option<LaneSettings>,
    /// The ready deliveries, by track.
    queues: [TrackQueue<T>; Track::ALL.len()],
    /// The started deliveries, by sequence.
    started: HashMap<i64, StartedDelivery>,
    /// How many of the started deliveries are blocking, by track.
    blocking: [usize; Track::ALL.len()],
    /// The attempts that have begun and have not been reported as ended.
    in_flight: usize,
    /// What those attempts hold, by the sequence that they will be reported with.
    contents: HashMap<i64, AttemptContents>,
    /// All the keys in `contents`.
    keys_in_flight: HashSet<OrderKey>,
    /// A sort is under way, and the next refill waits for it.
    pub is_sorting: bool,
    batches: BatchState,
    /// The track of the latest attempt. The track after it has the next turn.
    last_track: Track,
    receiver: ReceiverLimits,
    pub rate_limiter: RateLimiter,
    /// The latest hold, which may be over.
    hold: Option<RetryAfter>,

    slot_claim: Claim,
    memory_claim: Claim,
    /// The time of the lane's entry in the scheduler's timers, if it has one.
    pub timer: Option<Time>,
}

impl<T: Deliverable> Lane<T> {
    pub fn new(organization: OrganizationSerial, settings: Option<LaneSettings>) -> Self {
        let mut rate_limiter = RateLimiter::default();
        rate_limiter.rate = settings.and_then(|settings| settings.rate);
        Self {
            organization,
            settings,
            queues: Track::ALL.map(|_| TrackQueue::new()),
            started: HashMap::new(),
            blocking: [0; Track::ALL.len()],
            in_flight: 0,
            contents: HashMap::new(),
            keys_in_flight: HashSet::new(),
            is_sorting: false,
            batches: BatchState::default(),
            last_track: Track::Replayed,
            receiver: ReceiverLimits::new(),
            rate_limiter,
            hold: None,
            slot_claim: Claim::default(),
            memory_claim: Claim::default(),
            timer: None,
        }
    }

    fn queue(&self, track: Track) -> &TrackQueue<T> {
        &self.queues[track as usize]
    }

    pub fn queue_mut(&mut self, track: Track) -> &mut TrackQueue<T> {
        &mut self.queues[track as usize]
    }

    /// Whether the track's deliveries go out by sequence, each after the one before it has ended.
    pub fn is_in_order(&self, track: Track) -> bool {
        track != Track::Resent && self.settings.is_some_and(|settings| settings.is_ordered)
    }

    pub fn order_by(&self) -> Option<OrderBy> {
        self.settings?.order_by
    }

    /// Whether the store keeps the track's deliveries in key queues, and so must be asked for each.
    fn is_keyed(&self, track: Track) -> bool {
        track != Track::Resent && self.order_by().is_some()
    }

    pub fn batching(&self) -> Option<Batching> {
        self.settings?.batching
    }

    fn max_concurrency(&self) -> usize {
        match self.settings {
            None => usize::MAX,
            Some(settings) if settings.is_ordered => 1,
            Some(settings) => settings.max_concurrency,
        }
    }

    fn window(&self, memory: &FairShare) -> usize {
        let window = self.receiver.window(self.max_concurrency(), memory);
        // A refill begins when half of the window is left, and that half must fill a batch.
        let two_batches = self
            .batching()
            .map_or(0, |batching| 2 * batching.max_events as usize);
        window.max(two_batches)
    }

    /// Returns the end of the latest hold, unless a new generation has cancelled it.
    fn held_until(&self) -> Option<Time> {
        let hold = self.hold?;
        let is_cancelled = self
            .settings
            .is_some_and(|settings| settings.generation > hold.generation);
        if is_cancelled { None } else { Some(hold.until) }
    }

    /// Whether the lane is paused or under a hold. Such a lane keeps no delivery ready.
    fn is_held(&self, now: Time) -> bool {
        let is_paused = self.settings.is_some_and(|settings| settings.is_paused);
        is_paused || self.held_until().is_some_and(|until| until > now)
    }

    /// Returns the first track that is eligible, beginning after the one that had the last attempt.
    /// The tracks take turns so that neither a replay nor new events can starve the other.
    fn next_track(&self, is_eligible: impl Fn(Track) -> bool) -> Option<Track> {
        let mut tracks = Track::ALL;
        tracks.rotate_left(self.last_track as usize + 1);
        tracks.into_iter().find(|&track| is_eligible(track))
    }

    /// Evicts all but the first `keep` of the track's ready deliveries.
    fn evict(&mut self, track: Track, keep: usize, memory: &mut FairShare) {
        let freed = self.queue_mut(track).evict(keep);
        memory.release(self.organization, freed);
    }

    fn evict_from_all_tracks(&mut self, keep: usize, memory: &mut FairShare) {
        for track in Track::ALL {
            self.evict(track, keep, memory);
        }
    }

    /// Makes every track ask the store again for what is due.
    fn recheck_all_tracks(&mut self) {
        for queue in &mut self.queues {
            queue.note_stored(DUE_NOW);
        }
    }

    /// Makes each ordered track that has deliveries in the store ask for them again. The delivery
    /// that it waits behind may be gone, or may expire at another time than was thought.
    pub fn recheck_ordered_tracks(&mut self) {
        for track in Track::ALL {
            let queue = self.queue(track);
            let has_stored = queue.next_stored_due.is_some() || queue.is_refilling();
            // A lane does not know whether it has parked deliveries.
            if self.is_keyed(track) || self.is_in_order(track) && has_stored {
                self.queue_mut(track).note_stored(DUE_NOW);
            }
        }
    }

    /// Applies new settings. `None` means that the endpoint is deleted.
    pub fn configure(&mut self, settings: Option<LaneSettings>, memory: &mut FairShare) {
        let old_settings = std::mem::replace(&mut self.settings, settings);
        self.rate_limiter.rate = settings.and_then(|settings| settings.rate);

        let are_queues_stale = match (old_settings, settings) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(old), Some(new)) => {
                if (old.generation, old.batching) != (new.generation, new.batching) {
                    self.batches = BatchState::default();
                }
                old.epoch != new.epoch
                    || old.is_ordered != new.is_ordered
                    || old.order_by != new.order_by
                    || old.batching.is_some() != new.batching.is_some()
            }
        };
        if are_queues_stale {
            self.evict_from_all_tracks(0, memory);
            self.recheck_all_tracks();
        } else if settings.is_some_and(|settings| settings.is_paused) {
            self.evict_from_all_tracks(0, memory);
        }
    }

    /// Puts the lane under a hold. Of two holds, that of the later generation wins, and then the
    /// longer.
    pub fn apply_hold(&mut self, hold: RetryAfter, memory: &mut FairShare) {
        self.hold = self.hold.max(Some(hold));
        self.evict_from_all_tracks(0, memory);
    }

    /// Ends the lane's hold, unless it lasts beyond `until`.
    pub fn lift_hold(&mut self, until: Time) {
        self.hold.take_if(|hold| hold.until <= until);
    }

    /// Forgets all that waits, because the lane's partition is now another node's. Started
    /// deliveries stay until they are recorded.
    pub fn abandon(&mut self, memory: &mut FairShare) {
        self.evict_from_all_tracks(0, memory);
        for queue in &mut self.queues {
            queue.next_stored_due = None;
        }
        self.hold = None;
        self.batches = BatchState::default();
        self.rate_limiter.rate = None;
    }

    /// Moves the lane's times back with the clock, so that what is left of a hold, and of the wait
    /// for the rate, keeps its length.
    pub fn on_clock_set_back(&mut self, step: Duration) {
        self.rate_limiter.on_clock_set_back(step);
        self.batches.on_clock_set_back(step);
        if let Some(hold) = &mut self.hold {
            hold.until = hold.until - step;
        }
    }

    /// Has all waiting deliveries read again, since their times in the store were corrected. No
    /// hold lasts beyond `max_hold_until`.
    pub fn on_times_corrected(&mut self, max_hold_until: Time, memory: &mut FairShare) {
        if let Some(hold) = &mut self.hold {
            hold.until = hold.until.min(max_hold_until);
        }
        self.evict_from_all_tracks(0, memory);
        self.recheck_all_tracks();
    }

    /// Tells the two shares whether the lane now wants a slot and a refill, and whether it holds
    /// slots or memory for a doubtful receiver.
    pub fn update_requests(
        &mut self,
        endpoint: EndpointSerial,
        slots: &mut FairShare,
        memory: &mut FairShare,
        now: Time,
    ) {
        let organization = self.organization;
        self.update_gathering(memory, now);
        let slot_request = self.slot_request(now);
        let refill_request = self.refill_request(memory, now);
        let holds_doubtful_slots = self.may_hang();
        let holds_doubtful_memory = self.uses_memory() && !self.receiver.is_answering();

        slots.set_doubtful_holder(organization, &mut self.slot_claim, holds_doubtful_slots);
        memory.set_doubtful_holder(organization, &mut self.memory_claim, holds_doubtful_memory);
        slots.set_request(organization, endpoint, &mut self.slot_claim, slot_request);
        memory.set_request(
            organization,
            endpoint,
            &mut self.memory_claim,
            refill_request,
        );
    }

    /// Whether the lane has deliveries in memory, or a refill on its way.
    fn uses_memory(&self) -> bool {
        !self.started.is_empty()
            || self
                .queues
                .iter()
                .any(|queue| !queue.ready().is_empty() || queue.is_refilling())
    }

    /// Whether an attempt is in flight to a receiver that is not known to answer.
    pub fn may_hang(&self) -> bool {
        self.in_flight > 0 && !self.receiver.is_answering()
    }

    /// Returns when the passing of time alone will next change something for the lane.
    pub fn next_wakeup(&self, now: Time) -> Option<Time> {
        let due_times = self.queues.iter().map(|queue| queue.next_stored_due);
        let gathering_ends = self.queues.iter().map(|queue| queue.gathers_until);
        let limit_ends = [
            self.batches.smaller_until(),
            self.held_until(),
            self.rate_limiter.next_start(),
            self.rate_limiter.idle_at(),
        ];
        due_times
            .chain(gathering_ends)
            .chain(limit_ends)
            .flatten()
            .filter(|&time| time > now)
            .min()
    }

    /// Whether the lane has nothing to do and nothing to remember, so that it may be removed.
    pub fn is_idle(&self, now: Time) -> bool {
        self.in_flight == 0
            && !self.is_sorting
            && self.started.is_empty()
            && self.queues.iter().all(TrackQueue::is_empty)
            && self.next_wakeup(now).is_none()
    }
}
