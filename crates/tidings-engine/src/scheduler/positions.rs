//! How far the lanes have followed each organization's stream of events.
//!
//! Most commits are handed to the lanes in memory. A commit that was made on another node, was
//! reported out of turn or had an unknown result leaves a *gap*: a run of sequences that the lanes
//! have not been told of. Gaps are read from the store. One such read is under way at a time, and
//! it serves many organizations.

use std::collections::{BTreeSet, HashMap, VecDeque};

use crate::{OrganizationSerial, Partitions};

const MAX_GAPS_PER_READ: usize = 256;

/// Events of one organization that the lanes have not been told of.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub organization: OrganizationSerial,
    /// The last sequence that the lanes know of.
    pub after: i64,
    /// The stream is at least this long.
    pub head: i64,
}

#[derive(Default)]
struct Position {
    /// The lanes know of every delivery up to this sequence, and of none after it.
    last_seen: i64,
    /// The highest head that was reported for the stream.
    head: i64,
    /// The stream is queued for a read, or is being read.
    is_scheduled: bool,
}

impl Position {
    fn has_gap(&self) -> bool {
        self.head > self.last_seen
    }
}

#[derive(Default)]
pub(super) struct StreamPositions {
    /// The partitions for which this node sends.
    held: Partitions,
    streams: HashMap<OrganizationSerial, Position>,
    /// The organizations whose gaps wait to be read.
    read_queue: VecDeque<OrganizationSerial>,
    /// The gaps of the read that is under way.
    being_read: Vec<Gap>,
}

impl StreamPositions {
    /// Whether this node sends for the organization.
    pub fn holds(&self, organization: OrganizationSerial) -> bool {
        self.held.contains(organization)
    }

    /// Sets the partitions for which this node sends, and schedules the gaps that are known in
    /// them.
    pub fn set_partitions(&mut self, held: Partitions) {
        self.held = held;

        let with_gaps: BTreeSet<_> = self
            .streams
            .iter()
            .filter(|(_, position)| position.has_gap())
            .map(|(&organization, _)| organization)
            .collect();
        for organization in with_gaps {
            // Zero leaves the known head as it is.
            self.note_head(organization, 0);
        }
    }

    pub fn last_seen(&self, organization: OrganizationSerial) -> i64 {
        self.streams
            .get(&organization)
            .map_or(0, |position| position.last_seen)
    }

    /// Records that the lanes know of the stream up to and including `through`.
    pub fn mark_seen(&mut self, organization: OrganizationSerial, through: i64) {
        let position = self.streams.entry(organization).or_default();
        position.last_seen = position.last_seen.max(through);
    }

    /// Records that the stream has reached `head`, and schedules a read if that leaves a gap.
    ///
    /// The head of a stream that is not held is recorded too, since the commit may be newer than
    /// what was read in order to take the stream over.
    pub fn note_head(&mut self, organization: OrganizationSerial, head: i64) {
        let position = self.streams.entry(organization).or_default();
        position.head = position.head.max(head);
        if position.has_gap() && !position.is_scheduled && self.held.contains(organization) {
            position.is_scheduled = true;
            self.read_queue.push_back(organization);
        }
    }

    pub fn partitions_being_read(&self) -> Partitions {
        self.being_read
            .iter()
            .map(|gap| Partitions::of(gap.organization))
            .collect()
    }

    /// Returns the gaps to read next, or `None` if there are none or a read is already under way.
    pub fn begin_read(&mut self) -> Option<Vec<Gap>> {
        if !self.being_read.is_empty() {
            return None;
        }
        while self.being_read.len() < MAX_GAPS_PER_READ
            && let Some(organization) = self.read_queue.pop_front()
        {
            // The gap may have closed, or the partition have gone, while the stream was queued.
            let position = self.streams.get_mut(&organization)?;
            position.is_scheduled = position.has_gap() && self.held.contains(organization);
            if position.is_scheduled {
                self.being_read.push(Gap {
                    organization,
                    after: position.last_seen,
                    head: position.head,
                });
            }
        }

        if self.being_read.is_empty() {
            None
        } else {
            Some(self.being_read.clone())
        }
    }

    /// Queues the streams of the finished read again, since their gaps may not have closed. Those
    /// for which the read had no room go first the next time.
    pub fn end_read(&mut self) {
        let gaps = std::mem::take(&mut self.being_read);
        for gap in gaps.into_iter().rev() {
            let has_advanced = self.last_seen(gap.organization) != gap.after;
            if has_advanced {
                self.read_queue.push_back(gap.organization);
            } else {
                self.read_queue.push_front(gap.organization);
            }
        }
    }
}
