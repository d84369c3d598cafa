//! What a lane has in memory of one track, and when the store has more of it.

use std::{collections::VecDeque, ops::RangeInclusive};

use super::{Deliverable, DueDelivery};
use crate::Time;

/// A due time that has always passed. Noting it has the store read as soon as there is room.
pub(super) const DUE_NOW: Time = Time::EPOCH;

pub(super) struct TrackQueue<T> {
    /// The deliveries that are due, in the order in which they will start.
    ready: VecDeque<DueDelivery<T>>,
    /// What the ready deliveries count against the size of batches.
    batch_bytes: usize,
    /// The ready deliveries are too few for a batch, and wait for more until then.
    pub gathers_until: Option<Time>,
    /// Each ready delivery has the key of an attempt in flight, so none can start until one ends.
    pub waits_for_key: bool,
    /// No delivery that is only in the store is due before this. It is `None` if the queue has them
    /// all, or if a refill is finding out.
    pub next_stored_due: Option<Time>,
    refill: Option<PendingRefill<T>>,
}

/// What has happened to a track while its refill is under way.
struct PendingRefill<T> {
    /// Newly committed deliveries, which belong behind what the refill brings.
    arrivals: Vec<DueDelivery<T>>,
    /// Sequences of which the refill may have read an outdated version. If it brings any of them,
    /// its whole result is discarded.
    stale: Option<RangeInclusive<i64>>,
}

impl<T: Deliverable> TrackQueue<T> {
    pub fn new() -> Self {
        Self {
            ready: VecDeque::new(),
            batch_bytes: 0,
            gathers_until: None,
            waits_for_key: false,
            next_stored_due: None,
            refill: None,
        }
    }

    pub fn ready(&self) -> &VecDeque<DueDelivery<T>> {
        &self.ready
    }

    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// Adds deliveries behind the ready ones, and ahead of any that have arrived during a refill.
    pub fn make_ready(&mut self, items: impl IntoIterator<Item = DueDelivery<T>>) {
        for item in items {
            self.batch_bytes += item.batch_bytes();
            self.waits_for_key = false;
            self.ready.push_back(item);
        }
    }

    /// Takes the ready delivery at `index` out of the queue.
    pub fn take(&mut self, index: usize) -> Option<DueDelivery<T>> {
        let item = self.ready.remove(index)?;
        self.batch_bytes -= item.batch_bytes();
        Some(item)
    }

    /// Whether the store may have a due delivery that the queue lacks.
    pub fn has_due_in_store(&self, now: Time) -> bool {
        self.next_stored_due.is_some_and(|due| due <= now)
    }

    /// Whether the track has nothing waiting, either in memory or in the store.
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.next_stored_due.is_none() && !self.is_refilling()
    }

    pub fn is_refilling(&self) -> bool {
        self.refill.is_some()
    }

    /// Notes that the store may have a delivery that the queue lacks, and that is due at `due`.
    pub fn note_stored(&mut self, due: Time) {
        let earliest = self.next_stored_due.map_or(due, |known| known.min(due));
        self.next_stored_due = Some(earliest);
    }

    /// Returns the length of the list that [`TrackQueue::push`] would add to. During a refill, only
    /// the deliveries that have arrived since it began count.
    pub fn len_ahead_of_new(&self) -> usize {
        match &self.refill {
            Some(refill) => refill.arrivals.len(),
            None => self.ready.len(),
        }
    }

    pub fn push(&mut self, item: DueDelivery<T>) {
        match &mut self.refill {
            Some(refill) => refill.arrivals.push(item),
            None => self.make_ready([item]),
        }
    }

    pub fn contains_any(&self, sequences: &RangeInclusive<i64>) -> bool {
        let arrivals = self.refill.iter().flat_map(|refill| &refill.arrivals);
        self.ready
            .iter()
            .chain(arrivals)
            .any(|item| sequences.contains(&item.sequence))
    }

    pub fn begin_refill(&mut self) {
        self.next_stored_due = None;
        self.refill = Some(PendingRefill {
            arrivals: Vec::new(),
            stale: None,
        });
    }

    /// Makes ready the deliveries that arrived during the refill.
    pub fn end_refill(&mut self) {
        if let Some(refill) = self.refill.take() {
            self.make_ready(refill.arrivals);
        }
    }

    /// Notes that the refill under way, if there is one, cannot be trusted with these sequences.
    pub fn mark_stale(&mut self, sequences: RangeInclusive<i64>) {
        let Some(refill) = &mut self.refill else {
            return;
        };
        let (mut first, mut last) = sequences.into_inner();
        if let Some(known) = &refill.stale {
            first = first.min(*known.start());
            last = last.max(*known.end());
        }
        refill.stale = Some(first..=last);
    }

    pub fn is_stale(&self, sequence: i64) -> bool {
        let stale = self
            .refill
            .as_ref()
            .and_then(|refill| refill.stale.as_ref());
        stale.is_some_and(|stale| stale.contains(&sequence))
    }

    /// Drops all but the first `keep` ready deliveries, and whatever was to come behind them: the
    /// result of a refill under way, and what has arrived during it. A later refill will read them
    /// again. Returns the bytes freed.
    #[must_use]
    pub fn evict(&mut self, keep: usize) -> usize {
        self.mark_stale(0..=i64::MAX);

        let mut keep = keep.min(self.ready.len());
        // The members of a stored batch stay or go together.
        let stored_batch = |index: usize| self.ready.get(index)?.member?.group.stored;
        while keep > 0
            && stored_batch(keep).is_some()
            && stored_batch(keep) == stored_batch(keep - 1)
        {
            keep -= 1;
        }
        let evicted_batch_bytes: usize =
            self.ready.range(keep..).map(DueDelivery::batch_bytes).sum();
        self.batch_bytes -= evicted_batch_bytes;

        let arrivals = self
            .refill
            .iter_mut()
            .flat_map(|refill| refill.arrivals.drain(..));
        let mut has_evicted = false;
        let mut freed = 0;
        for item in self.ready.drain(keep..).chain(arrivals) {
            has_evicted = true;
            freed += item.bytes;
        }

        if has_evicted {
            self.note_stored(DUE_NOW);
        }
        freed
    }

    /// Drops only the deliveries that arrived during the refill. Returns the bytes freed.
    #[must_use]
    pub fn evict_arrivals(&mut self) -> usize {
        self.evict(usize::MAX)
    }
}
