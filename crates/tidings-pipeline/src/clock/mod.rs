//! The one source of time for the rules.
//!
//! A machine's wall clock can be wrong, and can *leap* at any moment. So [`Clock::now`] does not
//! read it: the node's time runs on the monotonic clock, plus an offset. The
//! [`Watcher`](crate::clock_watch::Watcher) compares the two several times a second. It changes the
//! offset once a leap has lasted, which is called a *step*, and it says whether the time is
//! *trusted*.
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
pub use source::ManualTime;
use source::Source;
use tidings_engine::Time;

#[derive(Clone)]
pub struct Clock {
    pub(crate) source: Source,
    setting: Arc<Mutex<Setting>>,
}

/// What the watcher has decided. Offsets are in milliseconds from the steady time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setting {
    pub offset: i64,
    /// While the time is not trusted: the offset that last was.
    pub doubted: Option<i64>,
    pub total_set_back: Duration,
}

/// The node's time at one moment, for a part that keeps times in memory.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub now: Time,
    pub steady: Time,
    pub is_trusted: bool,
    /// The sum of all steps back. When it grows, times that are kept in memory must move back as
    /// much.
    pub total_set_back: Duration,
}

pub(crate) fn shifted(time: Time, offset: i64) -> Time {
    Time(time.0.saturating_add(offset))
}

impl Clock {
    pub fn system() -> Self {
        Self {
            source: Source::system(),
            setting: Arc::default(),
        }
    }

    pub fn manual(time: ManualTime) -> Self {
        Self {
            source: Source::Manual(time),
            setting: Arc::default(),
        }
    }

    /// The node's time. It is the wall clock's, except for the first seconds after a leap, and on a
    /// node whose wall clock the database's contradicts.
    pub fn now(&self) -> Time {
        self.read().now
    }

    /// `None` after a leap that nothing has confirmed. Nothing may be deleted or given up for its
    /// age meanwhile.
    pub fn trusted_now(&self) -> Option<Time> {
        let reading = self.read();
        reading.is_trusted.then_some(reading.now)
    }

    /// The last trusted time, carried forward by the monotonic clock. Retention has gone by no
    /// later time than this.
    pub fn last_trusted(&self) -> Time {
        let setting = *self.setting();
        shifted(self.steady(), setting.doubted.unwrap_or(setting.offset))
    }

    /// What the machine's wall clock says at this moment.
    pub fn wall(&self) -> Time {
        self.source.wall()
    }

    /// The monotonic clock. Only the difference between two readings has a meaning.
    pub fn steady(&self) -> Time {
        self.source.steady()
    }

    /// The wait begins with this call, and not when the future is first polled.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + '_ {
        self.source.sleep_until(self.steady() + duration)
    }

    /// Waits as long as `deadline` is away at this call, whatever steps the node's time takes
    /// meanwhile.
    pub fn sleep_until(&self, deadline: Time) -> impl Future<Output = ()> + '_ {
        let offset = self.setting().offset;
        self.source.sleep_until(shifted(deadline, -offset))
    }

    pub(crate) fn read(&self) -> Reading {
        let Setting {
            offset,
            doubted,
            total_set_back,
        } = *self.setting();
        let steady = self.steady();
        Reading {
            now: shifted(steady, offset),
            steady,
            is_trusted: doubted.is_none(),
            total_set_back,
        }
    }

    pub(crate) fn setting(&self) -> MutexGuard<'_, Setting> {
        self.setting.lock()
    }
}
