//! Where time comes from: the machine's two clocks, or a test's.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Instant,
};

use jiff::{SignedDuration, Timestamp};
use tidings_engine::Time;
use tokio::sync::watch;

/// Moves a time by an offset in milliseconds, which may be negative.
pub(crate) fn shifted(time: Time, offset: i64) -> Time {
    Time(time.0.saturating_add(offset))
}

/// Time for tests, which stands still until it is moved.
#[derive(Clone)]
pub struct ManualTime {
    true_time: watch::Sender<Time>,
    /// How far the wall clock is ahead of the true time, in milliseconds.
    wall_error: Arc<AtomicI64>,
}

impl ManualTime {
    pub fn new(now: Time) -> Self {
        Self {
            true_time: watch::Sender::new(now),
            wall_error: Arc::default(),
        }
    }

    pub fn true_time(&self) -> Time {
        *self.true_time.borrow()
    }

    pub fn wall_time(&self) -> Time {
        shifted(self.true_time(), self.wall_error.load(SeqCst))
    }

    /// Lets time truly pass, so that both clocks move.
    pub fn move_to(&self, time: Time) {
        self.true_time.send_replace(time);
    }

    /// Makes the wall clock jump, while no time passes.
    pub fn jump_wall_clock(&self, jump: SignedDuration) {
        self.wall_error.fetch_add(jump.as_millis() as i64, SeqCst);
    }
}

#[derive(Clone)]
pub(crate) enum TimeSource {
    /// The machine's clocks, with what each of them said when this source was made.
    System {
        monotonic_start: Instant,
        wall_start: Timestamp,
    },
    Manual(ManualTime),
}

impl TimeSource {
    pub fn system() -> Self {
        Self::System {
            monotonic_start: Instant::now(),
            wall_start: Timestamp::now(),
        }
    }

    /// What the wall clock would say if nothing had set it since this source was made.
    pub fn steady(&self) -> Time {
        match self {
            Self::System {
                monotonic_start,
                wall_start,
            } => wall_start
                .checked_add(monotonic_start.elapsed())
                .unwrap_or(Timestamp::MAX)
                .into(),
            Self::Manual(time) => time.true_time(),
        }
    }

    pub fn wall(&self) -> Time {
        match self {
            Self::System { .. } => Timestamp::now().into(),
            Self::Manual(time) => time.wall_time(),
        }
    }

    /// How far the wall clock is ahead of the steady time, in milliseconds.
    pub fn wall_offset(&self) -> i64 {
        let measure = || {
            let steady = self.steady();
            self.wall().0 - steady.0
        };
        // A thread that is descheduled between reading the two clocks sees a jump where there is
        // none. The wall clock is read last, so it can only seem too far ahead, and the smaller of
        // two measurements is the better one.
        measure().min(measure())
    }

    /// Whether the steady time is known to be the true one, so that no stored time and no database
    /// can say better.
    pub fn knows_true_time(&self) -> bool {
        matches!(self, Self::Manual(_))
    }

    /// Waits until the steady time reaches `deadline`.
    pub async fn sleep_until(&self, deadline: Time) {
        match self {
            Self::System { .. } => tokio::time::sleep(deadline.since(self.steady())).await,
            Self::Manual(time) => {
                let mut changes = time.true_time.subscribe();
                // The sender lives as long as `self`, so this cannot fail.
                let _ = changes.wait_for(|now| *now >= deadline).await;
            }
        }
    }
}
