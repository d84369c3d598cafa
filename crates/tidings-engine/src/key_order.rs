//! Order by key: deliveries with one *key*, such as their event's subject, go one at a time by
//! sequence, and different keys go side by side.
//!
//! The order is kept in the store, so that a long queue behind one key costs no memory and is never
//! read. The deliveries that wait with one key on one track are a *key queue*. Its first is its
//! *head*, and all the others are *parked*, which hides them from whatever looks for due deliveries.
//! When a delivery leaves a key queue, the next one is *released*.
//!
//! A commit knows nothing of this, and stores its deliveries with no key. They are *sorted* into
//! their key queues afterwards, by sequence and a slice at a time. An endpoint's [`OrderMark`] says
//! how far that has got, and nothing beyond the mark may be sent. So turning the order on, changing
//! its key and turning it off are all the same work: sorting again from the start.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

crate::vocabulary! {
    /// What an event's key is.
    pub enum OrderBy {
        Subject = "subject",
        Resource = "resource",
    }
}

impl OrderBy {
    /// Returns the key of an event with this subject and this resource, if it has one.
    pub fn key(self, subject: Option<&str>, resource: Option<&str>) -> Option<OrderKey> {
        match self {
            Self::Subject => subject.map(OrderKey::of),
            Self::Resource => resource.map(OrderKey::of),
        }
    }
}

/// The hash of a key. Two keys that share a hash only wait for each other without need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OrderKey(pub i64);

impl OrderKey {
    fn of(text: &str) -> Self {
        let [a, b, c, d, e, f, g, h, ..]: [u8; 32] = Sha256::digest(text).into();
        Self(i64::from_be_bytes([a, b, c, d, e, f, g, h]))
    }

    /// Names this key's queue on the live track or on that of replays. Each epoch has its own, so
    /// that nothing waits behind a backlog which was given up.
    pub fn queue(self, epoch: i64, is_replayed: bool) -> KeyQueue {
        KeyQueue(self.0.wrapping_add(2 * epoch + i64::from(is_replayed)))
    }
}

/// Names one of an endpoint's key queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KeyQueue(pub i64);

/// How far an endpoint's waiting deliveries have been sorted. An endpoint that has never had an
/// order by key has no mark, and neither has one that has been sorted to the end without one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OrderMark {
    /// What they were sorted by. `None` means that they are being taken out of their key queues.
    pub order_by: Option<OrderBy>,
    pub sorted_through: i64,
}

/// Returns the last sequence that is sorted as an endpoint with this `order_by` needs it, or `None`
/// if the endpoint needs no sorting at all.
pub fn sorted_through(mark: Option<OrderMark>, order_by: Option<OrderBy>) -> Option<i64> {
    match mark {
        Some(mark) if mark.order_by == order_by => Some(mark.sorted_through),
        None if order_by.is_none() => None,
        _ => Some(0),
    }
}

/// Where a waiting delivery stands in the order by key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub queue: Option<KeyQueue>,
    pub is_parked: bool,
}

/// Sorts `deliveries`, each a sequence with the queue that it belongs in, among those that are
/// sorted already. `heads` has the present head of each of those queues that is not empty.
///
/// Returns the placement of each delivery by its sequence, and of each head that has lost its place.
pub fn sort(
    deliveries: &[(i64, Option<KeyQueue>)],
    heads: &BTreeMap<KeyQueue, i64>,
) -> BTreeMap<i64, Placement> {
    let mut new_heads = heads.clone();
    for &(sequence, queue) in deliveries {
        if let Some(queue) = queue {
            let head = new_heads.entry(queue).or_insert(sequence);
            *head = sequence.min(*head);
        }
    }

    let displaced_heads = heads
        .iter()
        .filter(|&(queue, head)| new_heads[queue] != *head)
        .map(|(&queue, &head)| (head, Some(queue)));
    let place = |(sequence, queue): (i64, Option<KeyQueue>)| {
        let is_parked = queue.is_some_and(|queue| new_heads[&queue] != sequence);
        (sequence, Placement { queue, is_parked })
    };
    deliveries
        .iter()
        .copied()
        .chain(displaced_heads)
        .map(place)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_of_each_queue_is_left_unparked() {
        let [a, b, c] = [1, 2, 3].map(KeyQueue);
        let heads = BTreeMap::from([(a, 1), (b, 9)]);
        let deliveries = [
            (4, Some(a)),
            (5, Some(b)),
            (6, Some(c)),
            (7, Some(c)),
            (8, None),
        ];

        let placements = sort(&deliveries, &heads);

        let parked: Vec<_> = placements
            .iter()
            .map(|(&sequence, place)| (sequence, place.is_parked))
            .collect();
        assert_eq!(
            parked,
            [
                (4, true),
                (5, false),
                (6, false),
                (7, true),
                (8, false),
                (9, true)
            ]
        );
    }

    /// Keys are stored, so every release must work them out in the same way.
    #[test]
    fn a_key_is_the_start_of_its_sha_256() {
        let key = OrderBy::Subject.key(Some("abc"), Some("other"));
        assert_eq!(key, Some(OrderKey(0xba78_16bf_8f01_cfea_u64.cast_signed())));
        assert_eq!(OrderBy::Resource.key(Some("abc"), None), None);
    }
}
