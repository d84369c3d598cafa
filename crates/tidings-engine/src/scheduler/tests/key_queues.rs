//! The model store's key queues, which it keeps as the real one does.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{
    DeliveryKey,
    store::{Delivery, ModelStore},
};
use crate::{
    EndpointSerial,
    key_order::{self, KeyQueue, OrderBy, OrderMark},
    scheduler::{Deliverable, Refill, Sort, Track},
};

/// A sort covers only this many deliveries, so that it is often incomplete.
const SLICE_DELIVERIES: usize = 4;

impl ModelStore {
    fn rows_among(
        &self,
        endpoint: EndpointSerial,
        sequences: RangeInclusive<i64>,
    ) -> impl Iterator<Item = Delivery> {
        let from_first = self
            .waiting
            .range(DeliveryKey::new(endpoint, *sequences.start())..);
        from_first
            .map(|(_, row)| *row)
            .take_while(move |row| row.key <= DeliveryKey::new(endpoint, *sequences.end()))
    }

    fn first_in(&self, endpoint: EndpointSerial, queue: KeyQueue) -> Option<DeliveryKey> {
        let first = self
            .rows_among(endpoint, 0..=i64::MAX)
            .find(|row| row.placement.queue == Some(queue))?;
        Some(first.key)
    }

    pub fn unsorted_after(&self, refill: &Refill) -> Option<i64> {
        let mark = self.marks.get(&refill.endpoint).copied();
        let sorted_through = key_order::sorted_through(mark, refill.order_by)?;
        let has_unsorted = self
            .rows_among(refill.endpoint, sorted_through + 1..=refill.max_sequence)
            .next()
            .is_some();
        let needs_sort =
            refill.track != Track::Resent && (has_unsorted || refill.order_by.is_none());
        needs_sort.then_some(sorted_through)
    }

    pub fn sort_slice(&mut self, sort: Sort) {
        let endpoint = sort.endpoint;
        let order_by = self.settings_of(endpoint).lane.order_by;
        let Some(sorted_through) =
            key_order::sorted_through(self.marks.get(&endpoint).copied(), order_by)
        else {
            return;
        };
        let last_wanted = if order_by.is_some() {
            sort.max_sequence
        } else {
            i64::MAX
        };
        let rows: Vec<_> = self
            .rows_among(endpoint, sorted_through + 1..=last_wanted)
            .take(SLICE_DELIVERIES)
            .collect();
        self.place(endpoint, &rows, order_by, sorted_through);

        if rows.len() < SLICE_DELIVERIES && order_by.is_none() {
            self.marks.remove(&endpoint);
        } else if let Some(last) = rows.last() {
            self.marks.insert(
                endpoint,
                OrderMark {
                    order_by,
                    sorted_through: last.key.sequence,
                },
            );
        }
    }

    pub fn sort_replayed(&mut self, endpoint: EndpointSerial, sequences: &RangeInclusive<i64>) {
        let Some(&OrderMark {
            order_by,
            sorted_through,
        }) = self.marks.get(&endpoint)
        else {
            return;
        };
        let behind_mark = self.rows_among(
            endpoint,
            *sequences.start()..=sorted_through.min(*sequences.end()),
        );
        let rows: Vec<_> = behind_mark
            .filter(|row| row.placement.queue.is_none())
            .collect();
        self.place(endpoint, &rows, order_by, sorted_through);
    }

    fn place(
        &mut self,
        endpoint: EndpointSerial,
        rows: &[Delivery],
        order_by: Option<OrderBy>,
        sorted_through: i64,
    ) {
        let epoch = self.settings_of(endpoint).lane.epoch;
        let queue_of = |row: &Delivery| {
            let key = row
                .order_key(order_by?)
                .filter(|_| row.track != Track::Resent)?;
            Some(key.queue(epoch, row.track == Track::Replayed))
        };
        let deliveries: Vec<_> = rows
            .iter()
            .map(|row| (row.key.sequence, queue_of(row)))
            .collect();

        let mut heads = BTreeMap::new();
        for queue in rows.iter().filter_map(queue_of) {
            let head = self
                .first_in(endpoint, queue)
                .filter(|head| head.sequence <= sorted_through);
            heads.extend(head.map(|head| (queue, head.sequence)));
        }
        for (sequence, placement) in key_order::sort(&deliveries, &heads) {
            self.waiting
                .get_mut(&DeliveryKey::new(endpoint, sequence))
                .unwrap()
                .placement = placement;
        }
    }

    /// Releases the head of the key queue that a delivery has left.
    pub fn release_after(&mut self, left: Delivery) {
        let head = left
            .placement
            .queue
            .and_then(|queue| self.first_in(left.key.endpoint, queue));
        if let Some(head) = head {
            self.waiting.get_mut(&head).unwrap().placement.is_parked = false;
        }
    }
}
