//! How far the lanes have followed each organization's stream.
//!
//! Most commits are handed over in memory. One that was made on another node, was reported out of
//! turn or had an unknown result leaves a gap, which is read from the store.

use std::collections::{BTreeSet, HashMap, VecDeque};

use crate::{OrganizationSerial, Partitions};

const GAPS_AT_ONCE: usize = 256;

/// Events that the lanes have not been told of.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub organization: OrganizationSerial,
    pub after: i64,
    /// The stream is at least this long.
    pub head: i64,
}

#[derive(Default)]
struct Position {
    /// The lanes know of every delivery up to this sequence, and of none after it.
    seen: i64,
    head: i64,
    /// It is in line, or being read.
    is_wanted: bool,
}

#[derive(Default)]
pub(super) struct Positions {
    held: Partitions,
    streams: HashMap<OrganizationSerial, Position>,
    line: VecDeque<OrganizationSerial>,
    reading: Vec<Gap>,
}

impl Positions {
    pub fn holds(&self, organization: OrganizationSerial) -> bool {
        self.held.contains(organization)
    }

    pub fn hold(&mut self, held: Partitions) {
        self.held = held;
        let behind = self
            .streams
            .iter()
            .filter(|(_, position)| position.head > position.seen);
        for organization in behind
            .map(|(organization, _)| *organization)
            .collect::<BTreeSet<_>>()
        {
            self.hear(organization, 0);
        }
    }

    pub fn seen(&self, organization: OrganizationSerial) -> i64 {
        self.streams
            .get(&organization)
            .map_or(0, |position| position.seen)
    }

    pub fn advance(&mut self, organization: OrganizationSerial, through: i64) {
        let seen = &mut self.streams.entry(organization).or_default().seen;
        *seen = through.max(*seen);
    }

    /// Also of a stream that is not held, since the commit may be newer than what was read in order
    /// to take it over.
    pub fn hear(&mut self, organization: OrganizationSerial, head: i64) {
        let position = self.streams.entry(organization).or_default();
        position.head = head.max(position.head);
        if position.head > position.seen && !position.is_wanted && self.held.contains(organization)
        {
            position.is_wanted = true;
            self.line.push_back(organization);
        }
    }

    pub fn being_read(&self) -> Partitions {
        self.reading
            .iter()
            .map(|gap| Partitions::of(gap.organization))
            .collect()
    }

    /// One read is under way at a time, and serves many organizations.
    pub fn next(&mut self) -> Option<Vec<Gap>> {
        if !self.reading.is_empty() {
            return None;
        }
        while self.reading.len() < GAPS_AT_ONCE
            && let Some(organization) = self.line.pop_front()
        {
            let position = self.streams.get_mut(&organization)?;
            position.is_wanted = position.head > position.seen && self.held.contains(organization);
            let gap = Gap {
                organization,
                after: position.seen,
                head: position.head,
            };
            self.reading.extend(position.is_wanted.then_some(gap));
        }
        (!self.reading.is_empty()).then(|| self.reading.clone())
    }

    /// Those for which the read had no room go first the next time.
    pub fn read(&mut self) {
        for Gap {
            organization,
            after,
            ..
        } in std::mem::take(&mut self.reading).into_iter().rev()
        {
            if self.seen(organization) == after {
                self.line.push_front(organization);
            } else {
                self.line.push_back(organization);
            }
        }
    }
}
