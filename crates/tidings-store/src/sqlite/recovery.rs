//! Makes a leftover log safe when Tidings starts. The previous process may have ended on a
//! [failed flush](super::flush_failure), after which the kernel's cache can show data that the disk
//! does not have.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use rusqlite::config::DbConfig;

use super::{
    connection::connect,
    flush_failure::{self, companion_file, forget_moved_frames},
    wal,
};
use crate::Result;

const REWRITE_CHUNK_BYTES: usize = 1 << 20;

/// Writes everything in a leftover log to the disk, whatever an earlier process wrote or believed
/// that it had written.
///
/// This process must not have `database` open yet. After a clean stop there is no log, and nothing
/// to do.
pub(super) fn recover(database: &Path) -> Result<()> {
    let log = companion_file(database, "-wal");
    // SQLite discards a log whose database is empty.
    if !has_content(&log) || !has_content(database) {
        return Ok(());
    }

    // The write lock keeps other programs from changing the log while it is rewritten.
    let lock_holder = connect(database)?;
    lock_holder.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    lock_holder.execute_batch("BEGIN IMMEDIATE")?;
    rewrite(&log)?;
    drop(lock_holder);

    // SQLite resets its count of moved frames by itself, but only if no other program has kept the
    // database open.
    forget_moved_frames(database)?;
    let connection = connect(database)?;
    wal::try_checkpoint(&connection);
    Ok(())
}

fn has_content(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.len() > 0)
}

/// Writes the log over itself and flushes it.
///
/// Its last commit may be only in the kernel's cache. A power cut would then leave a hole there,
/// and SQLite drops every commit that follows a hole.
fn rewrite(log: &Path) -> io::Result<()> {
    let mut reader = File::open(log)?;
    let mut writer = File::options().write(true).open(log)?;
    let mut chunk = vec![0; REWRITE_CHUNK_BYTES];
    loop {
        let length = reader.read(&mut chunk)?;
        if length == 0 {
            break;
        }
        writer.write_all(&chunk[..length])?;
    }

    if let Err(error) = writer.sync_data() {
        flush_failure::exit(error);
    }
    Ok(())
}
