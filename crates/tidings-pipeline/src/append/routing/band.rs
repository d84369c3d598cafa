//! The endpoints that up to 64 consecutive drafts have matched. A draft is named by its *offset* in
//! the band, which is also its bit.

use std::{collections::BTreeMap, sync::Arc};

use tidings_engine::{EndpointSerial, filter::Filter};
use tidings_store::EventBits;

use crate::directory::Target;

#[derive(Clone)]
pub(crate) struct Band {
    matches: BTreeMap<EndpointSerial, Match>,
    /// How many endpoints each draft has matched.
    counts: Vec<MatchCount>,
}

#[derive(Clone)]
struct Match {
    target: Arc<Target>,
    /// The drafts that the endpoint gets.
    settled: EventBits,
    /// The drafts that it gets if its conditions on their late fields hold.
    unsettled: EventBits,
}

#[derive(Clone, Copy, Default)]
struct MatchCount {
    settled: u32,
    unsettled: u32,
}

impl Band {
    pub(super) fn new(drafts: usize) -> Self {
        Self {
            matches: BTreeMap::new(),
            counts: vec![MatchCount::default(); drafts],
        }
    }

    pub(super) fn add(&mut self, target: &Arc<Target>, offset: usize, is_settled: bool) {
        let found = self
            .matches
            .entry(target.endpoint.serial())
            .or_insert_with(|| Match {
                target: target.clone(),
                settled: 0,
                unsettled: 0,
            });
        if is_settled {
            found.settled |= 1 << offset;
            self.counts[offset].settled += 1;
        } else {
            found.unsettled |= 1 << offset;
            self.counts[offset].unsettled += 1;
        }
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&Target) -> bool) {
        let removed = self
            .matches
            .extract_if(.., |_, found| !is_kept(&found.target));
        for (_, found) in removed {
            for (offset, count) in self.counts.iter_mut().enumerate() {
                count.settled -= (found.settled >> offset & 1) as u32;
                count.unsettled -= (found.unsettled >> offset & 1) as u32;
            }
        }
    }

    pub(super) fn is_unsettled(&self, offset: usize) -> bool {
        self.counts[offset].unsettled > 0
    }

    /// Gives the draft to those of its unsettled endpoints whose filter `matches`.
    pub(super) fn settle(&mut self, offset: usize, mut matches: impl FnMut(&Filter) -> bool) {
        let bit: EventBits = 1 << offset;
        for found in self.matches.values_mut() {
            if found.unsettled & bit != 0 && found.target.filter().is_none_or(&mut matches) {
                found.settled |= bit;
                self.counts[offset].settled += 1;
            }
            found.unsettled &= !bit;
        }
        self.counts[offset].unsettled = 0;
    }

    pub(super) fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.matches
            .values()
            .filter_map(|found| found.target.filter())
    }

    pub(super) fn deliveries(&self, offset: usize) -> u32 {
        self.counts[offset].settled
    }

    pub(super) fn max_deliveries(&self) -> usize {
        let settled: usize = self.counts.iter().map(|count| count.settled as usize).sum();
        settled + self.unsettled()
    }

    pub(super) fn unsettled(&self) -> usize {
        self.counts
            .iter()
            .map(|count| count.unsettled as usize)
            .sum()
    }

    pub(super) fn endpoint_count(&self) -> usize {
        self.matches.len()
    }

    /// Returns each endpoint with the drafts that it gets, in the order of their serials.
    pub fn recipients(&self) -> impl Iterator<Item = (&Target, EventBits)> {
        self.matches
            .values()
            .map(|found| (&*found.target, found.settled))
    }
}
