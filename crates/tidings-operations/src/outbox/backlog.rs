//! What the drain remembers of the pending rows: where each organization has some.
//!
//! The table has no index by organization, and this takes the place of one. For each organization
//! it keeps *spans*, which are ranges of positions. Rows that are close together share a span, so a
//! flood takes next to no memory. A span may also cover rows that are gone or are another's, which
//! only costs the time to pass them.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{Bound, RangeInclusive},
};

use tidings_store::OutboxSpan;
use tokio::time::Instant;

/// Spans that are no further apart than this are joined.
const MAX_JOINED_DISTANCE: i64 = 32;
/// Limits one organization's spans, so that it cannot fill the backlog. Further rows widen the spans
/// that it has.
const MAX_SPANS: usize = 4096;
/// The backlog is full at about this size.
const MAX_BYTES: usize = 16 << 20;
/// The size of a span, with the spare room in its list.
const SPAN_BYTES: usize = 48;
/// The size of an organization's entry, apart from its id and its spans.
const QUEUE_BYTES: usize = 256;
/// Limits the spans that count towards a queue's size.
const MAX_COUNTED_SPANS: usize = 64;
/// Limits the newcomers that are remembered as such.
const MAX_NEWCOMERS: usize = 512;

#[derive(Default)]
pub(super) struct Backlog {
    queues: BTreeMap<String, Queue>,
    /// The organizations that last entered the backlog, the latest first.
    newcomers: VecDeque<String>,
    bytes: usize,
}

/// One organization's part of the backlog.
#[derive(Default)]
pub(super) struct Queue {
    /// The spans, in order. They do not overlap.
    spans: VecDeque<RangeInclusive<i64>>,
    /// Whether the organization has had a job since it entered the backlog.
    has_had_job: bool,
    /// Goes up with each of the organization's jobs that fails, and down with each that succeeds.
    pub failures: u32,
    /// The organization gets no job before this time.
    pub paused_until: Option<Instant>,
}

impl Queue {
    /// Returns up to `limit` of the first spans, without the positions after `last`.
    pub fn first_spans(&self, limit: usize, last: i64) -> Vec<RangeInclusive<i64>> {
        self.spans
            .iter()
            .take(limit)
            .take_while(|span| *span.start() <= last)
            .map(|span| *span.start()..=last.min(*span.end()))
            .collect()
    }

    /// Returns how many positions the spans cover, which is at least the number of their rows. A
    /// long queue is counted only in part.
    pub fn size(&self) -> u64 {
        let spans = self.spans.iter().take(MAX_COUNTED_SPANS);
        spans
            .map(|span| span.end().abs_diff(*span.start()) + 1)
            .sum()
    }

    fn add(&mut self, positions: RangeInclusive<i64>) {
        let (mut first, mut last) = positions.into_inner();
        let near_first = first.saturating_sub(MAX_JOINED_DISTANCE);
        let near_last = last.saturating_add(MAX_JOINED_DISTANCE);

        let mut start = self.spans.partition_point(|span| *span.end() < near_first);
        let mut end = self
            .spans
            .partition_point(|span| *span.start() <= near_last);
        if start == end && self.spans.len() >= MAX_SPANS {
            start = start.saturating_sub(1);
            end = start + 1;
        }

        for joined in self.spans.drain(start..end) {
            first = first.min(*joined.start());
            last = last.max(*joined.end());
        }
        self.spans.insert(start, first..=last);
    }

    fn remove_through(&mut self, position: i64) {
        let count = self.spans.partition_point(|span| *span.end() <= position);
        self.spans.drain(..count);
        if let Some(span) = self.spans.front_mut() {
            *span = (position + 1).max(*span.start())..=*span.end();
        }
    }

    fn remove_after(&mut self, position: i64) {
        let count = self.spans.partition_point(|span| *span.start() <= position);
        self.spans.truncate(count);
    }

    /// Returns the memory that the queue counts for, which is none once it is empty.
    fn bytes(&self, organization: &str) -> usize {
        if self.spans.is_empty() {
            0
        } else {
            QUEUE_BYTES + organization.len() + self.spans.len() * SPAN_BYTES
        }
    }
}

impl Backlog {
    /// Whether the search for more rows should wait until some have been published.
    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn add_all(&mut self, spans: Vec<OutboxSpan>) {
        for span in spans {
            self.add(&span.organization, span.positions);
        }
    }

    pub fn add(&mut self, organization: &str, positions: RangeInclusive<i64>) {
        if !self.queues.contains_key(organization) {
            self.newcomers.truncate(MAX_NEWCOMERS - 1);
            self.newcomers.push_front(organization.to_owned());
        }
        self.change(organization, |queue| queue.add(positions));
    }

    /// Forgets an organization's rows up to a position, since a job has taken them.
    pub fn remove_through(&mut self, organization: &str, position: i64) {
        self.change(organization, |queue| {
            queue.remove_through(position);
            queue.has_had_job = true;
        });
    }

    /// Forgets every span that begins after a position.
    pub fn remove_after(&mut self, position: i64) {
        let mut bytes = 0;
        self.queues.retain(|organization, queue| {
            queue.remove_after(position);
            bytes += queue.bytes(organization);
            !queue.spans.is_empty()
        });
        self.bytes = bytes;
    }

    pub fn queue_mut(&mut self, organization: &str) -> Option<&mut Queue> {
        self.queues.get_mut(organization)
    }

    /// Returns the organizations that have lately entered the backlog and have had no job since,
    /// the smallest first, and of equal ones the latest. One may be listed twice.
    ///
    /// An organization that floods the table enters anew whenever a job has taken all its known
    /// rows, so being the latest does not show that one is quiet.
    pub fn newcomers(&self) -> Vec<(&String, &Queue)> {
        let mut newcomers: Vec<_> = self
            .newcomers
            .iter()
            .filter_map(|organization| self.queues.get_key_value(organization))
            .filter(|(_, queue)| !queue.has_had_job)
            .collect();
        newcomers.sort_by_cached_key(|(_, queue)| queue.size());
        newcomers
    }

    /// Goes once round the organizations, beginning after the given one.
    pub fn queues_after<'a>(
        &'a self,
        organization: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Queue)> {
        let later = (Bound::Excluded(organization), Bound::Unbounded);
        let earlier = (Bound::Unbounded, Bound::Included(organization));
        let later = self.queues.range::<str, _>(later);
        let earlier = self.queues.range::<str, _>(earlier);
        later.chain(earlier)
    }

    /// Changes an organization's spans, and keeps the backlog's size up to date.
    fn change(&mut self, organization: &str, change: impl FnOnce(&mut Queue)) {
        let queue = self.queues.entry(organization.to_owned()).or_default();
        self.bytes -= queue.bytes(organization);
        change(queue);
        self.bytes += queue.bytes(organization);

        if queue.spans.is_empty() {
            self.queues.remove(organization);
        } else if queue.spans.capacity() > 4 * queue.spans.len() {
            queue.spans.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans_of(backlog: &mut Backlog, organization: &str) -> Vec<RangeInclusive<i64>> {
        let queue = backlog.queue_mut(organization).unwrap();
        queue.first_spans(usize::MAX, i64::MAX)
    }

    #[test]
    fn rows_that_are_close_share_a_span_in_whatever_order_they_come() {
        let mut backlog = Backlog::default();
        for position in [1000, 60, 1, 30, 30, 500] {
            backlog.add("a", position..=position);
        }
        assert_eq!(
            spans_of(&mut backlog, "a"),
            [1..=60, 500..=500, 1000..=1000]
        );

        backlog.remove_through("a", 30);
        backlog.remove_after(999);
        assert_eq!(spans_of(&mut backlog, "a"), [31..=60, 500..=500]);

        backlog.remove_through("a", 500);
        assert!(backlog.queues.is_empty());
        assert_eq!(backlog.bytes, 0);
    }

    #[test]
    fn one_organization_cannot_fill_the_backlog_and_loses_no_row() {
        let mut backlog = Backlog::default();
        let positions = (0..400_000).map(|number| number * 100);
        for position in positions.clone() {
            backlog.add("a", position..=position);
        }

        assert!(!backlog.is_full());
        let spans = spans_of(&mut backlog, "a");
        assert_eq!(spans.len(), MAX_SPANS);
        for position in positions {
            let index = spans.partition_point(|span| *span.end() < position);
            assert!(spans[index].contains(&position));
        }
    }
}
