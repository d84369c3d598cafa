//! Finds out whether the store takes writes, which it does not when its disk is full.
//!
//! Publishers' commits cannot answer that alone: a load balancer sends a node that is not ready no
//! more requests, so it would never learn that there is room again. So the node makes a *probe*,
//! which is a write that changes nothing. It does so only when it is asked.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tidings_store::{Result, Store, Tx};
use tokio::{sync::Semaphore, time::timeout};

use crate::metrics::Metrics;

/// How long a probe's result stands if it succeeded and no commit has failed since.
const SUCCESS_LIFETIME: Duration = Duration::from_secs(5);
const FAILURE_LIFETIME: Duration = Duration::from_secs(1);

/// How long a caller waits for a probe before it gets the previous result. A busy node's probe
/// waits behind other writes, which must not make a health check time out.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// A caller waits longer for a large probe, because the previous result is then in doubt.
const MAX_WAIT_IN_DOUBT: Duration = Duration::from_secs(3);

/// After a failure, a probe writes as much as the largest event. A small write often fits in what
/// is left of a page or of the write-ahead log, even on a full disk.
const LARGE_PROBE_BYTES: usize = 1 << 20;

pub struct WriteProbe {
    store: Store,
    metrics: Arc<Metrics>,
    /// Lets one probe run at a time.
    turn: Arc<Semaphore>,
    last: Mutex<Finding>,
}

/// What a probe has found.
struct Finding {
    result: Result<()>,
    expires_at: Instant,
    /// How many commits had failed when the probe began.
    failed_commits: u64,
}

impl WriteProbe {
    pub fn new(store: Store, metrics: Arc<Metrics>) -> Self {
        let none_yet = Finding {
            result: Ok(()),
            expires_at: Instant::now(),
            failed_commits: 0,
        };
        Self {
            store,
            metrics,
            turn: Arc::new(Semaphore::new(1)),
            last: Mutex::new(none_yet),
        }
    }

    /// Returns the result of the last probe, after making one if it is due.
    pub async fn check(self: &Arc<Self>) -> Result<()> {
        if let Ok(turn) = self.turn.clone().try_acquire_owned()
            && let Some(bytes) = self.due_probe_bytes()
        {
            // The probe has a task of its own, so that its result is kept even if it comes late.
            let this = self.clone();
            let task = tokio::spawn(async move {
                this.probe(bytes).await;
                drop(turn);
            });
            let max_wait = match bytes {
                LARGE_PROBE_BYTES => MAX_WAIT_IN_DOUBT,
                _ => MAX_WAIT,
            };
            let _ = timeout(max_wait, task).await;
        }
        self.last.lock().result.clone()
    }

    /// Returns how much the next probe is to write, or `None` if the last one's result stands.
    fn due_probe_bytes(&self) -> Option<usize> {
        let last = self.last.lock();
        let has_expired = Instant::now() >= last.expires_at;
        let has_commit_failed = self.metrics.commit_failures.get() > last.failed_commits;

        match last.result {
            Ok(()) if has_commit_failed => Some(LARGE_PROBE_BYTES),
            Ok(()) => has_expired.then_some(0),
            Err(_) => has_expired.then_some(LARGE_PROBE_BYTES),
        }
    }

    async fn probe(&self, bytes: usize) {
        let failed_commits = self.metrics.commit_failures.get();
        // The data is random, because PostgreSQL and some file systems compress what they store.
        let mut data = vec![0_u8; bytes];
        rand::fill(&mut data[..]);
        let key = rand::random();

        let write = async move |tx: Tx| tx.write_trial_event(key, &data).await;
        let result = self.store.append(write).await;

        let lifetime = match result {
            Ok(()) => SUCCESS_LIFETIME,
            Err(_) => FAILURE_LIFETIME,
        };
        *self.last.lock() = Finding {
            result,
            expires_at: Instant::now() + lifetime,
            failed_commits,
        };
    }
}
