//! Decides which time a node goes by, and whether to trust it. It reads no clock itself.
//!
//! Every clock is given as an *offset*: how many milliseconds it is ahead of the steady time. A
//! clock that nobody sets keeps its offset.

use std::{ops::RangeInclusive, time::Duration};

use tidings_engine::Time;

/// Clocks that are this close agree. A leap of this size pauses nothing.
pub const TOLERANCE: Duration = Duration::from_secs(60);
/// A change of the wall clock up to this size is no leap, and is followed at once.
pub(super) const DRIFT: Duration = Duration::from_secs(1);
/// A smaller change than this may be only the rounding of two readings.
const NOISE: Duration = Duration::from_millis(10);
/// The node goes by a wall clock that has leapt once it has stayed so for this long.
const SETTLING_TIME: Duration = Duration::from_secs(10);
/// A machine may well have been off or asleep for this long. A longer leap is trusted only when it
/// is confirmed.
const LONGEST_PLAUSIBLE_LEAP: Duration = Duration::from_hours(7 * 24);
/// A plausible leap is trusted once it has lasted this long.
const PROBATION: Duration = Duration::from_hours(1);

/// What the clocks say at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub steady: Time,
    pub wall: i64,
    /// `None` on SQLite.
    pub database: Option<i64>,
    /// The last time that any node trusted or an operator confirmed. `None` if there is none, or it
    /// was not read.
    pub vouched: Option<i64>,
}

/// Why the time is not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    /// It will be trusted if it lasts.
    PlausibleLeap,
    /// It waits for the wall clock to come back, or for an operator.
    LongLeap,
    DatabaseDisagrees,
}

pub(super) struct Judge {
    /// Of the time that the node goes by.
    offset: i64,
    /// The wall clock's offset in the last sample.
    wall: i64,
    /// The steady time of the last leap, or of the start.
    leapt_at: Time,
    /// The offsets that follow from the last trusted time. After a start they allow for the time
    /// that the node was off.
    expected: RangeInclusive<i64>,
}

fn are_within(limit: Duration, one: i64, other: i64) -> bool {
    Duration::from_millis(one.abs_diff(other)) <= limit
}

fn distance(range: &RangeInclusive<i64>, offset: i64) -> Duration {
    let nearest = offset.clamp(*range.start(), *range.end());
    Duration::from_millis(offset.abs_diff(nearest))
}

impl Sample {
    fn database_agrees(&self) -> bool {
        self.database
            .is_none_or(|database| are_within(TOLERANCE, database, self.wall))
    }
}

impl Judge {
    pub fn new(sample: Sample) -> Self {
        let after_downtime =
            |vouched: i64| vouched..=vouched + LONGEST_PLAUSIBLE_LEAP.as_millis() as i64;
        // Of two clocks that disagree, the database's is the one that all nodes share. Only the
        // store's past outvotes it.
        let offset = match (
            sample.database.filter(|_| !sample.database_agrees()),
            sample.vouched,
        ) {
            (None, _) => sample.wall,
            (Some(database), None) => database,
            (Some(database), Some(vouched)) => {
                let is_wall_nearer = sample.wall.abs_diff(vouched) < database.abs_diff(vouched);
                let is_wall_possible = distance(&after_downtime(vouched), sample.wall) <= TOLERANCE;
                let is_database_possible =
                    distance(&after_downtime(vouched), database) <= TOLERANCE;
                let prefers_wall = !is_database_possible && (is_wall_possible || is_wall_nearer);
                if prefers_wall { sample.wall } else { database }
            }
        };
        let expected = sample.vouched.map_or(offset..=offset, after_downtime);
        Self {
            offset,
            wall: sample.wall,
            leapt_at: sample.steady,
            expected,
        }
    }

    /// Of the time to go by.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Of the last trusted time, carried forward.
    pub fn trusted_offset(&self) -> i64 {
        *self.expected.start()
    }

    /// Whether a wall clock with this offset has leapt since the last sample.
    pub fn is_leap(&self, wall: i64) -> bool {
        !are_within(DRIFT, wall, self.wall)
    }

    /// Takes a sample into account. Returns why the time is not to be trusted, if it is not.
    pub fn observe(&mut self, sample: Sample) -> Option<Doubt> {
        if self.is_leap(sample.wall) {
            self.leapt_at = sample.steady;
        }
        self.wall = sample.wall;
        if let Some(database) = sample.database.filter(|_| !sample.database_agrees()) {
            // Both clocks were wrong alike for a while, and the database's has been put right
            // first.
            if distance(&self.expected, database) <= TOLERANCE
                && distance(&self.expected, self.offset) > TOLERANCE
            {
                self.offset = database;
            }
            return Some(Doubt::DatabaseDisagrees);
        }

        let lasted = sample.steady.since(self.leapt_at);
        let leap = distance(&self.expected, sample.wall);
        let is_plausible = leap <= LONGEST_PLAUSIBLE_LEAP;
        let is_believed = leap <= TOLERANCE
            || sample
                .vouched
                .is_some_and(|vouched| are_within(TOLERANCE, vouched, sample.wall))
            || is_plausible && lasted >= PROBATION;

        // A believed clock that is far from the node's time has come back or was confirmed, so
        // there is no need to wait.
        let follows = are_within(DRIFT, sample.wall, self.offset)
            || lasted >= SETTLING_TIME
            || is_believed && !are_within(TOLERANCE, sample.wall, self.offset);
        if follows && !are_within(NOISE, sample.wall, self.offset) {
            self.offset = sample.wall;
        }

        if !is_believed {
            return Some(if is_plausible {
                Doubt::PlausibleLeap
            } else {
                Doubt::LongLeap
            });
        }
        self.expected = self.offset..=self.offset;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1000;
    const HOUR: i64 = 3600 * SECOND;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;

    fn sample(steady: i64, wall: i64) -> Sample {
        Sample {
            steady: Time(steady),
            wall,
            database: None,
            vouched: None,
        }
    }

    #[test]
    fn a_small_correction_is_followed_and_never_doubted() {
        let mut judge = Judge::new(sample(0, 0));
        assert_eq!(
            (judge.observe(sample(1, -500)), judge.offset()),
            (None, -500)
        );
        assert_eq!(
            (judge.observe(sample(2, 30 * SECOND)), judge.offset()),
            (None, -500)
        );
        assert_eq!(
            (
                judge.observe(sample(11 * SECOND, 30 * SECOND)),
                judge.offset()
            ),
            (None, 30 * SECOND)
        );
    }

    #[test]
    fn a_long_leap_is_followed_when_it_lasts_and_trusted_only_when_it_is_confirmed() {
        for leap in [YEAR, -YEAR] {
            let mut judge = Judge::new(sample(0, 0));
            assert_eq!(
                (judge.observe(sample(0, leap)), judge.offset()),
                (Some(Doubt::LongLeap), 0)
            );
            assert_eq!(
                (judge.observe(sample(30 * DAY, leap)), judge.offset()),
                (Some(Doubt::LongLeap), leap)
            );
            assert_eq!(
                judge.observe(Sample {
                    vouched: Some(leap),
                    ..sample(30 * DAY, leap)
                }),
                None
            );
        }
    }

    #[test]
    fn a_start_allows_for_a_week_of_downtime_and_for_no_step_back() {
        for (since_last_trusted, doubt) in [
            (6 * DAY, None),
            (YEAR, Some(Doubt::LongLeap)),
            (-HOUR, Some(Doubt::PlausibleLeap)),
        ] {
            let start = Sample {
                vouched: Some(-since_last_trusted),
                ..sample(0, 0)
            };
            assert_eq!(Judge::new(start).observe(start), doubt);
        }
    }

    #[test]
    fn a_leap_that_the_database_did_not_make_is_never_followed() {
        let mut judge = Judge::new(sample(0, 0));
        for steady in [0, DAY] {
            let doubt = judge.observe(Sample {
                database: Some(0),
                ..sample(steady, HOUR)
            });
            assert_eq!((doubt, judge.offset()), (Some(Doubt::DatabaseDisagrees), 0));
        }
    }

    #[test]
    fn a_leap_that_the_database_makes_too_is_still_doubted() {
        let mut judge = Judge::new(sample(0, 0));
        assert_eq!(
            judge.observe(Sample {
                database: Some(YEAR),
                ..sample(0, YEAR)
            }),
            Some(Doubt::LongLeap)
        );
    }

    #[test]
    fn a_start_goes_by_the_databases_clock_unless_the_stores_past_rules_that_out() {
        for (database, vouched, offset) in [
            (HOUR, None, HOUR),
            (-YEAR, Some(-YEAR - DAY), -YEAR),
            (YEAR, Some(-DAY), 0),
        ] {
            let start = Sample {
                database: Some(database),
                vouched,
                ..sample(0, 0)
            };
            assert_eq!(Judge::new(start).offset(), offset);
        }
    }
}
