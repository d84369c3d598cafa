//! Migrates a SQLite database to the current [format version](crate::format).

use std::path::Path;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::{Result, StoreError, format};

pub(super) const SCRIPTS: &[&str] = &[
    include_str!("../../migrations/sqlite/003.sql"),
    include_str!("../../migrations/sqlite/004.sql"),
];

/// Identifies a Tidings database in the file's header. It is "TDNG" in ASCII.
const APPLICATION_ID: i32 = 0x5444_4e47;

fn format_version(connection: &Connection) -> Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(version as usize)
}

/// Rejects a file that this release must not change. A missing or empty database passes.
pub(super) fn check_file(path: &Path) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }

    // The connection is read-only, because merely closing a writable one moves the log into the
    // file.
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let has_schema = connection
        .prepare("SELECT 1 FROM sqlite_schema")?
        .exists([])?;
    if has_schema {
        check_format(&connection)?;
    }
    Ok(())
}

/// Checks that Tidings made the database, and in a format version that this release reads.
pub(super) fn check_format(connection: &Connection) -> Result<()> {
    let application_id: i32 =
        connection.pragma_query_value(None, "application_id", |row| row.get(0))?;
    if application_id != APPLICATION_ID {
        return Err(StoreError::ForeignDatabase);
    }

    // Listing the migrations fails for a version that this release cannot read.
    format::pending_migrations(SCRIPTS, format_version(connection)?)?;
    Ok(())
}

/// Runs the pending migrations. Each commits together with its version, so an interrupted upgrade
/// continues from where it stopped.
pub(super) fn apply(connection: &mut Connection, scripts: &[&str]) -> Result<()> {
    let found_version = format_version(connection)?;
    for migration in format::pending_migrations(scripts, found_version)? {
        let version = migration.version;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for statement in migration.logged_statements() {
            transaction.execute_batch(statement)?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", version as u32)?;
        transaction.commit()?;
        tracing::debug!(version, "migrated the database");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_missing_migrations_run_and_a_failed_one_leaves_no_trace() {
        let mut connection = Connection::open_in_memory().unwrap();
        let first = "CREATE TABLE a (n); INSERT INTO a VALUES (1)";
        apply(&mut connection, &[first]).unwrap();

        let second = "INSERT INTO a VALUES (2)";
        let failing = "INSERT INTO a VALUES (4); nonsense";
        apply(&mut connection, &[first, second, failing]).unwrap_err();

        assert_eq!(format_version(&connection).unwrap(), 4);
        let sum: i64 = connection
            .query_one("SELECT SUM(n) FROM a", [], |row| row.get(0))
            .unwrap();
        assert_eq!(sum, 3);
    }
}
