//! Moving the log into the database file, beside the commits and not inside one.
//!
//! SQLite starts its log again only when all of it has been moved, which never happens while commits go on. So this
//! thread moves nearly all, and the writer moves the last few commits between two of its own.

use std::{
    sync::{
        Mutex, PoisonError,
        mpsc::{self, SyncSender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use rusqlite::Connection;

use super::workers::Errands;
use crate::{Result, StoreError};

/// A longer log moves a busy page less often, but its flush holds up the commits' own.
const LOG_PAGES: i64 = 2000;
/// What the writer can move without its callers noticing.
const LAST_PAGES: i64 = 200;
/// If commits outrun this many passes, they wait.
const PASSES: usize = 4;
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Checkpoints {
    /// `false` stops the thread.
    wake: SyncSender<bool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Checkpoints {
    pub fn start(connection: Connection, writer: Errands) -> Result<Self> {
        let (wake, woken) = mpsc::sync_channel(1);
        let work = move || {
            while woken.recv() == Ok(true) {
                if let Err(error) = checkpoint_if_due(&connection, &writer) {
                    tracing::error!(%error, "the log could not be moved into the database");
                }
                thread::sleep(PAUSE);
            }
        };
        let thread = thread::Builder::new().name("store-checkpoints".into()).spawn(work);
        Ok(Self { wake, thread: Some(thread.map_err(|error| StoreError::Unavailable(error.to_string()))?).into() })
    }

    pub fn committed(&self) {
        let _ = self.wake.try_send(true);
    }

    pub async fn close(&self) {
        let (wake, thread) = (self.wake.clone(), self.thread.lock().unwrap_or_else(PoisonError::into_inner).take());
        let _ = tokio::task::spawn_blocking(move || (wake.send(false), thread.map(JoinHandle::join))).await;
    }
}

fn checkpoint_if_due(connection: &Connection, writer: &Errands) -> rusqlite::Result<()> {
    let (pages, _) = checkpoint(connection, "NOOP")?;
    if pages < LOG_PAGES {
        return Ok(());
    }
    for _ in 0..PASSES {
        checkpoint(connection, "PASSIVE")?;
        if checkpoint(connection, "NOOP")?.1 <= LAST_PAGES {
            break;
        }
    }
    // Even with nothing left: a transaction that is under way will add to the log, and not start it again.
    writer.run(|connection| checkpoint(connection, "PASSIVE").map(drop)).unwrap_or(Ok(()))
}

/// Returns the pages in the log, and how many of them are left to move.
fn checkpoint(connection: &Connection, mode: &str) -> rusqlite::Result<(i64, i64)> {
    let mut statement = connection.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
    statement.query_one([], |row| Ok((row.get(1)?, row.get::<_, i64>(1)? - row.get::<_, i64>(2)?)))
}
