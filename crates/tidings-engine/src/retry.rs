//! What follows an attempt.

use std::time::Duration;

use crate::{ErrorCode, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The wait after the first failure, after the second, and so on.
    pub delays: Vec<Duration>,
    /// For one whole attempt, from the look-up to the last byte of the answer.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Success,
    RetryAt(Time),
    Exhausted,
}

impl RetryPolicy {
    pub fn max_attempts(&self) -> u32 {
        self.delays.len() as u32 + 1
    }

    /// `earlier` counts the attempts before this one. `jitter`, from 0 to 1, lengthens the delay by
    /// up to a tenth, so that deliveries which failed together do not return together.
    pub fn after(
        &self,
        earlier: u32,
        error: Option<ErrorCode>,
        ended_at: Time,
        jitter: f64,
    ) -> Next {
        match (error, self.delays.get(earlier as usize)) {
            (None, _) => Next::Success,
            (Some(ErrorCode::UnsafeDestination), _) | (_, None) => Next::Exhausted,
            // `ended_at` is rounded down, so the least that may be added is a millisecond.
            (_, Some(&delay)) => {
                Next::RetryAt(ended_at + delay + delay.mul_f64(jitter / 10.0).max(MILLISECOND))
            }
        }
    }
}

const MILLISECOND: Duration = Duration::from_millis(1);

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
            policy().after(0, failed, Time(0), 0.0),
            Next::RetryAt(Time(30_001))
        );
        assert_eq!(
            policy().after(1, failed, Time(0), 1.0),
            Next::RetryAt(Time(132_000))
        );
    }

    #[test]
    fn the_last_failure_and_an_unsafe_destination_exhaust() {
        assert_eq!(
            policy().after(2, Some(ErrorCode::Dns), Time(0), 0.0),
            Next::Exhausted
        );
        assert_eq!(
            policy().after(0, Some(ErrorCode::UnsafeDestination), Time(0), 0.0),
            Next::Exhausted
        );
        assert_eq!(policy().after(2, None, Time(0), 0.0), Next::Success);
    }
}
