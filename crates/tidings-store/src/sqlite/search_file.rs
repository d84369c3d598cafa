//! The search index's file. It can always be made again from the events, and is whenever it does
//! not fit them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, ErrorCode};

use super::connect;
use crate::Result;

/// Of the tables, and of how words become tokens.
const VERSION: u32 = 2;

/// A restored backup gives sequences and serials out again, which the index knows as other events'.
const FITS: &str = "SELECT (SELECT value FROM search_origin) IS (SELECT value FROM installation WHERE name = 'identity')
    AND NOT EXISTS (SELECT 1 FROM search_positions AS p LEFT JOIN streams USING (organization)
        WHERE p.sequence > streams.sequence OR organization > (SELECT seq FROM sqlite_sequence WHERE name = 'organizations'))";

fn path_beside(database: &Path) -> PathBuf {
    database.with_extension("search")
}

pub(super) fn attach(connection: &Connection, database: &Path) -> rusqlite::Result<()> {
    connection.execute(
        "ATTACH ?1 AS search",
        [path_beside(database).to_string_lossy()],
    )?;
    connection.execute_batch("PRAGMA search.cache_size = -256")
}

fn fits(database: &Path) -> Result<bool> {
    if !path_beside(database).exists() {
        return Ok(false);
    }
    let connection = connect(database)?;
    let check = || -> rusqlite::Result<bool> {
        attach(&connection, database)?;
        let version: u32 =
            connection.pragma_query_value(Some("search"), "user_version", |row| row.get(0))?;
        Ok(version == VERSION && connection.query_one(FITS, [], |row| row.get(0))?)
    };
    match check() {
        Err(error)
            if matches!(
                error.sqlite_error_code(),
                Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
            ) =>
        {
            Ok(false)
        }
        other => Ok(other?),
    }
}

/// Returns the connection that writes it.
pub(super) fn open(database: &Path) -> Result<Connection> {
    let (path, is_new) = (path_beside(database), !fits(database)?);
    let files =
        ["search-wal", "search-shm", "search"].map(|extension| database.with_extension(extension));
    files
        .iter()
        .filter(|file| is_new && file.exists())
        .try_for_each(fs::remove_file)?;
    let connection = connect(&path)?;
    // A power cut may take the last commits, and the positions with them, so those events are taken
    // again.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216;
         PRAGMA cache_size = -1024",
    )?;
    if is_new {
        let tables = include_str!("../../migrations/sqlite/search.sql");
        let identity = "SELECT value FROM installation WHERE name = 'identity'";
        let identity: Vec<u8> = connect(database)?.query_one(identity, [], |row| row.get(0))?;
        connection.execute_batch(&format!("BEGIN; {tables} PRAGMA user_version = {VERSION}"))?;
        connection.execute("INSERT INTO search_origin VALUES (?1)", [identity])?;
        connection.execute_batch("COMMIT")?;
    }
    Ok(connection)
}
