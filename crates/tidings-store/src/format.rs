//! What the stored format has in common on both databases. They number its versions alike, and the
//! migration of a released version is never edited.

use crate::{Result, StepLog, StoreError};

/// The oldest version that a release has written. Each database's first migration creates this
/// version from nothing.
const OLDEST_VERSION: usize = 3;

/// The name of the row of `installation` whose presence marks the store as [held](crate::hold). The
/// SQLite backend also writes it into every backup.
pub(crate) const HOLD_MARK: &str = "held";

pub(crate) struct Migration<'a> {
    /// The version that the database has once `sql` has run.
    pub version: usize,
    sql: &'a str,
}

impl<'a> Migration<'a> {
    /// Returns the statements one by one, and has the log show which is running for as long as the
    /// iterator lives. A statement is taken to end with the first line that ends in `;`.
    pub fn logged_statements(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let statements: Vec<_> = self.sql.split_inclusive(";\n").collect();
        let work = format!("migrating the database to format version {}", self.version);
        let log = StepLog::start(work, statements.len());

        let numbered = statements.into_iter().enumerate();
        numbered.map(move |(index, statement)| {
            let is_code = |line: &&str| !line.is_empty() && !line.starts_with("--");
            log.begin_step(index, statement.lines().find(is_code).unwrap_or_default());
            statement
        })
    }
}

/// Returns the migrations that a database of version `found` has yet to run, in order. An empty
/// database has version 0.
pub(crate) fn pending_migrations<'a>(
    scripts: &[&'a str],
    found: usize,
) -> Result<Vec<Migration<'a>>> {
    let known = OLDEST_VERSION + scripts.len() - 1;
    if found > known {
        return Err(StoreError::TooNew { found, known });
    }
    if (1..OLDEST_VERSION).contains(&found) {
        return Err(StoreError::Unusable(format!(
            "the database has format version {found}, which no release wrote. Nothing was changed"
        )));
    }

    let pending = (OLDEST_VERSION..)
        .zip(scripts)
        .map(|(version, sql)| Migration { version, sql })
        .filter(|migration| migration.version > found)
        .collect();
    Ok(pending)
}
