//! Decides which time a node goes by, and whether to trust it. It reads no clock itself.
//!
//! Every clock is given as an *offset*: how many milliseconds it is ahead of the steady time. A
//! clock that nobody sets keeps its offset.

use std::{ops::RangeInclusive, time::Duration};

use tidings_engine::Time;

/// Clocks that are this close count as agreeing, so a jump of this size pauses nothing.
pub const TOLERANCE: Duration = Duration::from_secs(60);
/// A change of the wall clock up to this size is drift and not a jump, and is followed at once.
pub(super) const MAX_DRIFT: Duration = Duration::from_secs(1);
/// A change up to this size may be only the rounding of two readings, and is ignored.
const MAX_NOISE: Duration = Duration::from_millis(10);
/// The node goes by a wall clock that has jumped once the new time has lasted this long.
const SETTLING_TIME: Duration = Duration::from_secs(10);
/// A machine may well have been off or asleep for this long. A longer jump is trusted only when it
/// is confirmed.
const MAX_PLAUSIBLE_JUMP: Duration = Duration::from_hours(7 * 24);
/// A plausible jump is trusted once it has lasted this long.
const PROBATION: Duration = Duration::from_hours(1);

/// What the clocks say at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub steady: Time,
    /// The offset of this machine's wall clock.
    pub wall: i64,
    /// The offset of the database's clock. It is `None` on SQLite.
    pub database: Option<i64>,
    /// The offset of the last time that any node trusted or an operator confirmed. It is `None` if
    /// there is no such time, or if it was not read.
    pub trusted_mark: Option<i64>,
}

impl Sample {
    /// Returns the offset of the database's clock, if that disagrees with the wall clock.
    fn disagreeing_database(&self) -> Option<i64> {
        self.database
            .filter(|&database| !are_within(TOLERANCE, database, self.wall))
    }
}

/// Why the time is not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    /// The wall clock has jumped, and will be trusted if the new time lasts.
    PlausibleJump,
    /// The wall clock has jumped so far that it must come back, or an operator must confirm it.
    LongJump,
    DatabaseDisagrees,
}

pub(super) struct Judge {
    /// The offset of the time that the node goes by.
    offset: i64,
    /// The wall clock's offset in the last sample.
    last_wall: i64,
    /// The steady time of the last jump, or of the start.
    jumped_at: Time,
    /// The offsets that follow from the last trusted time. After a start they allow for the time
    /// that the node was off.
    expected: RangeInclusive<i64>,
}

impl Judge {
    pub fn new(sample: Sample) -> Self {
        let offset = starting_offset(sample);
        let expected = match sample.trusted_mark {
            Some(trusted_mark) => possible_after_downtime(trusted_mark),
            None => offset..=offset,
        };
        Self {
            offset,
            last_wall: sample.wall,
            jumped_at: sample.steady,
            expected,
        }
    }

    /// The offset of the time that the node is to go by.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The offset of the last trusted time, carried forward.
    pub fn trusted_offset(&self) -> i64 {
        *self.expected.start()
    }

    /// Whether a wall clock with this offset has jumped since the last sample.
    pub fn is_jump(&self, wall: i64) -> bool {
        !are_within(MAX_DRIFT, wall, self.last_wall)
    }

    /// Takes a sample into account. Returns why the time is not to be trusted, if it is not.
    pub fn observe(&mut self, sample: Sample) -> Option<Doubt> {
        if self.is_jump(sample.wall) {
            self.jumped_at = sample.steady;
        }
        self.last_wall = sample.wall;

        if let Some(database) = sample.disagreeing_database() {
            // If both clocks were wrong alike for a while, and the database's has been put right
            // first, the node goes by the database's.
            if fits(&self.expected, database) && !fits(&self.expected, self.offset) {
                self.offset = database;
            }
            return Some(Doubt::DatabaseDisagrees);
        }

        let time_since_jump = sample.steady.since(self.jumped_at);
        let is_plausible = distance(&self.expected, sample.wall) <= MAX_PLAUSIBLE_JUMP;
        let is_confirmed = sample
            .trusted_mark
            .is_some_and(|trusted_mark| are_within(TOLERANCE, trusted_mark, sample.wall));
        let has_passed_probation = is_plausible && time_since_jump >= PROBATION;
        let is_trusted = fits(&self.expected, sample.wall) || is_confirmed || has_passed_probation;

        let is_drift = are_within(MAX_DRIFT, sample.wall, self.offset);
        let has_settled = time_since_jump >= SETTLING_TIME;
        // A trusted wall clock that is far from the node's time has come back or was confirmed, so
        // there is no need to wait for it to settle.
        let is_correction = is_trusted && !are_within(TOLERANCE, sample.wall, self.offset);
        let is_noise = are_within(MAX_NOISE, sample.wall, self.offset);
        if (is_drift || has_settled || is_correction) && !is_noise {
            self.offset = sample.wall;
        }

        if is_trusted {
            self.expected = self.offset..=self.offset;
            None
        } else if is_plausible {
            Some(Doubt::PlausibleJump)
        } else {
            Some(Doubt::LongJump)
        }
    }
}

/// Chooses the clock that a node goes by at its start.
///
/// If the wall clock and the database's disagree, the database's is chosen, since all nodes share
/// it. Only the last trusted time can rule it out.
fn starting_offset(sample: Sample) -> i64 {
    let Some(database) = sample.disagreeing_database() else {
        return sample.wall;
    };
    let Some(trusted_mark) = sample.trusted_mark else {
        return database;
    };
    let possible = possible_after_downtime(trusted_mark);
    if fits(&possible, database) {
        return database;
    }

    let is_wall_nearer = sample.wall.abs_diff(trusted_mark) < database.abs_diff(trusted_mark);
    if fits(&possible, sample.wall) || is_wall_nearer {
        sample.wall
    } else {
        database
    }
}

/// The offsets that a right clock can have, if the nodes have been off since the last trusted time.
fn possible_after_downtime(trusted_mark: i64) -> RangeInclusive<i64> {
    trusted_mark..=trusted_mark + MAX_PLAUSIBLE_JUMP.as_millis() as i64
}

fn are_within(limit: Duration, offset: i64, other_offset: i64) -> bool {
    Duration::from_millis(offset.abs_diff(other_offset)) <= limit
}

/// Whether an offset is in the range, or within [`TOLERANCE`] of it.
fn fits(range: &RangeInclusive<i64>, offset: i64) -> bool {
    distance(range, offset) <= TOLERANCE
}

/// How far an offset is outside the range.
fn distance(range: &RangeInclusive<i64>, offset: i64) -> Duration {
    let nearest = offset.clamp(*range.start(), *range.end());
    Duration::from_millis(offset.abs_diff(nearest))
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
            trusted_mark: None,
        }
    }

    #[test]
    fn a_small_correction_is_followed_and_never_doubted() {
        let mut judge = Judge::new(sample(0, 0));

        assert_eq!(judge.observe(sample(1, -500)), None);
        assert_eq!(judge.offset(), -500);

        assert_eq!(judge.observe(sample(2, 30 * SECOND)), None);
        assert_eq!(judge.offset(), -500);

        assert_eq!(judge.observe(sample(11 * SECOND, 30 * SECOND)), None);
        assert_eq!(judge.offset(), 30 * SECOND);
    }

    #[test]
    fn a_long_jump_is_followed_when_it_lasts_and_trusted_only_when_it_is_confirmed() {
        for jump in [YEAR, -YEAR] {
            let mut judge = Judge::new(sample(0, 0));

            assert_eq!(judge.observe(sample(0, jump)), Some(Doubt::LongJump));
            assert_eq!(judge.offset(), 0);

            assert_eq!(judge.observe(sample(30 * DAY, jump)), Some(Doubt::LongJump));
            assert_eq!(judge.offset(), jump);

            let confirmed = Sample {
                trusted_mark: Some(jump),
                ..sample(30 * DAY, jump)
            };
            assert_eq!(judge.observe(confirmed), None);
        }
    }

    #[test]
    fn a_start_allows_for_a_week_of_downtime_and_for_no_step_back() {
        for (since_last_trusted, doubt) in [
            (6 * DAY, None),
            (YEAR, Some(Doubt::LongJump)),
            (-HOUR, Some(Doubt::PlausibleJump)),
        ] {
            let start = Sample {
                trusted_mark: Some(-since_last_trusted),
                ..sample(0, 0)
            };
            assert_eq!(Judge::new(start).observe(start), doubt);
        }
    }

    #[test]
    fn a_jump_that_the_database_did_not_make_is_never_followed() {
        let mut judge = Judge::new(sample(0, 0));
        for steady in [0, DAY] {
            let doubt = judge.observe(Sample {
                database: Some(0),
                ..sample(steady, HOUR)
            });
            assert_eq!(doubt, Some(Doubt::DatabaseDisagrees));
            assert_eq!(judge.offset(), 0);
        }
    }

    #[test]
    fn a_jump_that_the_database_makes_too_is_still_doubted() {
        let mut judge = Judge::new(sample(0, 0));
        let both_jumped = Sample {
            database: Some(YEAR),
            ..sample(0, YEAR)
        };
        assert_eq!(judge.observe(both_jumped), Some(Doubt::LongJump));
    }

    #[test]
    fn a_start_goes_by_the_databases_clock_unless_the_stores_past_rules_that_out() {
        for (database, trusted_mark, offset) in [
            (HOUR, None, HOUR),
            (-YEAR, Some(-YEAR - DAY), -YEAR),
            (YEAR, Some(-DAY), 0),
        ] {
            let start = Sample {
                database: Some(database),
                trusted_mark,
                ..sample(0, 0)
            };
            assert_eq!(Judge::new(start).offset(), offset);
        }
    }
}
