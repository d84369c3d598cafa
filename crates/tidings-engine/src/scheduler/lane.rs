//! One endpoint's window on its waiting deliveries, and what holds them back.

use std::{collections::HashMap, ops::RangeInclusive, time::Duration};

use super::{
    Answer, Attempted, Hold, Item, LaneSettings, Retention, Track,
    pace::Pace,
    queue::{Queue, Reading},
    rate::Meter,
    share::{Place, Share, Standing},
};
use crate::{EndpointSerial, OrganizationSerial, Time};

/// How soon an ordered lane looks whether the retry that a new delivery waits behind is still
/// there.
const SECOND_LOOK: Duration = Duration::from_secs(1);

/// A delivery whose attempt has begun, and whose outcome is not recorded yet.
struct Started {
    bytes: usize,
    track: Track,
    accepted_at: Time,
    /// It is not known to have ended, so the next of its track must wait if that is in order.
    blocks: bool,
    /// It was queued anew meanwhile, so it may be waiting whatever its outcome.
    is_requeued: bool,
}

pub(super) struct Lane<T> {
    pub organization: OrganizationSerial,
    /// `None` until the first refill after a start, and once the endpoint is deleted.
    pub settings: Option<LaneSettings>,
    queues: [Queue<T>; Track::ALL.len()],
    started: HashMap<i64, Started>,
    /// How many of those block, by track.
    blocking: [usize; Track::ALL.len()],
    in_flight: usize,
    last_track: Track,
    pace: Pace,
    pub meter: Meter,
    hold: Option<Hold>,

    slot_place: Option<Place>,
    refill_place: Option<Place>,
    /// Whether the shares of slots and of memory count it as a doubtful holder.
    is_doubted: [bool; 2],
    pub timer: Option<Time>,
}

impl<T> Lane<T> {
    pub fn new(organization: OrganizationSerial, settings: Option<LaneSettings>) -> Self {
        let mut meter = Meter::default();
        meter.rate = settings.and_then(|settings| settings.rate);
        Self {
            organization,
            settings,
            queues: Track::ALL.map(|_| Queue::new()),
            started: HashMap::new(),
            blocking: [0; Track::ALL.len()],
            in_flight: 0,
            last_track: Track::Replayed,
            pace: Pace::new(),
            meter,
            hold: None,
            slot_place: None,
            refill_place: None,
            is_doubted: [false; 2],
            timer: None,
        }
    }

    pub fn queue(&mut self, track: Track) -> &mut Queue<T> {
        &mut self.queues[track as usize]
    }

    pub fn is_in_order(&self, track: Track) -> bool {
        track != Track::Resent && self.settings.is_some_and(|settings| settings.is_ordered)
    }

    fn max_concurrency(&self) -> usize {
        self.settings.map_or(usize::MAX, |settings| {
            if settings.is_ordered {
                1
            } else {
                settings.max_concurrency
            }
        })
    }

    fn held_until(&self) -> Option<Time> {
        let stands = |hold: &Hold| {
            self.settings
                .is_none_or(|settings| settings.generation <= hold.generation)
        };
        self.hold.filter(stands).map(|hold| hold.until)
    }

    /// A held lane keeps nothing in memory.
    fn is_held(&self, now: Time) -> bool {
        self.settings.is_some_and(|settings| settings.is_paused) || self.held_until() > Some(now)
    }

    fn memory_standing(&self) -> Standing {
        self.pace.standing(
            self.queues
                .iter()
                .map(|queue| queue.ready.len())
                .sum::<usize>()
                + self.in_flight,
        )
    }

    fn window(&self, memory: &Share) -> usize {
        self.pace.window(self.max_concurrency(), memory)
    }

    fn shed(&mut self, track: Track, keep: usize, memory: &mut Share) {
        memory.give_back(self.organization, self.queue(track).shed(keep));
    }

    fn shed_all(&mut self, keep: usize, memory: &mut Share) {
        Track::ALL
            .into_iter()
            .for_each(|track| self.shed(track, keep, memory));
    }

    fn look_again(&mut self) {
        self.queues
            .iter_mut()
            .for_each(|queue| queue.note_stored(Time::EPOCH));
    }

    /// The delivery that an ordered track waits behind may be gone, or may expire at another time
    /// than was thought.
    pub fn recheck_order(&mut self) {
        for track in Track::ALL {
            let is_in_order = self.is_in_order(track);
            let queue = self.queue(track);
            if is_in_order && (queue.stored.is_some() || queue.reading.is_some()) {
                queue.note_stored(Time::EPOCH);
            }
        }
    }

    /// The clock was set back by `step`. What is left of a hold, and of the wait for the rate,
    /// keeps its length.
    pub fn set_back(&mut self, step: Duration) {
        self.meter.set_back(step);
        if let Some(hold) = &mut self.hold {
            hold.until = hold.until - step;
        }
    }

    /// Times in the store were corrected, so all that is waiting is read again. No hold lasts
    /// beyond `latest_hold`.
    pub fn reread(&mut self, latest_hold: Time, memory: &mut Share) {
        if let Some(hold) = &mut self.hold {
            hold.until = hold.until.min(latest_hold);
        }
        self.shed_all(0, memory);
        self.look_again();
    }

    pub fn configure(&mut self, settings: Option<LaneSettings>, memory: &mut Share) {
        let layout = |settings: Option<LaneSettings>| {
            settings.map(|settings| (settings.epoch, settings.is_ordered))
        };
        let old = std::mem::replace(&mut self.settings, settings);
        self.meter.rate = settings.and_then(|settings| settings.rate);
        if old.is_some() && layout(old) != layout(settings) {
            self.shed_all(0, memory);
            self.look_again();
        } else if settings.is_some_and(|settings| settings.is_paused) {
            self.shed_all(0, memory);
        }
    }

    pub fn hold(&mut self, hold: Hold, memory: &mut Share) {
        self.hold = self.hold.max(Some(hold));
        self.shed_all(0, memory);
    }

    /// Its partition is another node's. What has begun stays until it is recorded.
    pub fn give_up(&mut self, memory: &mut Share) {
        self.shed_all(0, memory);
        self.queues.iter_mut().for_each(|queue| queue.stored = None);
        (self.hold, self.meter.rate) = (None, None);
    }

    /// Takes a new delivery if that keeps the order and the bounds. Otherwise a refill will bring
    /// it.
    pub fn offer(&mut self, item: Item<T>, memory: &mut Share, now: Time) {
        let live = &self.queues[Track::Live as usize];
        if self.is_in_order(Track::Live) && live.stored.is_some() {
            return self.queue(Track::Live).note_stored(now + SECOND_LOOK);
        }
        if self.is_held(now)
            || live.is_behind(now)
            || live.queued() >= self.window(memory)
            || !memory.affords(self.organization, item.bytes, self.memory_standing())
        {
            return self.queue(Track::Live).note_stored(Time::EPOCH);
        }
        memory.take(self.organization, item.bytes);
        self.queue(Track::Live).push(item);
    }

    /// What is in memory of these sequences may no longer be what the store has.
    pub fn requeued(&mut self, sequences: &RangeInclusive<i64>, memory: &mut Share) {
        for track in Track::ALL {
            self.queue(track).outdate(sequences.clone());
            if self.queue(track).has_any(sequences) {
                self.shed(track, 0, memory);
            }
        }
        self.started
            .iter_mut()
            .for_each(|(sequence, started)| started.is_requeued |= sequences.contains(sequence));
        self.look_again();
    }

    /// The tracks take turns, so that neither a replay nor new events can starve the other.
    fn next_track(&self, fits: impl Fn(Track, &Queue<T>) -> bool) -> Option<Track> {
        let mut in_turn = Track::ALL;
        in_turn.rotate_left(self.last_track as usize + 1);
        in_turn
            .into_iter()
            .find(|&track| fits(track, &self.queues[track as usize]))
    }

    fn track_to_start(&self) -> Option<Track> {
        let is_blocked = |track| self.is_in_order(track) && self.blocking[track as usize] > 0;
        self.next_track(|track, queue| !queue.ready.is_empty() && !is_blocked(track))
    }

    fn track_to_refill(&self, memory: &Share, now: Time) -> Option<Track> {
        self.next_track(|track, queue| {
            queue.is_behind(now) && self.has_room_to_refill(track, memory)
        })
    }

    fn has_room_to_refill(&self, track: Track, memory: &Share) -> bool {
        let ready = self.queues[track as usize].ready.len();
        if track == Track::Replayed && self.is_in_order(track) {
            // Such a refill stops at the first delivery that the lane has, so it must have none of
            // this track.
            return ready == 0 && self.started.values().all(|started| started.track != track);
        }
        ready <= self.window(memory) / 2
    }

    /// Brings its places in line into step with its state.
    pub fn line_up(
        &mut self,
        endpoint: EndpointSerial,
        slots: &mut Share,
        memory: &mut Share,
        now: Time,
    ) {
        let (slot, refill, may_hang) = (
            self.wants_slot(now),
            self.wants_refill(memory, now),
            self.may_hang(),
        );
        let has_any = !self.started.is_empty()
            || self
                .queues
                .iter()
                .any(|queue| !queue.ready.is_empty() || queue.reading.is_some());
        slots.note_doubtful(self.organization, &mut self.is_doubted[0], may_hang);
        memory.note_doubtful(
            self.organization,
            &mut self.is_doubted[1],
            has_any && !self.pace.is_answering(),
        );
        slots.line_up(self.organization, endpoint, &mut self.slot_place, slot);
        memory.line_up(self.organization, endpoint, &mut self.refill_place, refill);
    }

    fn wants_slot(&self, now: Time) -> Option<Standing> {
        let has_room = self.in_flight < self.pace.concurrency(self.max_concurrency());
        let wanted =
            has_room && self.meter.opens_at() <= Some(now) && self.track_to_start().is_some();
        wanted.then(|| self.pace.standing(self.in_flight))
    }

    /// One refill at a time, since a delivery may change tracks between two.
    fn wants_refill(&self, memory: &Share, now: Time) -> Option<Standing> {
        let is_free = !self.is_held(now) && self.queues.iter().all(|queue| queue.reading.is_none());
        (is_free && self.track_to_refill(memory, now).is_some()).then(|| self.memory_standing())
    }

    /// When its turn for a slot has come. Deliveries at the front that have expired go to
    /// `expired`, and spend neither the turn nor the rate.
    pub fn start(&mut self, retention: Retention, expired: &mut Vec<T>, now: Time) -> Option<T> {
        self.slot_place = None;
        loop {
            let track = self.track_to_start()?;
            let Item {
                sequence,
                accepted_at,
                bytes,
                delivery,
            } = self.queue(track).ready.pop_front()?;
            let has_expired = retention.has_expired(accepted_at, now);
            let started = Started {
                bytes,
                track,
                accepted_at,
                blocks: !has_expired,
                is_requeued: false,
            };
            self.started.insert(sequence, started);
            if has_expired {
                expired.push(delivery);
                continue;
            }
            self.blocking[track as usize] += 1;
            self.in_flight += 1;
            self.last_track = track;
            self.meter.count(now);
            return Some(delivery);
        }
    }

    pub fn attempted(&mut self, attempted: Attempted, memory: &mut Share) {
        self.in_flight -= 1;
        if let Some(started) = self
            .started
            .get_mut(&attempted.sequence)
            .filter(|_| attempted.has_ended)
        {
            self.blocking[started.track as usize] -=
                usize::from(std::mem::take(&mut started.blocks));
        }
        self.pace.learn(attempted.answer, self.max_concurrency());
        if attempted.answer == Answer::TimedOut {
            self.shed_all(self.window(memory), memory);
        }
        if let Some(hold) = attempted.hold {
            self.hold(hold, memory);
        }
    }

    pub fn recorded(
        &mut self,
        sequence: i64,
        retry_at: Option<Time>,
        retention: Retention,
        memory: &mut Share,
    ) {
        let Some(started) = self.started.remove(&sequence) else {
            return;
        };
        let Started {
            bytes,
            track,
            accepted_at,
            blocks,
            is_requeued,
        } = started;
        memory.give_back(self.organization, bytes);
        self.blocking[track as usize] -= usize::from(blocks);
        match retry_at {
            Some(due) if self.is_in_order(track) => {
                self.queue(track)
                    .note_stored(retention.end_of_wait(accepted_at, due));
                self.shed(track, 0, memory);
            }
            Some(due) => self.queue(track).note_stored(due),
            None => {}
        }
        if is_requeued {
            self.look_again();
        }
    }

    /// When its turn for memory has come. Returns the track to read, and how many deliveries it has
    /// room for.
    pub fn begin_refill(&mut self, memory: &Share, now: Time) -> Option<(Track, usize)> {
        self.refill_place = None;
        let (track, window) = (self.track_to_refill(memory, now)?, self.window(memory));
        let queue = self.queue(track);
        (queue.stored, queue.reading) = (
            None,
            Some(Reading {
                arrivals: Vec::new(),
                outdated: None,
            }),
        );
        Some((track, window.saturating_sub(queue.ready.len()).max(1)))
    }

    /// The deliveries that it has.
    pub fn sequences(&self) -> impl Iterator<Item = i64> {
        self.queues
            .iter()
            .flat_map(|queue| &queue.ready)
            .map(|item| item.sequence)
            .chain(self.started.keys().copied())
    }

    /// `next_due` is of what the refill left in the store.
    pub fn end_refill(
        &mut self,
        track: Track,
        items: Vec<Item<T>>,
        next_due: Option<Time>,
        memory: &mut Share,
        now: Time,
    ) {
        let (organization, is_in_order) = (self.organization, self.is_in_order(track));
        let queue = self.queue(track);
        let outdated = queue
            .reading
            .as_ref()
            .and_then(|reading| reading.outdated.as_ref());
        let next_due = if outdated
            .is_some_and(|range| items.iter().any(|item| range.contains(&item.sequence)))
        {
            Some(Time::EPOCH)
        } else {
            memory.take(organization, items.iter().map(|item| item.bytes).sum());
            queue.ready.extend(items);
            next_due
        };
        if let Some(due) = next_due {
            queue.note_stored(due);
            if due <= now || is_in_order {
                memory.give_back(organization, queue.shed(usize::MAX));
            }
        }
        queue.ready.extend(
            queue
                .reading
                .take()
                .into_iter()
                .flat_map(|reading| reading.arrivals),
        );
    }

    pub fn may_hang(&self) -> bool {
        self.in_flight > 0 && !self.pace.is_answering()
    }

    /// When time alone will change something.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let dues = self.queues.iter().map(|queue| queue.stored);
        let limits = [
            self.held_until(),
            self.meter.opens_at(),
            self.meter.rests_at(),
        ];
        dues.chain(limits)
            .flatten()
            .filter(|&time| time > now)
            .min()
    }

    pub fn is_idle(&self, now: Time) -> bool {
        self.in_flight == 0
            && self.started.is_empty()
            && self.queues.iter().all(Queue::is_empty)
            && self.next_change(now).is_none()
    }
}
