//! One endpoint's window on its waiting deliveries, and the pace that its receiver has earned.

use std::collections::{HashMap, VecDeque};

use super::{
    Answer, Item, LaneSettings,
    share::{Place, Share, Standing},
};
use crate::{OrganizationSerial, Time};

/// Attempts at once to a receiver that has not answered yet.
const FIRST_PACE: usize = 8;
/// Deliveries held ready for a receiver that answers, and for one that has not had the chance.
const WINDOW: usize = 1024;
const FIRST_WINDOW: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receiver {
    Untried,
    Answering,
    Silent,
}

pub(super) struct Lane<T> {
    pub organization: OrganizationSerial,
    /// `None` until the first refill after a start, and once the endpoint is deleted.
    pub settings: Option<LaneSettings>,
    /// The organization is suspended.
    pub held: bool,
    /// Due now, in order.
    pub ready: VecDeque<Item<T>>,
    /// While a refill is under way: what was handed over meanwhile, which belongs behind what the refill brings.
    pub arrivals: Option<Vec<Item<T>>>,
    /// The sizes, by sequence, of deliveries that were started and whose outcome is not recorded yet.
    pub started: HashMap<i64, usize>,
    pub in_flight: usize,
    /// No delivery that is only in the store is due before this. `None`: the lane holds them all.
    pub stored: Option<Time>,
    pace: usize,
    receiver: Receiver,

    pub slot_place: Option<Place>,
    pub refill_place: Option<Place>,
    pub timer: Option<Time>,
}

impl<T> Lane<T> {
    pub fn new(organization: OrganizationSerial) -> Self {
        Self {
            organization,
            settings: None,
            held: false,
            ready: VecDeque::new(),
            arrivals: None,
            started: HashMap::new(),
            in_flight: 0,
            stored: None,
            pace: FIRST_PACE,
            receiver: Receiver::Untried,
            slot_place: None,
            refill_place: None,
            timer: None,
        }
    }

    pub fn epoch(&self) -> Option<i64> {
        self.settings.map(|settings| settings.epoch)
    }

    fn concurrency(&self) -> usize {
        self.settings.map_or(self.pace, |settings| self.pace.min(settings.max_concurrency))
    }

    /// Doubles with each round of answers, and halves with each timeout.
    pub fn learn(&mut self, answer: Answer) {
        match answer {
            Answer::Received => (self.receiver, self.pace) = (Receiver::Answering, self.concurrency() + 1),
            Answer::TimedOut => (self.receiver, self.pace) = (Receiver::Silent, self.concurrency().div_ceil(2)),
            Answer::None => {}
        }
    }

    /// A receiver that has not been tried is trusted with one delivery.
    fn standing(&self, holding: usize) -> Standing {
        match self.receiver {
            Receiver::Answering => Standing::Trusted,
            Receiver::Untried if holding == 0 => Standing::Trusted,
            _ => Standing::Doubtful,
        }
    }

    pub fn memory_standing(&self) -> Standing {
        self.standing(self.ready.len() + self.in_flight)
    }

    /// How many deliveries to hold ready. Reading ahead is a luxury, which stops as memory fills.
    pub fn window(&self, memory: &Share) -> usize {
        match self.receiver {
            Receiver::Answering if memory.used() < memory.total() / 4 => WINDOW,
            Receiver::Untried if memory.used() < memory.total() / 12 => FIRST_WINDOW,
            _ => self.concurrency(),
        }
    }

    pub fn is_behind(&self, now: Time) -> bool {
        self.stored.is_some_and(|due| due <= now)
    }

    pub fn note_stored(&mut self, due: Time) {
        self.stored = Some(self.stored.map_or(due, |known| known.min(due)));
    }

    /// Takes a new delivery if that keeps the order and the bounds. Otherwise a refill will bring it.
    pub fn offer(&mut self, item: Item<T>, memory: &mut Share, now: Time) {
        let queued = self.arrivals.as_ref().map_or(self.ready.len(), Vec::len);
        if self.held
            || self.is_behind(now)
            || queued >= self.window(memory)
            || !memory.affords(self.organization, item.bytes, self.memory_standing())
        {
            return self.note_stored(Time::EPOCH);
        }
        memory.take(self.organization, item.bytes);
        match &mut self.arrivals {
            Some(arrivals) => arrivals.push(item),
            None => self.ready.push_back(item),
        }
    }

    /// Leaves all but the first `keep` ready deliveries to the store, with those that arrived behind them.
    pub fn shed(&mut self, keep: usize, memory: &mut Share) {
        let arrivals = self.arrivals.iter_mut().flat_map(|arrivals| arrivals.drain(..));
        let surplus = self.ready.drain(keep.min(self.ready.len())..).chain(arrivals);
        if let Some(bytes) = surplus.map(|item| item.bytes).reduce(|sum, bytes| sum + bytes) {
            memory.give_back(self.organization, bytes);
            self.note_stored(Time::EPOCH);
        }
    }

    pub fn wants_slot(&self) -> Option<Standing> {
        (!self.ready.is_empty() && self.in_flight < self.concurrency()).then(|| self.standing(self.in_flight))
    }

    pub fn wants_refill(&self, memory: &Share, now: Time) -> Option<Standing> {
        let wanted =
            !self.held && self.arrivals.is_none() && self.is_behind(now) && self.ready.len() <= self.window(memory) / 2;
        wanted.then(|| self.memory_standing())
    }

    pub fn may_hang(&self) -> bool {
        self.in_flight > 0 && self.receiver != Receiver::Answering
    }

    pub fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.started.is_empty() && self.arrivals.is_none() && self.stored.is_none()
    }
}
