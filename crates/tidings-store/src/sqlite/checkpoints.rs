//! Moving the log into the database file, beside the commits and not inside one.
//!
//! SQLite starts its log again only when all of it has been moved, which never happens while
//! commits go on. So this thread moves nearly all, and the writer moves the last few commits
//! between two of its own.
//!
//! SQLite ignores the errors of the checkpoints that it makes by itself, after a commit or at a
//! close. So every checkpoint is made here, where a [failed flush](flush_failure) ends the process.

use std::{
    fs::File,
    path::Path,
    sync::{
        Arc,
        mpsc::{self, SyncSender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rusqlite::Connection;

use super::{BUSY_TIME, flush_failure, workers::Errands};
use crate::Result;

/// A longer log moves a busy page less often, but its flush holds up the commits' own.
const LOG_PAGES: i64 = 4000;
/// Reads that always overlap keep the log from starting again. At this length, commits wait for
/// them to end.
const LONG_LOG_PAGES: i64 = 16_000;
/// The search index's log is moved at this length, which is SQLite's own default.
const INDEX_LOG_PAGES: i64 = 1000;
/// No read is waited for longer than this, since it may be a backup.
const READERS_TIME: Duration = Duration::from_millis(250);
const LOOK_AGAIN: Duration = Duration::from_millis(5);
/// What the writer can move without its callers noticing.
const LAST_PAGES: i64 = 200;
/// If commits outrun this many passes, they wait.
const PASSES: usize = 4;
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Checkpoints {
    /// `false` stops the thread.
    wake: SyncSender<bool>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// Closing any handle on the file would drop SQLite's locks, so this one outlives the
    /// connections.
    _file: Arc<File>,
}

struct Mover {
    connection: Connection,
    file: Arc<File>,
    writer: Errands,
    /// Doubles each time that waiting did not help, since another program may read for hours.
    too_long: i64,
}

impl Checkpoints {
    pub fn start(connection: Connection, path: &Path, writer: Errands) -> Result<Self> {
        let ((wake, woken), file) = (
            mpsc::sync_channel(1),
            Arc::new(File::options().write(true).open(path)?),
        );
        let mut mover = Mover {
            connection,
            file: file.clone(),
            writer,
            too_long: LONG_LOG_PAGES,
        };
        let work = move || {
            while woken.recv() == Ok(true) {
                log_failure(mover.checkpoint_if_due());
                thread::sleep(PAUSE);
            }
        };
        let thread = thread::Builder::new()
            .name("store-checkpoints".into())
            .spawn(work)?;
        Ok(Self {
            wake,
            thread: Some(thread).into(),
            _file: file,
        })
    }

    pub fn committed(&self) {
        let _ = self.wake.try_send(true);
    }

    pub async fn close(&self) {
        let (wake, thread) = (self.wake.clone(), self.thread.lock().take());
        let _ =
            tokio::task::spawn_blocking(move || (wake.send(false), thread.map(JoinHandle::join)))
                .await;
    }
}

impl Mover {
    fn checkpoint_if_due(&mut self) -> Result<()> {
        let (pages, _) = checkpoint(&self.connection, "NOOP")?;
        if pages < LOG_PAGES {
            return Ok(());
        }
        for _ in 0..PASSES {
            checkpoint(&self.connection, "PASSIVE")?;
            // SQLite flushes the file only when it reaches the log's end, which would leave all of
            // that to the writer.
            if let Err(error) = self.file.sync_data() {
                flush_failure::exit_from_checkpoint(path_of(&self.connection), error);
            }
            if checkpoint(&self.connection, "NOOP")?.1 <= LAST_PAGES {
                break;
            }
        }
        let is_too_long = pages >= self.too_long;
        // Even with nothing left: a transaction that is under way will add to the log, and not
        // start it again.
        let finish = move |connection: &Connection| {
            if is_too_long {
                outwait_readers(connection)
            } else {
                checkpoint(connection, "PASSIVE")
            }
        };
        let Some(moved) = self.writer.run(finish) else {
            return Ok(());
        };
        self.too_long = if moved?.1 == 0 {
            LONG_LOG_PAGES
        } else if is_too_long {
            2 * pages
        } else {
            self.too_long
        };
        Ok(())
    }
}

/// Moves as much of the log as readers allow. If that is all of it, closing the connection has
/// nothing left to flush.
pub(super) fn move_all(connection: &Connection) {
    log_failure(checkpoint(connection, "PASSIVE").map_err(Into::into));
}

/// For the search index, whose writer has no caller that would notice the pause.
pub(super) fn move_if_long(connection: &Connection) {
    if checkpoint(connection, "NOOP").is_ok_and(|(pages, _)| pages >= INDEX_LOG_PAGES) {
        move_all(connection);
    }
}

/// A checkpoint that fails for lack of room, say, has lost nothing, and a later one moves the same
/// pages.
fn log_failure<T>(result: Result<T>) {
    if let Err(error) = result {
        tracing::error!(%error, "the log could not be moved into the database");
    }
}

fn path_of(connection: &Connection) -> &Path {
    Path::new(connection.path().unwrap_or_default())
}

/// A [`checkpoint`] that waits twice: for the reads that keep pages from being moved, then for
/// those begun meanwhile.
fn outwait_readers(connection: &Connection) -> rusqlite::Result<(i64, i64)> {
    // The first wait is not left to SQLite, which waits for a reader's slot even after a newer read
    // has taken it.
    let deadline = Instant::now() + READERS_TIME;
    loop {
        let is_last_look = Instant::now() >= deadline;
        match checkpoint(connection, "PASSIVE")? {
            (_, 0) => break,
            moved if is_last_look => return Ok(moved),
            _ => thread::sleep(LOOK_AGAIN),
        }
    }
    connection.busy_timeout(READERS_TIME)?;
    let moved = checkpoint(connection, "RESTART");
    connection.busy_timeout(BUSY_TIME).and(moved)
}

/// Returns the pages in the log, and how many of them are left to move.
fn checkpoint(connection: &Connection, mode: &str) -> rusqlite::Result<(i64, i64)> {
    let mut statement = connection.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
    match statement.query_one([], |row| {
        Ok((row.get(1)?, row.get::<_, i64>(1)? - row.get::<_, i64>(2)?))
    }) {
        Err(error) if flush_failure::is_flush_failure(&error) => {
            flush_failure::exit_from_checkpoint(path_of(connection), error)
        }
        result => result,
    }
}
