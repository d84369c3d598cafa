//! Counts attempts for the charts as they are recorded, and adds the counts to the store a moment
//! later.
//!
//! Writing a count in the attempt's own commit would cost a page each time. The price of writing it
//! later is that a crash or an outage of the store loses the last moment from the charts. Nothing
//! else is affected.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tidings_store::{ActivityBucket, ActivityCounts, BucketWidth, Outcome, Store, Tx};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// How many buckets one transaction writes.
const SLICE_ROWS: usize = 500;
/// The pause between two rounds of writing. It is lengthened by as much again for each slice that
/// the last round wrote, so that many busy endpoints take no more of the store's time than a few.
const PAUSE: Duration = Duration::from_millis(500);

/// The counts of attempts that have yet to be written.
#[derive(Default)]
pub struct Activity {
    /// The counts by endpoint and minute. An endpoint has at most a few entries, because a store
    /// that cannot take the counts records no attempts either.
    unwritten: Mutex<BTreeMap<ActivityBucket, ActivityCounts>>,
}

impl Activity {
    /// Counts the attempts among outcomes that have been committed.
    pub(crate) fn count_outcomes(&self, outcomes: &[Outcome]) {
        let mut unwritten = self.unwritten.lock();
        for outcome in outcomes {
            let Some(attempt) = &outcome.attempt else {
                continue;
            };
            let bucket = ActivityBucket {
                width: BucketWidth::Minute,
                start: BucketWidth::Minute.start_of(attempt.started_at),
                endpoint: outcome.delivery.endpoint,
            };
            *unwritten.entry(bucket).or_default() += ActivityCounts::of(attempt);
        }
    }

    /// Writes the counts at intervals, and once more after `stop`.
    pub async fn run(self: Arc<Self>, store: Store, stop: CancellationToken) {
        let mut slices_written = 0;
        loop {
            let pause = sleep(PAUSE * (1 + slices_written));
            let is_stopping = stop.run_until_cancelled(pause).await.is_none();

            slices_written = self.flush(&store).await;
            if is_stopping {
                return;
            }
        }
    }

    /// Writes the unwritten counts, and returns how many slices were written. If a write fails,
    /// this round's counts are dropped and not tried again, since the write may have committed all
    /// the same.
    async fn flush(&self, store: &Store) -> u32 {
        let rows = self.take_rows();
        let mut slices_written = 0;
        for slice in rows.chunks(SLICE_ROWS) {
            let slice = slice.to_vec();
            let write = async move |tx: Tx| tx.add_activity(&slice).await;
            if let Err(error) = store.write_secondary(write).await {
                tracing::warn!(%error, "some attempts are missing from the charts");
                break;
            }
            slices_written += 1;
        }
        slices_written
    }

    /// Takes the unwritten counts, and returns what they add to the buckets of every width, both
    /// for each endpoint and for the whole installation.
    fn take_rows(&self) -> Vec<(ActivityBucket, ActivityCounts)> {
        let minutes = std::mem::take(&mut *self.unwritten.lock());

        let mut rows = BTreeMap::<ActivityBucket, ActivityCounts>::new();
        for (minute, counts) in minutes {
            for width in BucketWidth::ALL {
                for endpoint in [minute.endpoint, ActivityBucket::ALL_ENDPOINTS] {
                    let bucket = ActivityBucket {
                        width,
                        start: width.start_of(minute.start),
                        endpoint,
                    };
                    *rows.entry(bucket).or_default() += counts;
                }
            }
        }
        rows.into_iter().collect()
    }
}
