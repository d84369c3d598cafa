//! Making a reader rest while the node is busy with events and attempts.
//!
//! The rest shrinks as the reader falls behind. So a burst of webhooks goes first, and a lasting
//! load is still read. A reader that keeps up also makes fewer passes on a busy node.

use std::time::{Duration, Instant};

use tidings_engine::Time;
use tidings_store::Reader;
use tokio::time::sleep;

use crate::{clock::Clock, unread::UnreadStreams};

/// The time from one pass to the next while a reader keeps up. The next batches gather meanwhile.
const PASS_INTERVAL: Duration = Duration::from_millis(200);
/// That time on a busy node. Each stream in a pass has a cost of its own, which larger batches
/// spread over more events.
const BUSY_PASS_INTERVAL: Duration = Duration::from_secs(1);
/// On a busy node, the search index takes at most one stream in this time, on average. Each gets a
/// new segment, which costs far more than an event does. A search meanwhile reads the few events that
/// the index lacks.
const BUSY_TIME_PER_INDEXED_STREAM: Duration = Duration::from_millis(4);
/// This is below [`MAX_LAG`], so that waiting for a pass does not do away with the rests.
const MAX_PASS_INTERVAL: Duration = Duration::from_secs(3);
/// The shortest time over which the node's work is measured.
const MEASURING_TIME: Duration = Duration::from_millis(200);
/// A node is busy while it does more work than this in a second. Work is counted in attempts, by
/// [`UnreadStreams`].
const BUSY_WORK_PER_SECOND: f64 = 22_000.0;
/// On a busy node, a reader with no lag rests this many times as long as it has worked.
const REST_FACTOR: f64 = 8.0;
const MAX_REST: Duration = Duration::from_secs(1);
/// The lag at which the rest has shrunk to nothing.
const MAX_LAG: Duration = Duration::from_secs(5);

/// One reader's measurement of whether the node is busy.
pub(super) struct Pace {
    reader: Reader,
    measured_at: Instant,
    /// The node's total work at `measured_at`.
    total_work: usize,
    is_busy: bool,
}

impl Pace {
    pub fn new(reader: Reader) -> Self {
        Self {
            reader,
            measured_at: Instant::now(),
            total_work: 0,
            is_busy: false,
        }
    }

    /// Rests after batches that took the reader `time_worked`. `oldest_event` is when the oldest of
    /// their events was accepted.
    pub async fn rest_if_busy(
        &mut self,
        unread: &UnreadStreams,
        clock: &Clock,
        time_worked: Duration,
        oldest_event: Option<Time>,
    ) {
        self.measure_if_due(unread);

        let lag = oldest_event.map_or(Duration::ZERO, |accepted_at| clock.now().since(accepted_at));
        let lag_to_spare = MAX_LAG.saturating_sub(lag);
        if self.is_busy && !lag_to_spare.is_zero() {
            let factor = REST_FACTOR * lag_to_spare.div_duration_f64(MAX_LAG);
            sleep(time_worked.mul_f64(factor).min(MAX_REST)).await;
        }
    }

    /// Waits after a pass that has caught up. A wait on a busy node ends early once the node is not
    /// busy any more.
    pub async fn wait_for_next_pass(&mut self, unread: &UnreadStreams, pass_began: Instant) {
        sleep(PASS_INTERVAL.saturating_sub(pass_began.elapsed())).await;
        self.measure_if_due(unread);

        while self.is_busy && pass_began.elapsed() < self.busy_pass_interval(unread) {
            sleep(MEASURING_TIME).await;
            self.measure_if_due(unread);
        }
    }

    fn busy_pass_interval(&self, unread: &UnreadStreams) -> Duration {
        if self.reader != Reader::Search {
            return BUSY_PASS_INTERVAL;
        }
        let interval = BUSY_TIME_PER_INDEXED_STREAM * unread.count(self.reader) as u32;
        interval.clamp(BUSY_PASS_INTERVAL, MAX_PASS_INTERVAL)
    }

    fn measure_if_due(&mut self, unread: &UnreadStreams) {
        if self.measured_at.elapsed() < MEASURING_TIME {
            return;
        }

        let now = Instant::now();
        let total_work = unread.total_work();
        let work_done = (total_work - self.total_work) as f64;
        let seconds = self.measured_at.elapsed().as_secs_f64();

        self.is_busy = work_done > BUSY_WORK_PER_SECOND * seconds;
        self.measured_at = now;
        self.total_work = total_work;
    }
}
