//! Events that a wrong clock has stamped.
//!
//! Retention and time filters need times that never decrease along a stream. An event's
//! `accepted_at` cannot be rewritten to keep that true, because callers have seen it and the audit
//! log hashes it. So a *correction* says what time a run of events *counts as*, and it is the
//! counted time that never decreases. There are two kinds:
//!
//! - A *ceiling* is for a clock that was ahead. No event up to its last sequence counts as later
//!   than it. Its first sequence is 0.
//! - A *floor* is for a clock that was behind. Every event from its first sequence to its last
//!   counts as its time.

use std::collections::BTreeSet;

use tidings_engine::{OrganizationSerial, Partitions, Time};

use crate::{
    Result, Tx,
    sql::{Each, IN_PARTITIONS, params},
};

/// SQL for the counted time of a row of `table`, which has an event's `organization`, `sequence`
/// and `accepted_at`.
pub(crate) fn counted_time(table: &str) -> String {
    format!(
        "COALESCE((SELECT MIN(counts_as) FROM time_corrections AS correction
                   WHERE correction.organization = {table}.organization
                   AND last_sequence >= {table}.sequence AND first_sequence <= {table}.sequence
                   AND (first_sequence > 0 OR counts_as < {table}.accepted_at)), {table}.accepted_at)"
    )
}

/// One stream's corrections: each with its first sequence, its last, and its time.
#[derive(Default)]
pub struct TimeCorrections(Vec<(i64, i64, Time)>);

impl TimeCorrections {
    /// The time that an event counts as. It agrees with `counted_time`.
    pub fn apply(&self, sequence: i64, accepted_at: Time) -> Time {
        let applies = |&&(first, last, counts_as): &&(i64, i64, Time)| {
            (first..=last).contains(&sequence) && (first > 0 || counts_as < accepted_at)
        };
        self.0
            .iter()
            .filter(applies)
            .map(|&(_, _, counts_as)| counts_as)
            .min()
            .unwrap_or(accepted_at)
    }
}

const INSERT: &str =
    "INSERT INTO time_corrections (organization, first_sequence, last_sequence, counts_as)
                      VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
const SET_STREAM_TIME: &str = "UPDATE streams SET accepted_at = ?2 WHERE organization = ?1";

/// Just before the clock's new time, so that every event which is stamped after the step comes
/// later.
fn ceiling(set_back_to: Time) -> Time {
    Time(set_back_to.0 - 1)
}

impl Tx {
    pub async fn time_corrections(
        &self,
        organization: OrganizationSerial,
    ) -> Result<TimeCorrections> {
        let sql = "SELECT first_sequence, last_sequence, counts_as FROM time_corrections WHERE organization = ?1";
        Ok(TimeCorrections(self.all(sql, params![organization]).await?))
    }

    /// The latest time that any stream has reached.
    pub async fn latest_stream_time(&self) -> Result<Option<Time>> {
        Ok(self
            .one::<Option<Time>>("SELECT MAX(accepted_at) FROM streams", &[])
            .await?
            .flatten())
    }

    /// The first `limit` organizations, from `first` on, whose streams have reached `time`.
    pub async fn streams_at_or_after(
        &self,
        time: Time,
        first: OrganizationSerial,
        limit: usize,
    ) -> Result<BTreeSet<OrganizationSerial>> {
        let sql = "SELECT organization FROM streams WHERE organization >= ?1 AND accepted_at >= ?2
                   ORDER BY organization LIMIT ?3";
        Ok(self
            .all(sql, params![first, time, limit])
            .await?
            .into_iter()
            .collect())
    }

    /// Gives these streams a ceiling, so that their next events are stamped by the clock, which was
    /// set back `to` a time.
    pub async fn set_streams_back(
        &self,
        organizations: &BTreeSet<OrganizationSerial>,
        to: Time,
    ) -> Result<()> {
        let mut corrections = Each::new();
        let mut times = Each::new();
        let streams = self.lock_streams(organizations).await?;
        let ceiling = ceiling(to);
        for stream in &streams {
            corrections
                .push(params![stream.organization, 0_i64, stream.sequence, ceiling].to_vec());
            times.push(params![stream.organization, to].to_vec());
        }
        self.execute_each(INSERT, corrections).await?;
        self.execute_each(SET_STREAM_TIME, times).await?;
        Ok(())
    }

    /// Takes back each [`Tx::set_streams_back`] to `to` or later, since the clock was wrong to go
    /// back. Events from before the first step count by their own stamps again, and those accepted
    /// since count as accepted `now`.
    pub async fn restore_streams(
        &self,
        organizations: &BTreeSet<OrganizationSerial>,
        to: Time,
        now: Time,
    ) -> Result<()> {
        for stream in self.lock_streams(organizations).await? {
            let organization = stream.organization;
            let sql = "DELETE FROM time_corrections WHERE organization = ?1 AND first_sequence = 0 AND counts_as >= ?2
                       RETURNING last_sequence";
            let under_ceiling: Vec<i64> = self.all(sql, params![organization, ceiling(to)]).await?;
            let first = match under_ceiling.into_iter().min() {
                Some(last) => last + 1,
                None => {
                    let of_events = self.sequence_at(organization, to).await?;
                    let of_audit_log = self.sequence_in("audit_entries", organization, to).await?;
                    of_events.max(of_audit_log).unwrap_or(1)
                }
            };

            let floor = stream.accepted_at.max(now);
            if first <= stream.sequence {
                self.execute(INSERT, params![organization, first, stream.sequence, floor])
                    .await?;
            }
            self.execute(SET_STREAM_TIME, params![organization, floor])
                .await?;
        }
        Ok(())
    }

    /// Removes up to `limit` corrections from `horizon` or before whose events and audit entries
    /// are all gone. Returns whether there were any.
    pub async fn sweep_time_corrections(
        &self,
        partitions: Partitions,
        horizon: Time,
        limit: usize,
    ) -> Result<bool> {
        let has_none = |table| {
            format!(
                "NOT EXISTS (SELECT 1 FROM {table}
                 WHERE organization = time_corrections.organization AND sequence <= last_sequence)"
            )
        };
        let sql = format!(
            "SELECT organization, last_sequence FROM time_corrections
             WHERE {IN_PARTITIONS} AND counts_as <= ?2 AND {} AND {} LIMIT ?3",
            has_none("events"),
            has_none("audit_entries"),
        );
        let spent: Vec<(OrganizationSerial, i64)> =
            self.all(&sql, params![partitions, horizon, limit]).await?;
        let keys = spent
            .iter()
            .map(|key| params![key.0, key.1].to_vec())
            .collect();
        self.execute_each(
            "DELETE FROM time_corrections WHERE organization = ?1 AND last_sequence = ?2",
            keys,
        )
        .await?;
        Ok(!spent.is_empty())
    }
}
