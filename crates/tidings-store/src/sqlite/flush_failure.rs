//! What happens when the disk fails a flush (`fsync`), and how the next start makes up for it.
//!
//! After a failed flush the kernel may mark the unwritten pages as clean. Reads then show data that
//! the disk does not have, and a second flush succeeds without writing it. So a flush is never
//! tried again: the process ends, with SQLite's write-ahead log (the *log*) left in place. The log
//! has every acknowledged commit that the database file may lack.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use rusqlite::{config::DbConfig, ffi};

use super::{checkpoints, connect};
use crate::Result;

/// Where the `-shm` file counts the log's frames that are already in the database file. SQLite's
/// description of the WAL-index format calls this 32-bit field `nBackfill`.
const MOVED_FRAMES_OFFSET: u64 = 96;
const REWRITE_CHUNK_BYTES: usize = 1 << 20;

pub(super) fn is_flush_failure(error: &rusqlite::Error) -> bool {
    let code = error.sqlite_error().map(|error| error.extended_code.get());
    matches!(
        code,
        Some(ffi::SQLITE_IOERR_FSYNC | ffi::SQLITE_IOERR_DIR_FSYNC)
    )
}

/// Ends the process without closing any connection, because closing the last one deletes the log.
pub(super) fn exit(cause: impl Display) -> ! {
    tracing::error!(
        %cause,
        "the disk failed to flush the database, so Tidings ends now. Check the disk, and start it again with all the \
         files of its data directory in place: it then recovers everything that was acknowledged"
    );
    std::process::exit(1)
}

/// As [`exit`], for a flush that was part of a checkpoint of `database`.
///
/// Another program may have the database open. When it closes, it would skip the frames that count
/// as moved and then delete the log.
pub(super) fn exit_from_checkpoint(database: &Path, cause: impl Display) -> ! {
    // The file stays open until the exit, since closing it would drop this process's locks on it.
    let _log_index = forget_moved_frames(database);
    exit(cause)
}

/// Puts all that a leftover log holds on the disk, whatever an earlier process wrote or believed to
/// have written.
///
/// This process must not have `database` open yet. After a clean stop there is no log, and nothing
/// to do.
pub(super) fn recover(database: &Path) -> Result<()> {
    let log = with_suffix(database, "-wal");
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

    // SQLite resets this count by itself, but only if no other program has kept the database open.
    forget_moved_frames(database)?;
    checkpoints::move_all(&connect(database)?);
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
        exit(error);
    }
    Ok(())
}

/// Makes the next checkpoint move the whole log. Returns the `-shm` file.
fn forget_moved_frames(database: &Path) -> io::Result<File> {
    let mut log_index = File::options()
        .write(true)
        .open(with_suffix(database, "-shm"))?;
    log_index.seek(SeekFrom::Start(MOVED_FRAMES_OFFSET))?;
    log_index.write_all(&0_u32.to_ne_bytes())?;
    Ok(log_index)
}

/// SQLite keeps these files beside the real database file, if `database` is a symbolic link.
fn with_suffix(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database
        .canonicalize()
        .unwrap_or_else(|_| database.into())
        .into_os_string();
    name.push(suffix);
    name.into()
}
