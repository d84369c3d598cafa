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
use tidings_store::{Result, Store, StoreError, Tx};
use tokio::time::timeout;

use crate::metrics::Metrics;

/// How long a probe's result stands if it succeeded and no commit has failed since.
const SUCCESS_LIFETIME: Duration = Duration::from_secs(5);
/// The least time from the end of one probe to the next, however many commits fail.
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// A probe that has run for longer than this counts as failed until it ends.
const MAX_DURATION: Duration = Duration::from_secs(10);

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
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When the running probe began. Only one runs at a time.
    running_since: Option<Instant>,
    last: Option<Finding>,
}

/// What a probe has found.
struct Finding {
    result: Result<()>,
    ended_at: Instant,
    /// How many commits had failed when the probe began.
    failed_commits: u64,
}

impl WriteProbe {
    pub fn new(store: Store, metrics: Arc<Metrics>) -> Self {
        Self {
            store,
            metrics,
            state: Mutex::default(),
        }
    }

    /// Returns the result of the last probe, after making one if it is due.
    pub async fn check(self: &Arc<Self>) -> Result<()> {
        if let Some(bytes) = self.begin_if_due() {
            // The probe has a task of its own, so that its result is kept even if it comes late.
            let this = self.clone();
            let task = tokio::spawn(async move { this.probe(bytes).await });
            let max_wait = match bytes {
                LARGE_PROBE_BYTES => MAX_WAIT_IN_DOUBT,
                _ => MAX_WAIT,
            };
            let _ = timeout(max_wait, task).await;
        }

        let state = self.state.lock();
        let running_for = state.running_since.map(|since| since.elapsed());
        if running_for.is_some_and(|duration| duration > MAX_DURATION) {
            let reason = format!("a write has not ended within {MAX_DURATION:?}");
            return Err(StoreError::Unavailable(reason));
        }
        state
            .last
            .as_ref()
            .map_or(Ok(()), |last| last.result.clone())
    }

    /// If a probe is due and none is running, notes that one begins, and returns its size.
    fn begin_if_due(&self) -> Option<usize> {
        let mut state = self.state.lock();
        if state.running_since.is_some() {
            return None;
        }
        let bytes = self.due_probe_bytes(state.last.as_ref())?;
        state.running_since = Some(Instant::now());
        Some(bytes)
    }

    /// Returns how much the next probe is to write, or `None` if the last one's result stands.
    fn due_probe_bytes(&self, last: Option<&Finding>) -> Option<usize> {
        let age = last.map_or(Duration::MAX, |last| last.ended_at.elapsed());
        let known_failures = last.map_or(0, |last| last.failed_commits);
        let has_commit_failed = self.metrics.commit_failures.get() > known_failures;
        let has_probe_failed = last.is_some_and(|last| last.result.is_err());

        if has_commit_failed || has_probe_failed {
            (age >= MIN_PAUSE).then_some(LARGE_PROBE_BYTES)
        } else {
            (age >= SUCCESS_LIFETIME).then_some(0)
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

        let mut state = self.state.lock();
        state.running_since = None;
        state.last = Some(Finding {
            result,
            ended_at: Instant::now(),
            failed_commits,
        });
    }
}
