//! What a receiver's answers mean for its endpoint as a whole: when to pause it, and when to
//! deactivate it.
//!
//! An endpoint's *generation* advances when its receiver gets a fresh start, such as a new URL.
//! What was observed in an earlier generation then no longer counts against it.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::{Duration, UNIX_EPOCH},
};

use crate::{
    NextStep, Time,
    outage::{Outage, Setback},
};

/// The longest time for which a `Retry-After` may hold an endpoint.
pub const MAX_HOLD: Duration = Duration::from_secs(3600);
/// An endpoint is deactivated after this long with no success, provided that
/// [`MIN_EXHAUSTED_TO_DEACTIVATE`] deliveries were exhausted meanwhile.
const MAX_FAILING_TIME: Duration = Duration::from_secs(5 * 86_400);
const MIN_EXHAUSTED_TO_DEACTIVATE: u32 = 10;
/// After a success that is not routine, further successes are routine for this long.
const ROUTINE_PERIOD: Duration = Duration::from_secs(60);

crate::vocabulary! {
    /// Why Tidings deactivated an endpoint.
    pub enum DisabledReason {
        Gone = "gone",
        Failing = "failing",
    }
}

/// What an answer asks of Tidings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiverSignal {
    WaitUntil(Time),
    Gone,
}

/// Which of this module's rules the operator has left on.
#[derive(Clone, Copy, Debug)]
pub struct HealthRules {
    pub honor_retry_after: bool,
    pub auto_disable: bool,
}

impl HealthRules {
    /// Returns what an answer with this status and `Retry-After` header asks for, if the rule for
    /// it is on.
    pub fn signal(
        self,
        status: Option<u16>,
        retry_after: Option<&str>,
        now: Time,
    ) -> Option<ReceiverSignal> {
        match status? {
            410 if self.auto_disable => Some(ReceiverSignal::Gone),
            429 | 503 if self.honor_retry_after => {
                let until = parse_retry_after(retry_after?.trim(), now)?;
                Some(ReceiverSignal::WaitUntil(until))
            }
            _ => None,
        }
    }
}

/// Returns the time that a `Retry-After` header names, in seconds or as a date, but at most
/// [`MAX_HOLD`] from now. Returns `None` if it names no time in the future.
fn parse_retry_after(header: &str, now: Time) -> Option<Time> {
    // Rust would also read a sign, `inf` or `NaN` as a number.
    let starts_with_digit = header.starts_with(|first: char| first.is_ascii_digit());
    let requested = match header.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 && starts_with_digit => {
            let wait = Duration::from_secs_f64(seconds.min(MAX_HOLD.as_secs_f64()));
            // A millisecond is added, since `now` is rounded down.
            now + wait + Duration::from_millis(1)
        }
        _ => {
            let date = httpdate::parse_http_date(header).ok()?;
            Time::EPOCH + date.duration_since(UNIX_EPOCH).ok()?
        }
    };

    (requested > now).then(|| requested.min(now + MAX_HOLD))
}

impl NextStep {
    /// Gives up a retry if the receiver is gone. A hold does not move a retry, so that the retry is
    /// free to go if the hold ends early.
    pub fn apply_signal(self, signal: Option<ReceiverSignal>) -> Self {
        match (self, signal) {
            (Self::RetryAt(_), Some(ReceiverSignal::Gone)) => Self::Exhausted,
            _ => self,
        }
    }
}

/// One attempt, as its endpoint's health counts it.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// The endpoint's generation when the attempt began.
    pub generation: i64,
    pub ended_at: Time,
    pub succeeded: bool,
    /// The attempt has exhausted its delivery, and that counts towards a deactivation.
    pub exhausted: bool,
    pub signal: Option<ReceiverSignal>,
    /// The attempt is a success soon after another, so under load the store may skip it.
    pub is_routine: bool,
    pub setback: Option<Setback>,
    /// The endpoint's setting when the attempt began.
    pub replays_on_recovery: bool,
}

/// Tells one endpoint's routine successes from the attempts that its [`Health`] must observe. A
/// success is routine if it comes soon after one that was not, with no failure between them.
#[derive(Default)]
pub struct RoutineSuccesses {
    /// The end of the period in which successes are routine, as a [`Time`]. It is zero after a
    /// failure.
    until: AtomicI64,
}

impl RoutineSuccesses {
    /// Takes note of an attempt that ended at `now`, and returns whether it is a routine success.
    pub fn classify(&self, succeeded: bool, now: Time) -> bool {
        let until = Time(self.until.load(Relaxed));
        // The period has a lower bound because the clock may have been set back.
        let period = until - ROUTINE_PERIOD..until;
        if succeeded && period.contains(&now) {
            return true;
        }

        let new_until = if succeeded {
            now + ROUTINE_PERIOD
        } else {
            Time::EPOCH
        };
        self.until.store(new_until.0, Relaxed);
        false
    }
}

/// An endpoint's health. All but `last_success_at` and `outage` belongs to one generation, and is
/// forgotten with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub generation: i64,
    pub last_success_at: Option<Time>,
    pub failing_since: Option<Time>,
    /// How many deliveries were exhausted since `failing_since`. The count stops at the number that
    /// deactivation needs.
    pub exhausted: u32,
    pub held_until: Option<Time>,
    /// The receiver has answered 410 Gone.
    pub is_gone: bool,
    pub outage: Outage,
}

impl Health {
    /// Returns the health as it stands once the endpoint has reached `generation`.
    pub fn in_generation(self, generation: i64) -> Self {
        if generation <= self.generation {
            return self;
        }
        Self {
            generation,
            last_success_at: self.last_success_at,
            outage: self.outage,
            ..Self::default()
        }
    }

    pub fn observe(&mut self, observation: Observation) {
        *self = self.in_generation(observation.generation);
        if observation.succeeded {
            self.last_success_at = self.last_success_at.max(Some(observation.ended_at));
        }
        if let Some(setback) = observation.setback {
            self.outage.add(setback);
        }
        if observation.generation < self.generation || self.is_gone {
            return;
        }

        if observation.succeeded {
            self.failing_since = None;
            self.exhausted = 0;
            self.outage.end(observation.replays_on_recovery);
        } else {
            self.failing_since.get_or_insert(observation.ended_at);
            let exhausted = self.exhausted + u32::from(observation.exhausted);
            self.exhausted = exhausted.min(MIN_EXHAUSTED_TO_DEACTIVATE);
        }

        match observation.signal {
            Some(ReceiverSignal::WaitUntil(until)) => {
                self.held_until = self.held_until.max(Some(until))
            }
            Some(ReceiverSignal::Gone) => self.is_gone = true,
            None => {}
        }
    }

    /// Returns when and why the endpoint is to be deactivated, if nothing changes.
    pub fn deactivation(&self) -> Option<(Time, DisabledReason)> {
        if self.is_gone {
            return Some((Time::EPOCH, DisabledReason::Gone));
        }
        if self.exhausted < MIN_EXHAUSTED_TO_DEACTIVATE {
            return None;
        }
        let since = self.failing_since?;
        Some((since + MAX_FAILING_TIME, DisabledReason::Failing))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL_RULES_ON: HealthRules = HealthRules {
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
            let expected = milliseconds.map(|later| ReceiverSignal::WaitUntil(Time(now.0 + later)));
            assert_eq!(
                ALL_RULES_ON.signal(Some(429), Some(text), now),
                expected,
                "{text}"
            );
        }
        assert_eq!(ALL_RULES_ON.signal(Some(500), Some("120"), now), None);
    }

    fn exhausted_attempt(generation: i64, at: i64) -> Observation {
        Observation {
            generation,
            ended_at: Time(at),
            succeeded: false,
            exhausted: true,
            signal: None,
            is_routine: false,
            setback: None,
            replays_on_recovery: false,
        }
    }

    #[test]
    fn ten_exhausted_deliveries_schedule_deactivation_and_a_success_cancels_it() {
        let mut health = Health::default();
        for at in 1..10 {
            health.observe(exhausted_attempt(0, at));
        }
        health.observe(Observation {
            exhausted: false,
            ..exhausted_attempt(0, 10)
        });
        assert_eq!(health.deactivation(), None);

        health.observe(exhausted_attempt(0, 11));
        assert_eq!(
            health.deactivation(),
            Some((Time(1) + MAX_FAILING_TIME, DisabledReason::Failing))
        );

        health.observe(Observation {
            succeeded: true,
            exhausted: false,
            ..exhausted_attempt(0, 12)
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
        let routine = RoutineSuccesses::default();
        let attempts = [
            (true, 1),
            (true, 2),
            (false, 3),
            (true, 4),
            (true, 60_003),
            (true, 60_004),
        ];
        let are_routine = attempts.map(|(succeeded, at)| routine.classify(succeeded, Time(at)));
        assert_eq!(are_routine, [false, true, false, false, true, false]);
    }

    #[test]
    fn a_late_answer_from_the_old_url_counts_for_nothing() {
        let mut health = Health::default();
        health.observe(Observation {
            succeeded: true,
            ..exhausted_attempt(1, 1)
        });
        health.observe(Observation {
            signal: Some(ReceiverSignal::Gone),
            ..exhausted_attempt(0, 2)
        });

        assert_eq!(health.deactivation(), None);
        assert_eq!(health.failing_since, None);
    }
}
