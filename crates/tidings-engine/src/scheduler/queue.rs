//! What a lane has in memory of one track, and when the store has more.

use std::{collections::VecDeque, ops::RangeInclusive};

use super::Item;
use crate::Time;

pub(super) struct Queue<T> {
    /// Due now, in order.
    pub ready: VecDeque<Item<T>>,
    /// No delivery that is only in the store is due before this. `None`: the queue holds them all.
    pub stored: Option<Time>,
    /// While a refill is under way.
    pub reading: Option<Reading<T>>,
}

pub(super) struct Reading<T> {
    /// What was handed over meanwhile, which belongs behind what the refill brings.
    pub arrivals: Vec<Item<T>>,
    /// If the refill brings any of these sequences, it is of no use.
    pub outdated: Option<RangeInclusive<i64>>,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self {
            ready: VecDeque::new(),
            stored: None,
            reading: None,
        }
    }

    pub fn is_behind(&self, now: Time) -> bool {
        self.stored.is_some_and(|due| due <= now)
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.stored.is_none() && self.reading.is_none()
    }

    pub fn note_stored(&mut self, due: Time) {
        self.stored = Some(self.stored.map_or(due, |known| known.min(due)));
    }

    /// How many stand before a new one, apart from what a refill will bring.
    pub fn queued(&self) -> usize {
        self.reading
            .as_ref()
            .map_or(self.ready.len(), |reading| reading.arrivals.len())
    }

    pub fn push(&mut self, item: Item<T>) {
        match &mut self.reading {
            Some(reading) => reading.arrivals.push(item),
            None => self.ready.push_back(item),
        }
    }

    pub fn has_any(&self, sequences: &RangeInclusive<i64>) -> bool {
        let arrivals = self.reading.iter().flat_map(|reading| &reading.arrivals);
        self.ready
            .iter()
            .chain(arrivals)
            .any(|item| sequences.contains(&item.sequence))
    }

    pub fn outdate(&mut self, sequences: RangeInclusive<i64>) {
        if let Some(Reading { outdated, .. }) = &mut self.reading {
            let known = outdated.take().unwrap_or(sequences.clone());
            *outdated =
                Some(*known.start().min(sequences.start())..=*known.end().max(sequences.end()));
        }
    }

    /// Leaves all but the first `keep` to the store, with whatever was to come behind them. Returns
    /// their bytes.
    #[must_use]
    pub fn shed(&mut self, keep: usize) -> usize {
        self.outdate(0..=i64::MAX);
        let arrivals = self
            .reading
            .iter_mut()
            .flat_map(|reading| reading.arrivals.drain(..));
        let surplus = self
            .ready
            .drain(keep.min(self.ready.len())..)
            .chain(arrivals);
        let bytes = surplus
            .map(|item| item.bytes)
            .reduce(|sum, bytes| sum + bytes);
        bytes
            .inspect(|_| self.note_stored(Time::EPOCH))
            .unwrap_or(0)
    }
}
