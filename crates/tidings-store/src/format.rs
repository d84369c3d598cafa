//! The versions of the stored format. Both databases number them alike, and a released one is never
//! edited.

use crate::{Result, StoreError};

/// The oldest version that a release has written. The first script of each database makes it from
/// nothing.
const OLDEST: usize = 3;

/// The scripts that a database of version `found` has yet to run, each with the version that it
/// leaves. An empty database has version 0.
pub(crate) fn missing<'a>(scripts: &[&'a str], found: usize) -> Result<Vec<(usize, &'a str)>> {
    let known = OLDEST + scripts.len() - 1;
    if found > known {
        return Err(StoreError::TooNew { found, known });
    }
    if (1..OLDEST).contains(&found) {
        let why = format!(
            "the database has format version {found}, which no release wrote. Nothing was changed"
        );
        return Err(StoreError::Unfit(why));
    }
    let numbered = (OLDEST..).zip(scripts.iter().copied());
    Ok(numbered.filter(|(version, _)| *version > found).collect())
}
