//! Writes and restores backups. A backup is a copy of the database in one file, without the search
//! index.
//!
//! A backup is an ordinary SQLite database, which is marked as held so that no server sends from
//! it, however it was put in place. After its last page comes a trailer that SQLite ignores:
//! `TRAILER_MAGIC`, and the SHA-256 of all the pages. A backup of format version 3 has neither
//! the mark nor the trailer.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::Path,
};

use rusqlite::Connection;
use sha2::{Digest, Sha256};

use super::{connection::connect_read_only, migrations, read_only};
use crate::{Result, StoreError, format::HOLD_MARK};

const TRAILER_MAGIC: &[u8; 16] = b"tidings-sha256-1";
const CHECKSUM_BYTES: usize = 32;
const TRAILER_BYTES: usize = TRAILER_MAGIC.len() + CHECKSUM_BYTES;
const HASH_BUFFER_BYTES: usize = 1 << 20;

/// The value of the hold mark in a backup. A file that has this value and no trailer has lost its
/// end.
const MARK_IN_BACKUP: &[u8] = b"backup";
/// The value of the hold mark in a database that [`restore`] has written.
const MARK_AFTER_RESTORE: &[u8] = b"restored";

/// Writes a backup of `database`, which a server may be using, into the empty file `backup`. The
/// caller flushes it.
pub fn write(database: &Path, backup: &Path) -> Result<()> {
    snapshot(database, backup)?;
    mark_held(backup, MARK_IN_BACKUP)?;

    let mut file = File::options().read(true).append(true).open(backup)?;
    let checksum = sha256(&mut file)?;
    let trailer = [&TRAILER_MAGIC[..], &checksum].concat();
    file.write_all(&trailer)?;
    Ok(())
}

/// Checks `backup` and restores it into the empty file `database`, which is then held. The caller
/// flushes the file.
pub fn restore(backup: &Path, database: &Path) -> Result<()> {
    if !has_valid_trailer(backup)? {
        let check = |connection: &Connection| check_without_trailer(connection, backup);
        read_only::read(backup, check).map_err(|error| match error {
            StoreError::Statement(reason) => damaged(&reason),
            other => other,
        })?;
    }

    snapshot(backup, database)?;
    mark_held(database, MARK_AFTER_RESTORE)
}

/// Copies a consistent snapshot of `source` into the empty file `target`, and checks the copy. Free
/// pages are left out, and with them whatever was erased.
pub fn snapshot(source: &Path, target: &Path) -> Result<()> {
    read_only::read(source, |connection| {
        migrations::check_format(connection)?;
        connection.execute("VACUUM INTO ?1", [target.to_string_lossy()])?;
        Ok(())
    })?;

    let copy = connect_read_only(target)?;
    check_integrity(&copy, "quick_check")
}

fn mark_held(path: &Path, value: &[u8]) -> Result<()> {
    let connection = Connection::open(path)?;
    // The file is a draft until its caller has flushed and renamed it, so it needs no journal.
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    connection.execute(
        "INSERT OR REPLACE INTO installation (name, value) VALUES (?1, ?2)",
        (HOLD_MARK, value),
    )?;
    connection.close().map_err(|(_, error)| error.into())
}

/// Returns false if the backup has no trailer. A trailer whose checksum does not match the pages is
/// an error.
fn has_valid_trailer(backup: &Path) -> Result<bool> {
    let mut file = File::open(backup)?;
    let file_bytes = file.metadata()?.len();
    let Some(trailer_start) = file_bytes.checked_sub(TRAILER_BYTES as u64) else {
        return Ok(false);
    };

    let mut trailer = [0; TRAILER_BYTES];
    file.seek(SeekFrom::Start(trailer_start))?;
    file.read_exact(&mut trailer)?;
    let Some(checksum) = trailer.strip_prefix(TRAILER_MAGIC) else {
        return Ok(false);
    };

    file.rewind()?;
    let pages = file.take(trailer_start);
    if sha256(pages)? != checksum {
        return Err(damaged("its checksum does not match"));
    }
    Ok(true)
}

/// Checks a backup that has no checksum as far as that is possible, and rejects one that should
/// have had a checksum.
fn check_without_trailer(connection: &Connection, backup: &Path) -> Result<()> {
    migrations::check_format(connection)?;

    let mut find_mark =
        connection.prepare("SELECT 1 FROM installation WHERE name = ?1 AND value = ?2")?;
    if find_mark.exists((HOLD_MARK, MARK_IN_BACKUP))? {
        return Err(damaged(
            "its end, which has its checksum, is cut off or changed",
        ));
    }

    let page_size: u32 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
    if !backup.metadata()?.len().is_multiple_of(page_size.into()) {
        return Err(damaged("it ends in the middle of a page"));
    }

    // Unlike the quick check, this compares each index with its table.
    check_integrity(connection, "integrity_check")
}

/// Runs one of SQLite's integrity checks, and reports the first problem that it finds.
fn check_integrity(connection: &Connection, pragma: &str) -> Result<()> {
    let verdict: String =
        connection.query_one(&format!("PRAGMA {pragma}(1)"), [], |row| row.get(0))?;
    if verdict == "ok" {
        Ok(())
    } else {
        Err(damaged(&verdict))
    }
}

fn damaged(reason: &str) -> StoreError {
    StoreError::Unusable(format!("the backup is damaged: {reason}"))
}

fn sha256(source: impl Read) -> Result<[u8; CHECKSUM_BYTES]> {
    let mut source = BufReader::with_capacity(HASH_BUFFER_BYTES, source);
    let mut hasher = Sha256::new();
    loop {
        let bytes = source.fill_buf()?;
        if bytes.is_empty() {
            return Ok(hasher.finalize().into());
        }
        hasher.update(bytes);
        let count = bytes.len();
        source.consume(count);
    }
}
