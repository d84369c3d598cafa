//! Ends the process when the disk fails a flush (`fsync`), in a way that lets the next start
//! [recover](super::recovery).
//!
//! After a failed flush the kernel may mark the unwritten pages as clean. Reads then show data that
//! the disk does not have, and a second flush succeeds without writing it. So a flush is never
//! tried again: the process ends, with SQLite's write-ahead log (the *log*) left in place. The log
//! has every acknowledged commit that the database file may lack.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use rusqlite::ffi;

/// Where the `-shm` file counts the log's frames that are already in the database file. SQLite's
/// description of the WAL-index format calls this 32-bit field `nBackfill`.
const MOVED_FRAMES_OFFSET: u64 = 96;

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
        "the disk failed to flush the database, so Tidings ends now. \
         Check the disk, and start it again with all the files of its data directory in place: \
         it then recovers everything that was acknowledged"
    );
    std::process::exit(1)
}

/// Like [`exit`], for a flush that was part of a checkpoint of `database`.
///
/// Another program may have the database open. When it closes, it would skip the frames that count
/// as moved and then delete the log.
pub(super) fn exit_from_checkpoint(database: &Path, cause: impl Display) -> ! {
    // The file stays open until the exit, since closing it would drop this process's locks on it.
    let _log_index = forget_moved_frames(database);
    exit(cause)
}

/// Makes the next checkpoint move the whole log. Returns the `-shm` file, which is SQLite's index
/// of the log.
pub(super) fn forget_moved_frames(database: &Path) -> io::Result<File> {
    let path = companion_file(database, "-shm");
    let mut log_index = File::options().write(true).open(path)?;
    log_index.seek(SeekFrom::Start(MOVED_FRAMES_OFFSET))?;
    log_index.write_all(&0_u32.to_ne_bytes())?;
    Ok(log_index)
}

/// Returns the path of the `-wal` or `-shm` file. If `database` is a symbolic link, SQLite keeps
/// these beside the link's target.
pub(super) fn companion_file(database: &Path, suffix: &str) -> PathBuf {
    let target = database.canonicalize().unwrap_or_else(|_| database.into());
    let mut name = target.into_os_string();
    name.push(suffix);
    name.into()
}
