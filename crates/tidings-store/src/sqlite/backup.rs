//! A copy of the database in one file, without the search index.
//!
//! A backup is an ordinary SQLite database, which is marked as held so that no server sends from
//! it, however it was put in place. After its last page comes a trailer that SQLite ignores:
//! [`TRAILER_MAGIC`], and the SHA-256 of all the pages. A backup of format version 3 has neither
//! the mark nor the trailer.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::Path,
};

use rusqlite::Connection;
use sha2::{Digest, Sha256};

use super::{migrations, visit::open_read_only};
use crate::{Result, StoreError, hold::HELD};

const TRAILER_MAGIC: &[u8; 16] = b"tidings-sha256-1";
const TRAILER_BYTES: usize = TRAILER_MAGIC.len() + 32;

/// The value of the mark in a backup, by which one that has lost its trailer shows.
const IN_BACKUP: &[u8] = b"backup";

/// Writes a backup of `database`, which a server may be using, into the empty file `backup`. The
/// caller flushes it.
pub fn write(database: &Path, backup: &Path) -> Result<()> {
    snapshot(database, backup)?;
    mark_held(backup, IN_BACKUP)?;
    let mut file = File::options().read(true).append(true).open(backup)?;
    let checksum = sha256(&mut file)?;
    file.write_all(&[&TRAILER_MAGIC[..], &checksum].concat())?;
    Ok(())
}

/// Makes a held database of `backup` in the empty file `database`. The caller flushes it.
pub fn restore(backup: &Path, database: &Path) -> Result<()> {
    if !has_valid_trailer(backup)? {
        check_without_trailer(backup).map_err(|error| match error {
            StoreError::Statement(why) => damaged(&why),
            other => other,
        })?;
    }
    snapshot(backup, database)?;
    mark_held(database, b"restored")
}

/// Copies one moment of `source` into the empty file `target`, and reads that back. Free pages are
/// left out, and with them whatever was erased.
pub fn snapshot(source: &Path, target: &Path) -> Result<()> {
    let connection = open_read_only(source)?;
    migrations::check_made(&connection)?;
    connection.execute("VACUUM INTO ?1", [target.to_string_lossy()])?;
    require_sound(&open_read_only(target)?, "quick_check")
}

fn mark_held(path: &Path, value: &[u8]) -> Result<()> {
    let connection = Connection::open(path)?;
    // The file is a draft until its caller has flushed and renamed it, so it needs no journal.
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    connection.execute(
        "INSERT OR REPLACE INTO installation (name, value) VALUES (?1, ?2)",
        (HELD, value),
    )?;
    connection.close().map_err(|(_, error)| error.into())
}

/// False if it has none. One that does not fit the pages is an error.
fn has_valid_trailer(backup: &Path) -> Result<bool> {
    let mut file = File::open(backup)?;
    let Some(page_bytes) = file.metadata()?.len().checked_sub(TRAILER_BYTES as u64) else {
        return Ok(false);
    };
    let mut trailer = [0; TRAILER_BYTES];
    file.seek(SeekFrom::Start(page_bytes))?;
    file.read_exact(&mut trailer)?;
    let Some(checksum) = trailer.strip_prefix(TRAILER_MAGIC) else {
        return Ok(false);
    };
    file.rewind()?;
    if sha256(file.take(page_bytes))? != checksum {
        return Err(damaged("its checksum does not match"));
    }
    Ok(true)
}

/// All that can be checked of a file that never had a checksum.
fn check_without_trailer(backup: &Path) -> Result<()> {
    let connection = open_read_only(backup)?;
    migrations::check_made(&connection)?;
    let mut mark =
        connection.prepare("SELECT 1 FROM installation WHERE name = ?1 AND value = ?2")?;
    if mark.exists((HELD, IN_BACKUP))? {
        return Err(damaged(
            "its end, which has its checksum, is cut off or changed",
        ));
    }
    let page_size: u32 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
    if !backup.metadata()?.len().is_multiple_of(page_size.into()) {
        return Err(damaged("it ends in the middle of a page"));
    }
    // Unlike the quick check, this compares each index with its table.
    require_sound(&connection, "integrity_check")
}

fn require_sound(connection: &Connection, check: &str) -> Result<()> {
    let verdict: String =
        connection.query_one(&format!("PRAGMA {check}(1)"), [], |row| row.get(0))?;
    if verdict == "ok" {
        Ok(())
    } else {
        Err(damaged(&verdict))
    }
}

fn damaged(why: &str) -> StoreError {
    StoreError::Unfit(format!("the backup is damaged: {why}"))
}

fn sha256(source: impl Read) -> Result<[u8; 32]> {
    let mut source = BufReader::with_capacity(1 << 20, source);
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
