//! Bringing a SQLite database to the present [format](crate::format).

use std::path::Path;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::{Result, StoreError, format};

pub(super) const ALL: &[&str] = &[
    include_str!("../../migrations/sqlite/003.sql"),
    include_str!("../../migrations/sqlite/004.sql"),
];

/// "TDNG", in the file's header.
const APPLICATION_ID: i32 = 0x5444_4e47;

fn version(connection: &Connection) -> Result<usize> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize)
}

/// Refuses a file that is not ours to change. It looks read-only, since merely closing a writable
/// connection moves the log into the file.
pub(super) fn check(path: &Path) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    if connection
        .prepare("SELECT 1 FROM sqlite_schema")?
        .exists([])?
    {
        check_made(&connection)
    } else {
        Ok(())
    }
}

/// That Tidings made it, and in a version that this one reads.
pub(super) fn check_made(connection: &Connection) -> Result<()> {
    if connection.pragma_query_value(None, "application_id", |row| row.get::<_, i32>(0))?
        != APPLICATION_ID
    {
        return Err(StoreError::Foreign);
    }
    format::missing(ALL, version(connection)?).map(drop)
}

/// Each migration commits with its version, so an interrupted upgrade goes on from where it
/// stopped.
pub(super) fn apply(connection: &mut Connection, migrations: &[&str]) -> Result<()> {
    for (version, migration) in format::missing(migrations, version(connection)?)? {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(migration)?;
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
        apply(
            &mut connection,
            &[
                first,
                "INSERT INTO a VALUES (2)",
                "INSERT INTO a VALUES (4); nonsense",
            ],
        )
        .unwrap_err();

        assert_eq!(version(&connection).unwrap(), 4);
        assert_eq!(
            connection
                .query_one("SELECT SUM(n) FROM a", [], |row| row.get::<_, i64>(0))
                .unwrap(),
            3
        );
    }
}
