//! Counts attempts as they are recorded, and adds the counts to the store a moment later.
//!
//! In the commit itself, each would cost a page. So a crash or an outage of the store loses the
//! last moment from the charts, and from nothing else.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tidings_store::{ActivityBucket, ActivityCounts, BucketWidth, Outcome, Store};
use tokio_util::sync::CancellationToken;

const SLICE_ROWS: usize = 500;
/// Between writes, and as long again for each slice, so that many busy endpoints take no more of
/// the store than few.
const PAUSE: Duration = Duration::from_millis(500);

/// It has at most a few slots for each endpoint: while the store cannot take them, it records no
/// attempt either.
#[derive(Default)]
pub struct Activity(Mutex<BTreeMap<ActivityBucket, ActivityCounts>>);

impl Activity {
    pub fn count(&self, outcomes: &[Outcome]) {
        let mut unwritten = self.0.lock();
        for Outcome {
            delivery, attempt, ..
        } in outcomes
        {
            let Some(attempt) = attempt else { continue };
            let slot = ActivityBucket {
                width: BucketWidth::Minute,
                start: BucketWidth::Minute.start_of(attempt.started_at),
                endpoint: delivery.endpoint,
            };
            *unwritten.entry(slot).or_default() += ActivityCounts::of(attempt);
        }
    }

    /// It writes once more after `stop`. If a write fails, that moment's counts are dropped, since
    /// it
    /// may have been committed all the same.
    pub async fn run(self: Arc<Self>, store: Store, stop: CancellationToken) {
        let mut slices = 0;
        loop {
            let is_last = stop
                .run_until_cancelled(tokio::time::sleep(PAUSE * (1 + slices)))
                .await
                .is_none();
            slices = 0;
            for slice in self.take().chunks(SLICE_ROWS).map(<[_]>::to_vec) {
                if let Err(error) = store
                    .write_secondary(async move |tx| tx.add_activity(&slice).await)
                    .await
                {
                    tracing::warn!(%error, "some attempts are missing from the charts");
                    break;
                }
                slices += 1;
            }
            if is_last {
                return;
            }
        }
    }

    /// Each endpoint's minutes, and what they add to its hours and to the installation's.
    fn take(&self) -> Vec<(ActivityBucket, ActivityCounts)> {
        let (minutes, mut rows) = (
            std::mem::take(&mut *self.0.lock()),
            BTreeMap::<_, ActivityCounts>::new(),
        );
        for (minute, counts) in minutes {
            for span in BucketWidth::ALL {
                for endpoint in [minute.endpoint, ActivityBucket::ALL_ENDPOINTS] {
                    *rows
                        .entry(ActivityBucket {
                            width: span,
                            start: span.start_of(minute.start),
                            endpoint,
                        })
                        .or_default() += counts;
                }
            }
        }
        rows.into_iter().collect()
    }
}
