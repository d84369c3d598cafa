//! Spacing attempts evenly.

use std::time::Duration;

use crate::Time;

const MILLISECOND: i64 = 1_000_000;
/// How far attempts may run ahead of an even pace, in nanoseconds. With none, each late timer would
/// cost rate.
pub(super) const BURST: i64 = 50 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// In nanoseconds.
    pub(super) interval: i64,
}

impl Rate {
    pub fn per_second(count: u32) -> Self {
        Self::per(1, count)
    }

    pub fn per_minute(count: u32) -> Self {
        Self::per(60, count)
    }

    fn per(seconds: u64, count: u32) -> Self {
        Self {
            interval: (seconds * 1_000_000_000).div_ceil(count.max(1).into()) as i64,
        }
    }
}

#[derive(Default)]
pub(super) struct Meter {
    pub rate: Option<Rate>,
    /// When the last attempt would have started at an even pace, in nanoseconds.
    last: Option<i64>,
}

fn rounded_up(nanoseconds: i64) -> Time {
    Time((nanoseconds + MILLISECOND - 1).div_euclid(MILLISECOND))
}

impl Meter {
    fn next(&self) -> Option<i64> {
        Some(self.last? + self.rate?.interval)
    }

    /// The earliest start of the next attempt.
    pub fn opens_at(&self) -> Option<Time> {
        self.next().map(|next| rounded_up(next - BURST))
    }

    /// From then on it is as good as new, and may be forgotten.
    pub fn rests_at(&self) -> Option<Time> {
        self.next().map(rounded_up)
    }

    pub fn count(&mut self, now: Time) {
        self.last = self.next().max(Some(now.0 * MILLISECOND));
    }

    /// The clock was set back by `step`.
    pub fn set_back(&mut self, step: Duration) {
        let nanoseconds = i64::try_from(step.as_nanos()).unwrap_or(i64::MAX);
        self.last = self.last.map(|last| last.saturating_sub(nanoseconds));
    }

    /// For what another node, or this one before a crash, may just have sent.
    pub fn assume_spent(&mut self, now: Time) {
        self.last = Some(now.0 * MILLISECOND + BURST);
    }
}
