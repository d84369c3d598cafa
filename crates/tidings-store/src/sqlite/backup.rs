//! A copy of the database in one file, without the search index.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::{BUSY_TIME, migrations};
use crate::{Result, StoreError};

/// Writes one snapshot of `source`, which a server may be using, into the empty file `target`, and reads that back.
/// Free pages are left out, and with them whatever was erased. The caller flushes the file.
pub fn back_up(source: &Path, target: &Path) -> Result<()> {
    let open = |path| Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY);
    let connection = open(source)?;
    connection.busy_timeout(BUSY_TIME)?;
    migrations::check_made(&connection)?;
    connection.execute("VACUUM INTO ?1", [target.to_string_lossy()])?;
    match open(target)?.query_one("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
        verdict if verdict == "ok" => Ok(()),
        verdict => Err(StoreError::Unfit(format!("the copy is damaged: {verdict}"))),
    }
}
