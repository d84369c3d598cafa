//! Times the disk's own flushes beside a case. No event is accepted sooner than a flush takes, so
//! this shows when a long wait was the disk's.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;

const INTERVAL: Duration = Duration::from_millis(50);

pub struct DiskWatch {
    stop_tx: mpsc::Sender<()>,
    thread: JoinHandle<Result<Duration>>,
}

impl DiskWatch {
    pub fn start(directory: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(directory)?;
        // The first flush also allocates the block.
        time_flush(&file)?;

        let (stop_tx, stop_rx) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut longest = Duration::ZERO;
            while stop_rx.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                longest = longest.max(time_flush(&file)?);
            }
            Ok(longest)
        });
        Ok(Self { stop_tx, thread })
    }

    /// Stops watching, and returns the longest flush.
    pub fn finish(self) -> Result<Duration> {
        drop(self.stop_tx);
        self.thread.join().expect("it does not panic")
    }
}

fn time_flush(file: &File) -> Result<Duration> {
    let start = Instant::now();
    file.write_all_at(&[1; 4096], 0)?;
    file.sync_data()?;
    Ok(start.elapsed())
}
