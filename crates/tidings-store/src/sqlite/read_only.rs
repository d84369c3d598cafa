//! Reads a database whose directory may be read-only, such as a mounted snapshot.
//!
//! To read a database in WAL mode, SQLite needs its `-wal` and `-shm` files, and creates them if
//! they are missing. Where it cannot, the database is read without locks. No server is using it
//! then, because a server keeps both files. One may start meanwhile, so the read counts only if the
//! files have not changed by its end.

use std::{path::Path, time::SystemTime};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig};

use super::{connection::connect_read_only, flush_failure::companion_file};
use crate::{Result, StoreError};

/// What a write to a file changes.
#[derive(PartialEq)]
struct FileState {
    bytes: u64,
    modified: Option<SystemTime>,
}

/// Runs `work` on a connection that cannot change `database`.
pub(super) fn read<T>(database: &Path, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let connection = connect_read_only(database)?;
    if !lacks_companion_files(&connection, database) {
        return work(&connection);
    }
    drop(connection);

    let log = companion_file(database, "-wal");
    let file_states = || [database, &log].map(file_state);
    let states_before = file_states();

    let connection = if log.try_exists()? {
        connect_with_private_log_index(database)?
    } else {
        connect_by_uri(database, "immutable=1")?
    };
    let result = work(&connection);

    if file_states() != states_before {
        return Err(StoreError::Unavailable(
            "another program began to use it while it was being read; try again".into(),
        ));
    }
    result
}

/// Whether SQLite cannot read the database because it cannot create its `-wal` or `-shm` file.
fn lacks_companion_files(connection: &Connection, database: &Path) -> bool {
    let Err(error) = connection.execute_batch("SELECT 1 FROM sqlite_schema WHERE FALSE") else {
        return false;
    };
    let is_refused = matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly)
    );
    let is_missing = |suffix| !companion_file(database, suffix).exists();
    is_refused && (is_missing("-wal") || is_missing("-shm"))
}

/// Opens a database that has a log and no `-shm` file. Opening it as immutable would ignore the log,
/// and so the latest commits.
///
/// In the exclusive locking mode, SQLite keeps the log's index in memory and needs no such file. A
/// read-only file cannot be locked exclusively, so this uses the VFS that takes no locks.
fn connect_with_private_log_index(database: &Path) -> Result<Connection> {
    let connection = connect_by_uri(database, "vfs=unix-none")?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch("PRAGMA main.locking_mode = EXCLUSIVE")?;
    Ok(connection)
}

fn connect_by_uri(database: &Path, parameter: &str) -> Result<Connection> {
    let path = percent_encode(database.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let uri = format!("file:{path}?{parameter}");
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Ok(Connection::open_with_flags(uri, flags)?)
}

/// Returns `None` if the file does not exist.
fn file_state(path: &Path) -> Option<FileState> {
    let metadata = path.metadata().ok()?;
    Some(FileState {
        bytes: metadata.len(),
        modified: metadata.modified().ok(),
    })
}
