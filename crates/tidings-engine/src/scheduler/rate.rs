//! Rate limits, which space attempts evenly and allow only a small burst.

use std::time::Duration;

use crate::Time;

const NANOS_PER_SECOND: u64 = 1_000_000_000;
pub(super) const NANOS_PER_MILLI: i64 = 1_000_000;
/// How far attempts may run ahead of an even pace. With no allowance, each timer that fires late
/// would lower the rate that is reached.
pub(super) const BURST_NANOS: i64 = 50 * NANOS_PER_MILLI;

/// A limit on how often attempts may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// The time between two attempts at an even pace.
    pub(super) interval_nanos: i64,
}

impl Rate {
    pub fn per_second(count: u32) -> Self {
        Self::new(count, 1)
    }

    pub fn per_minute(count: u32) -> Self {
        Self::new(count, 60)
    }

    /// Returns the time between two attempts at an even pace.
    pub fn interval_nanos(self) -> i64 {
        self.interval_nanos
    }

    fn new(count: u32, period_seconds: u64) -> Self {
        let period_nanos = period_seconds * NANOS_PER_SECOND;
        let count = u64::from(count.max(1));
        Self {
            interval_nanos: period_nanos.div_ceil(count) as i64,
        }
    }
}

/// Holds one endpoint or one organization to its rate.
#[derive(Default)]
pub struct RateLimiter {
    /// With `None`, there is no limit.
    pub rate: Option<Rate>,
    /// When the last attempt would have started at an even pace, since the Unix epoch.
    last_paced_nanos: Option<i64>,
}

impl RateLimiter {
    /// A limiter that goes on from a stored pace: when the last attempt would have started at an
    /// even pace, in nanoseconds since the Unix epoch.
    pub fn resume(rate: Option<Rate>, last_paced_nanos: Option<i64>) -> Self {
        Self {
            rate,
            last_paced_nanos,
        }
    }

    /// Returns how many attempts may start now, up to `max`.
    pub fn allowance(&self, max: usize, now: Time) -> usize {
        let mut trial = Self { ..*self };
        for count in 0..max {
            if trial.next_start().is_some_and(|start| start > now) {
                return count;
            }
            trial.count_attempt(now);
        }
        max
    }

    /// Returns when the next attempt would start at an even pace.
    fn next_paced_nanos(&self) -> Option<i64> {
        Some(self.last_paced_nanos? + self.rate?.interval_nanos)
    }

    /// Returns the earliest time at which the next attempt may start, or `None` if nothing limits
    /// it.
    pub fn next_start(&self) -> Option<Time> {
        let paced = self.next_paced_nanos()?;
        Some(round_up_to_time(paced - BURST_NANOS))
    }

    /// Returns the time from which the limiter behaves like a new one, and so may be dropped.
    pub fn idle_at(&self) -> Option<Time> {
        self.next_paced_nanos().map(round_up_to_time)
    }

    pub fn count_attempt(&mut self, now: Time) {
        let now_nanos = now.0 * NANOS_PER_MILLI;
        let paced = self.next_paced_nanos().unwrap_or(now_nanos);
        self.last_paced_nanos = Some(paced.max(now_nanos));
    }

    /// Moves the limiter back with the clock, so that the wait for the next attempt keeps its
    /// length.
    pub fn on_clock_set_back(&mut self, step: Duration) {
        let step_nanos = i64::try_from(step.as_nanos()).unwrap_or(i64::MAX);
        if let Some(last) = &mut self.last_paced_nanos {
            *last = last.saturating_sub(step_nanos);
        }
    }

    /// Treats the whole burst as just spent, to allow for what another node, or this one before a
    /// crash, may have sent.
    pub fn assume_spent(&mut self, now: Time) {
        self.last_paced_nanos = Some(now.0 * NANOS_PER_MILLI + BURST_NANOS);
    }
}

fn round_up_to_time(nanos: i64) -> Time {
    Time((nanos + NANOS_PER_MILLI - 1).div_euclid(NANOS_PER_MILLI))
}
