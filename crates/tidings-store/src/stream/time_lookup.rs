//! Finding where a time falls in a stream.
//!
//! No index has the events' times. But their corrected times never decrease along a stream, so a
//! binary search over the sequences finds the place.

use std::ops::RangeInclusive;

use tidings_engine::{OrganizationSerial, Time};

use super::time_corrections::corrected_time_sql;
use crate::{Result, Tx, sql::params};

impl Tx {
    /// Returns the sequences of the stored events that were accepted at or after `since`, and
    /// before `until`.
    pub async fn sequences_between(
        &self,
        organization: OrganizationSerial,
        since: Time,
        until: Option<Time>,
    ) -> Result<RangeInclusive<i64>> {
        let until = until.unwrap_or(Time(i64::MAX));
        let first = self.sequence_at(organization, since).await?.unwrap_or(1);
        let end = self.sequence_at(organization, until).await?.unwrap_or(1);
        Ok(first..=end - 1)
    }

    /// Returns a sequence that divides the stream at `time`: the stored events before that sequence
    /// were accepted before `time`, and the others were not.
    ///
    /// Returns `None` if no stored event was accepted before `time`. The dividing point may then be
    /// anywhere among the events that retention has removed.
    pub(super) async fn sequence_at(
        &self,
        organization: OrganizationSerial,
        time: Time,
    ) -> Result<Option<i64>> {
        self.sequence_at_in_table("events", organization, time)
            .await
    }

    /// Does the work of [`Tx::sequence_at`] in any table that has rows for some of the stream's
    /// events.
    pub(crate) async fn sequence_at_in_table(
        &self,
        table: &str,
        organization: OrganizationSerial,
        time: Time,
    ) -> Result<Option<i64>> {
        let sql = format!(
            "SELECT sequence, {} FROM {table} WHERE organization = ?1 AND sequence >= ?2
             ORDER BY sequence LIMIT 1",
            corrected_time_sql(table)
        );
        let stream = self.stream(organization).await?;
        let head = stream.map_or(0, |stream| stream.sequence);

        let mut boundary = None;
        let mut low = 1;
        let mut high = head + 1;
        while low < high {
            let middle = low + (high - low) / 2;
            let next_row: Option<(i64, Time)> = self
                .query_optional(&sql, params![organization, middle])
                .await?;
            match next_row {
                Some((sequence, accepted_at)) if accepted_at < time => {
                    low = sequence + 1;
                    boundary = Some(low);
                }
                _ => high = middle,
            }
        }
        Ok(boundary)
    }
}
