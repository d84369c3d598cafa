//! Showing in the log how far a long piece of work has come, such as an upgrade.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Work that takes less than this logs nothing.
const INTERVAL: Duration = Duration::from_secs(2);

/// Logs the present step every few seconds, until this is dropped. It has a thread of its own,
/// because one step may block its caller for minutes.
pub struct StepLog {
    step_count: usize,
    step: Arc<Mutex<String>>,
    _stop_tx: mpsc::Sender<()>,
}

impl StepLog {
    pub fn start(work: String, step_count: usize) -> Self {
        let step = Arc::<Mutex<String>>::default();
        let (_stop_tx, stop_rx) = mpsc::channel();

        let shown_step = step.clone();
        let began = Instant::now();
        thread::spawn(move || {
            while stop_rx.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let seconds = began.elapsed().as_secs();
                tracing::info!(seconds, "{work}: {}", shown_step.lock());
            }
        });
        Self {
            step_count,
            step,
            _stop_tx,
        }
    }

    /// `index` counts from 0.
    pub fn begin_step(&self, index: usize, description: &str) {
        *self.step.lock() = format!("step {} of {}, {description}", index + 1, self.step_count);
    }
}
