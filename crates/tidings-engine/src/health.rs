//! What a receiver's answers mean for its endpoint as a whole.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::{Duration, UNIX_EPOCH},
};

use crate::{Next, Time};

/// No `Retry-After` holds an endpoint for longer.
pub const LONGEST_HOLD: Duration = Duration::from_secs(3600);
/// An endpoint is deactivated after this long with no success, if this many deliveries were
/// exhausted meanwhile.
const FAILING_TIME: Duration = Duration::from_secs(5 * 86_400);
const FAILING_DELIVERIES: u32 = 10;
const ROUTINE_TIME: Duration = Duration::from_secs(60);

crate::vocabulary! {
    /// Why Tidings deactivated an endpoint.
    pub enum DisabledReason {
        Gone = "gone",
        Failing = "failing",
    }
}

/// What an answer asks of Tidings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    WaitUntil(Time),
    Gone,
}

/// Which of these rules the operator has left on.
#[derive(Clone, Copy, Debug)]
pub struct HealthRules {
    pub honor_retry_after: bool,
    pub auto_disable: bool,
}

impl HealthRules {
    pub fn signal(
        self,
        status: Option<u16>,
        retry_after: Option<&str>,
        now: Time,
    ) -> Option<Signal> {
        match status? {
            410 if self.auto_disable => Some(Signal::Gone),
            429 | 503 if self.honor_retry_after => {
                wait(retry_after?.trim(), now).map(Signal::WaitUntil)
            }
            _ => None,
        }
    }
}

fn wait(retry_after: &str, now: Time) -> Option<Time> {
    let asked = match retry_after.parse::<f64>() {
        // A millisecond more, since `now` is rounded down.
        Ok(seconds)
            if seconds > 0.0 && retry_after.starts_with(|first: char| first.is_ascii_digit()) =>
        {
            now + Duration::from_secs_f64(seconds.min(LONGEST_HOLD.as_secs_f64()))
                + Duration::from_millis(1)
        }
        _ => {
            Time::EPOCH
                + httpdate::parse_http_date(retry_after)
                    .ok()?
                    .duration_since(UNIX_EPOCH)
                    .ok()?
        }
    };
    (asked > now).then(|| asked.min(now + LONGEST_HOLD))
}

impl Next {
    /// A hold does not move a retry, so that the retry is free to go if the hold ends early.
    pub fn heeding(self, signal: Option<Signal>) -> Self {
        if matches!((self, signal), (Self::RetryAt(_), Some(Signal::Gone))) {
            Self::Exhausted
        } else {
            self
        }
    }
}

/// One attempt, as its endpoint's health counts it.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// The endpoint's, when the attempt began.
    pub generation: i64,
    pub ended_at: Time,
    pub succeeded: bool,
    pub exhausted: bool,
    pub signal: Option<Signal>,
    /// A success soon after another, which may go uncounted under load.
    pub is_routine: bool,
}

/// Tells an endpoint's routine successes from the attempts that its health must hear of.
#[derive(Default)]
pub struct Routine {
    until: AtomicI64,
}

impl Routine {
    pub fn covers(&self, succeeded: bool, now: Time) -> bool {
        // The lower bound is for a clock that was set back.
        let until = Time(self.until.load(Relaxed));
        let is_routine = succeeded && (until - ROUTINE_TIME..until).contains(&now);
        if !is_routine {
            self.until
                .store(if succeeded { (now + ROUTINE_TIME).0 } else { 0 }, Relaxed);
        }
        is_routine
    }
}

/// All but `last_success_at` is of one generation, and is forgotten with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub generation: i64,
    pub last_success_at: Option<Time>,
    pub failing_since: Option<Time>,
    /// Since then, and counted only as far as it matters.
    pub exhausted: u32,
    pub held_until: Option<Time>,
    pub is_gone: bool,
}

impl Health {
    pub fn in_generation(self, generation: i64) -> Self {
        let fresh = Self {
            generation,
            last_success_at: self.last_success_at,
            ..Self::default()
        };
        if generation > self.generation {
            fresh
        } else {
            self
        }
    }

    pub fn observe(&mut self, seen: Observation) {
        *self = self.in_generation(seen.generation);
        if seen.succeeded {
            self.last_success_at = self.last_success_at.max(Some(seen.ended_at));
        }
        if seen.generation < self.generation || self.is_gone {
            return;
        }
        if seen.succeeded {
            (self.failing_since, self.exhausted) = (None, 0);
        } else {
            self.failing_since.get_or_insert(seen.ended_at);
            self.exhausted = FAILING_DELIVERIES.min(self.exhausted + u32::from(seen.exhausted));
        }
        match seen.signal {
            Some(Signal::WaitUntil(until)) => self.held_until = self.held_until.max(Some(until)),
            Some(Signal::Gone) => self.is_gone = true,
            None => {}
        }
    }

    /// When and why the endpoint is to be deactivated, if nothing changes.
    pub fn deactivation(&self) -> Option<(Time, DisabledReason)> {
        if self.is_gone {
            return Some((Time::EPOCH, DisabledReason::Gone));
        }
        let since = self
            .failing_since
            .filter(|_| self.exhausted >= FAILING_DELIVERIES)?;
        Some((since + FAILING_TIME, DisabledReason::Failing))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ON: HealthRules = HealthRules {
        honor_retry_after: true,
        auto_disable: true,
    };

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        let now = Time(784_111_700_000);
        for (text, milliseconds) in [
            (" 120 ", Some(120_001)),
            ("1.5", Some(1501)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(77_000)),
            ("Sunday, 06-Nov-94 08:49:37 GMT", Some(77_000)),
            ("Sun Nov  6 08:49:37 1994", Some(77_000)),
            ("Fri, 31 Dec 9999 23:59:59 GMT", Some(3_600_000)),
            (&"9".repeat(400), Some(3_600_000)),
            ("Sat, 05 Nov 1994 08:49:37 GMT", None),
            ("0", None),
            ("-5", None),
            ("inf", None),
            ("NaN", None),
            ("soon", None),
            ("", None),
        ] {
            let expected = milliseconds.map(|later| Signal::WaitUntil(Time(now.0 + later)));
            assert_eq!(ON.signal(Some(429), Some(text), now), expected, "{text}");
        }
        assert_eq!(ON.signal(Some(500), Some("120"), now), None);
    }

    fn exhaustion(generation: i64, at: i64) -> Observation {
        Observation {
            generation,
            ended_at: Time(at),
            succeeded: false,
            exhausted: true,
            signal: None,
            is_routine: false,
        }
    }

    #[test]
    fn ten_exhausted_deliveries_condemn_it_from_the_first_failure_and_a_success_acquits() {
        let mut health = Health::default();
        (1..10).for_each(|at| health.observe(exhaustion(0, at)));
        health.observe(Observation {
            exhausted: false,
            ..exhaustion(0, 10)
        });
        assert_eq!(health.deactivation(), None);
        health.observe(exhaustion(0, 11));
        assert_eq!(
            health.deactivation(),
            Some((Time(1) + FAILING_TIME, DisabledReason::Failing))
        );
        health.observe(Observation {
            succeeded: true,
            exhausted: false,
            ..exhaustion(0, 12)
        });
        assert_eq!(
            health,
            Health {
                last_success_at: Some(Time(12)),
                ..Health::default()
            }
        );
    }

    #[test]
    fn a_success_is_routine_only_within_a_minute_of_one_that_counted_and_with_no_failure_between() {
        let routine = Routine::default();
        let attempts = [
            (true, 1),
            (true, 2),
            (false, 3),
            (true, 4),
            (true, 60_003),
            (true, 60_004),
        ];
        let covered = attempts.map(|(succeeded, at)| routine.covers(succeeded, Time(at)));
        assert_eq!(covered, [false, true, false, false, true, false]);
    }

    #[test]
    fn a_late_answer_from_the_old_url_counts_for_nothing() {
        let mut health = Health::default();
        health.observe(Observation {
            succeeded: true,
            ..exhaustion(1, 1)
        });
        health.observe(Observation {
            signal: Some(Signal::Gone),
            ..exhaustion(0, 2)
        });
        assert_eq!((health.deactivation(), health.failing_since), (None, None));
    }
}
