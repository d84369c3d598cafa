//! Decides whether and when a delivery is retried after an attempt.

use std::time::Duration;

use crate::{ErrorCode, Time};

/// An attempt's end is rounded down to a millisecond, so at least this is added to keep a retry
/// from being early.
const MIN_JITTER: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The wait after the first failure, after the second, and so on.
    pub delays: Vec<Duration>,
    /// The time limit for one whole attempt, from the DNS look-up to the last byte of the answer.
    pub timeout: Duration,
}

/// What becomes of a delivery after an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextStep {
    Success,
    RetryAt(Time),
    Exhausted,
}

impl RetryPolicy {
    pub fn max_attempts(&self) -> u32 {
        self.delays.len() as u32 + 1
    }

    /// Decides what follows an attempt that ended with `error`, or with none.
    ///
    /// `earlier_attempts` counts the attempts before this one. `jitter`, from 0 to 1, lengthens the
    /// delay by up to a tenth, so that deliveries which failed together do not return together.
    pub fn next_step(
        &self,
        earlier_attempts: u32,
        error: Option<ErrorCode>,
        ended_at: Time,
        jitter: f64,
    ) -> NextStep {
        let Some(error) = error else {
            return NextStep::Success;
        };
        if error == ErrorCode::UnsafeDestination {
            return NextStep::Exhausted;
        }
        let Some(&delay) = self.delays.get(earlier_attempts as usize) else {
            return NextStep::Exhausted;
        };

        let added_delay = delay.mul_f64(jitter / 10.0).max(MIN_JITTER);
        NextStep::RetryAt(ended_at + delay + added_delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy() -> RetryPolicy {
        RetryPolicy {
            delays: [30, 120].map(Duration::from_secs).into(),
            timeout: Duration::from_secs(15),
        }
    }

    #[test]
    fn a_retry_is_never_early_and_at_most_a_tenth_late() {
        let failed = Some(ErrorCode::HttpStatus);
        assert_eq!(
            policy().next_step(0, failed, Time(0), 0.0),
            NextStep::RetryAt(Time(30_001))
        );
        assert_eq!(
            policy().next_step(1, failed, Time(0), 1.0),
            NextStep::RetryAt(Time(132_000))
        );
    }

    #[test]
    fn the_last_failure_and_an_unsafe_destination_exhaust() {
        assert_eq!(
            policy().next_step(2, Some(ErrorCode::Dns), Time(0), 0.0),
            NextStep::Exhausted
        );
        assert_eq!(
            policy().next_step(0, Some(ErrorCode::UnsafeDestination), Time(0), 0.0),
            NextStep::Exhausted
        );
        assert_eq!(policy().next_step(2, None, Time(0), 0.0), NextStep::Success);
    }
}
