//! Gaps in a stream's sequences.
//!
//! When a restored store is resumed, each stream leaps past any sequence that it can have given out
//! since the backup. The sequences that it skips are a *gap*: no event has one of them, so a reader
//! that passes them misses nothing.

use tidings_engine::OrganizationSerial;

use crate::{Result, Tx, sql::params};

/// In SQL, for a row of `streams`: how many events come after `position`, those that retention has
/// removed included.
pub(super) fn events_after(position: &str) -> String {
    format!(
        "streams.sequence - {position} - COALESCE((SELECT CAST(SUM(through - after) AS BIGINT) FROM sequence_gaps
             WHERE organization = streams.organization AND after >= {position}), 0)"
    )
}

impl Tx {
    /// The sequence of the last event that retention has removed, or 0. `oldest` is from the
    /// stream's extent.
    pub async fn last_removed(&self, organization: OrganizationSerial, oldest: i64) -> Result<i64> {
        let sql =
            "SELECT after, through FROM sequence_gaps WHERE organization = ?1 ORDER BY after DESC";
        let mut last = oldest - 1;
        for (after, through) in self.all::<(i64, i64)>(sql, params![organization]).await? {
            if after < last && last <= through {
                last = after;
            }
        }
        Ok(last)
    }
}
