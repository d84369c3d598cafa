//! Keeping a lane from having two attempts with one key in flight.
//!
//! The store hands out only the head of each key queue. But a key has a queue on the live track and one on that
//! of replays, and its resends have none.

use super::{AttemptContents, Lane};
use crate::scheduler::{Deliverable, DueDelivery, Track};

impl<T: Deliverable> Lane<T> {
    /// Returns the index of the track's first ready delivery that shares no key with an attempt in
    /// flight. A stored batch is passed over if any of its members does.
    pub(super) fn first_with_free_key(&self, track: Track) -> Option<usize> {
        if self.keys_in_flight.is_empty() {
            return Some(0);
        }
        let ready = self.queue(track).ready();
        let stored_batch = |item: &DueDelivery<T>| item.member?.group.stored;

        let mut index = 0;
        while let Some(first) = ready.get(index) {
            let is_with_first = |item: &&DueDelivery<T>| {
                stored_batch(first).is_some() && stored_batch(item) == stored_batch(first)
            };
            let count = 1 + ready.range(index + 1..).take_while(is_with_first).count();
            if !ready
                .range(index..index + count)
                .any(|item| self.is_key_in_flight(item))
            {
                return Some(index);
            }
            index += count;
        }
        None
    }

    pub(super) fn is_key_in_flight(&self, item: &DueDelivery<T>) -> bool {
        item.key
            .is_some_and(|key| self.keys_in_flight.contains(&key))
    }

    pub(super) fn add_key(&mut self, item: &DueDelivery<T>, contents: &mut AttemptContents) {
        self.keys_in_flight.extend(item.key);
        contents.keys.extend(item.key);
    }
}
