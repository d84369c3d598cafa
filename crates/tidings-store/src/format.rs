//! What the stored format has in common on both databases. They number its versions alike, and the
//! migration of a released version is never edited.

use crate::{Result, StoreError};

/// The oldest version that a release has written. Each database's first migration creates this
/// version from nothing.
const OLDEST_VERSION: usize = 3;

/// The name of the row of `installation` whose presence marks the store as [held](crate::hold). The
/// SQLite backend also writes it into every backup.
pub(crate) const HOLD_MARK: &str = "held";

pub(crate) struct Migration<'a> {
    /// The version that the database has once `sql` has run.
    pub version: usize,
    pub sql: &'a str,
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
