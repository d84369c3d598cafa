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

use super::shifted;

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

    /// Moves the wall clock alone.
    pub fn step_wall_clock(&self, step: SignedDuration) {
        self.wall_error.fetch_add(step.as_millis() as i64, SeqCst);
    }
}

#[derive(Clone)]
pub(crate) enum Source {
    /// With a reading of both clocks from one moment.
    System {
        monotonic: Instant,
        wall: Timestamp,
    },
    Manual(ManualTime),
}

impl Source {
    pub fn system() -> Self {
        Self::System {
            monotonic: Instant::now(),
            wall: Timestamp::now(),
        }
    }

    /// What the wall clock would say if nothing had set it since this source was made.
    pub fn steady(&self) -> Time {
        match self {
            Self::System { monotonic, wall } => wall
                .checked_add(monotonic.elapsed())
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
        // A thread that is descheduled between two readings sees a leap where there is none. It can
        // only see the wall clock too far ahead, since that is read last.
        let read = || {
            let steady = self.steady();
            self.wall().0 - steady.0
        };
        read().min(read())
    }

    /// Whether the steady time is known to be the true one, so that no stored time and no database
    /// can say better.
    pub fn knows_true_time(&self) -> bool {
        matches!(self, Self::Manual(_))
    }

    /// `deadline` is a steady time.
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
