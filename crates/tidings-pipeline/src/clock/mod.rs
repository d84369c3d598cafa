//! The one source of time for the rules.
//!
//! A machine's wall clock can be wrong, and can *jump* at any moment. So [`Clock::now`] does not
//! read it. Instead, the *node's time* is the *steady time*, which runs on the monotonic clock,
//! plus an offset.
//!
//! The [`Watcher`](crate::clock_watch::Watcher) compares the node's time with the wall clock
//! several times a second. Once a jump has lasted, it changes the offset to match, which is called
//! a *step*. It also decides whether the node's time is *trusted*, that is, sure enough to delete
//! things by.
//!
//! | To | Use |
//! | --- | --- |
//! | Stamp something, or store when it is due | [`Clock::now`] |
//! | Delete something or give it up because of its age | [`Clock::trusted_now`] |
//! | Wait, or measure how long something took | [`Clock::sleep`], [`Clock::steady`] |
//! | Sign or check a timestamp that another machine compares with its own clock | [`Clock::wall`] |

mod source;

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tidings_engine::Time;

pub use source::ManualTime;
use source::TimeSource;
pub(crate) use source::shifted;

/// A handle on the node's time. All its clones keep the same time.
#[derive(Clone)]
pub struct Clock {
    pub(crate) source: TimeSource,
    adjustment: Arc<Mutex<Adjustment>>,
}

/// What the watcher has decided about the node's time. Offsets are in milliseconds ahead of the
/// steady time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Adjustment {
    /// The offset of the node's time.
    pub offset: i64,
    /// While the time is not trusted, this is the offset that last was. It is `None` while the time
    /// is trusted.
    pub offset_before_doubt: Option<i64>,
    /// The sum of all steps back.
    pub total_set_back: Duration,
}

impl Adjustment {
    pub fn last_trusted_offset(&self) -> i64 {
        self.offset_before_doubt.unwrap_or(self.offset)
    }
}

/// The node's time at one moment, for a task that keeps times in memory.
#[derive(Clone, Copy)]
pub(crate) struct ClockReading {
    pub now: Time,
    pub steady: Time,
    pub is_trusted: bool,
    /// The sum of all steps back. When it grows, times that are kept in memory must move back as
    /// much.
    pub total_set_back: Duration,
}

impl Clock {
    /// A clock that runs on this machine's clocks.
    pub fn system() -> Self {
        Self {
            source: TimeSource::system(),
            adjustment: Arc::default(),
        }
    }

    /// A clock for tests, which moves only when `time` is moved.
    pub fn manual(time: ManualTime) -> Self {
        Self {
            source: TimeSource::Manual(time),
            adjustment: Arc::default(),
        }
    }

    /// The node's time. It is the wall clock's time, except for the first seconds after a jump, and
    /// on a node whose wall clock disagrees with the database's.
    pub fn now(&self) -> Time {
        self.read().now
    }

    /// The node's time, or `None` after a jump that nothing has confirmed. While it is `None`,
    /// nothing may be deleted or given up for its age.
    pub fn trusted_now(&self) -> Option<Time> {
        let reading = self.read();
        reading.is_trusted.then_some(reading.now)
    }

    /// The last trusted time, carried forward by the monotonic clock. Retention has never gone by a
    /// later time than this.
    pub fn last_trusted(&self) -> Time {
        let adjustment = *self.adjustment();
        shifted(self.steady(), adjustment.last_trusted_offset())
    }

    /// What the machine's wall clock says at this moment.
    pub fn wall(&self) -> Time {
        self.source.wall()
    }

    /// The steady time, which never jumps. Only the difference between two readings has a meaning.
    pub fn steady(&self) -> Time {
        self.source.steady()
    }

    /// Waits for `duration`. The wait begins with this call, and not when the future is first
    /// polled.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + '_ {
        self.source.sleep_until(self.steady() + duration)
    }

    /// Waits as long as `deadline` is away at this call, whatever steps the node's time takes
    /// meanwhile.
    pub fn sleep_until(&self, deadline: Time) -> impl Future<Output = ()> + '_ {
        let offset = self.adjustment().offset;
        let steady_deadline = shifted(deadline, -offset);
        self.source.sleep_until(steady_deadline)
    }

    pub(crate) fn read(&self) -> ClockReading {
        let adjustment = *self.adjustment();
        let steady = self.steady();
        ClockReading {
            now: shifted(steady, adjustment.offset),
            steady,
            is_trusted: adjustment.offset_before_doubt.is_none(),
            total_set_back: adjustment.total_set_back,
        }
    }

    /// Locks the adjustment. Only the watcher may change it.
    pub(crate) fn adjustment(&self) -> MutexGuard<'_, Adjustment> {
        self.adjustment.lock()
    }
}
