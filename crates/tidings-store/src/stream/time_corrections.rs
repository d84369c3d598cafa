//! Correcting the times of events that a wrong clock has stamped.
//!
//! Retention and time filters need times that never decrease along a stream. An event's
//! `accepted_at` cannot be rewritten to keep that true, because callers have seen it and the audit
//! log hashes it. So a *correction* says what time a range of events counts as, and it is this
//! *corrected time* that never decreases. There are two kinds:
//!
//! - A *ceiling* is for a clock that was ahead. No event up to its last sequence counts as later
//!   than the ceiling's time. Its first sequence is 0.
//! - A *floor* is for a clock that was behind. Every event from its first sequence to its last
//!   counts as accepted at the floor's time.

use std::collections::BTreeSet;

use tidings_engine::{OrganizationSerial, Partitions, Time};

use crate::{
    Result, Tx,
    sql::{FromRow, IN_PARTITIONS, Row, params},
};

/// The first sequence that marks a correction as a ceiling.
const CEILING_FIRST_SEQUENCE: i64 = 0;

const INSERT_CORRECTION: &str =
    "INSERT INTO time_corrections (organization, first_sequence, last_sequence, counts_as)
     VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
const SET_STREAM_TIME: &str = "UPDATE streams SET accepted_at = ?2 WHERE organization = ?1";

/// Returns SQL for the corrected time of a row of `table`, which must have an event's
/// `organization`, `sequence` and `accepted_at`.
pub(super) fn corrected_time_sql(table: &str) -> String {
    format!(
        "COALESCE((SELECT MIN(counts_as) FROM time_corrections AS correction
                   WHERE correction.organization = {table}.organization
                   AND last_sequence >= {table}.sequence AND first_sequence <= {table}.sequence
                   AND (first_sequence > 0 OR counts_as < {table}.accepted_at)),
                  {table}.accepted_at)"
    )
}

struct Correction {
    first_sequence: i64,
    last_sequence: i64,
    counts_as: Time,
}

impl Correction {
    fn applies_to(&self, sequence: i64, accepted_at: Time) -> bool {
        let is_in_range = (self.first_sequence..=self.last_sequence).contains(&sequence);
        let is_floor = self.first_sequence > CEILING_FIRST_SEQUENCE;
        is_in_range && (is_floor || self.counts_as < accepted_at)
    }
}

impl FromRow for Correction {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            first_sequence: row.take()?,
            last_sequence: row.take()?,
            counts_as: row.take()?,
        })
    }
}

/// One stream's corrections.
#[derive(Default)]
pub struct TimeCorrections(Vec<Correction>);

impl TimeCorrections {
    /// Returns an event's corrected time. This must agree with `corrected_time_sql`.
    pub fn apply(&self, sequence: i64, accepted_at: Time) -> Time {
        self.0
            .iter()
            .filter(|correction| correction.applies_to(sequence, accepted_at))
            .map(|correction| correction.counts_as)
            .min()
            .unwrap_or(accepted_at)
    }
}

/// Returns the time of the ceiling for a clock that was set back. It is just before the clock's new
/// time, so that every event which is stamped after the jump comes later.
fn ceiling_time(set_back_to: Time) -> Time {
    Time(set_back_to.0 - 1)
}

impl Tx {
    pub async fn time_corrections(
        &self,
        organization: OrganizationSerial,
    ) -> Result<TimeCorrections> {
        let sql = "SELECT first_sequence, last_sequence, counts_as FROM time_corrections
                   WHERE organization = ?1";
        let corrections = self.query_all(sql, params![organization]).await?;
        Ok(TimeCorrections(corrections))
    }

    /// Returns the latest time that any stream has reached.
    pub async fn latest_stream_time(&self) -> Result<Option<Time>> {
        let sql = "SELECT MAX(accepted_at) FROM streams";
        let latest: Option<Option<Time>> = self.query_optional(sql, &[]).await?;
        Ok(latest.flatten())
    }

    /// Returns the first `limit` organizations, from `first` on, whose streams have reached `time`.
    pub async fn streams_at_or_after(
        &self,
        time: Time,
        first: OrganizationSerial,
        limit: usize,
    ) -> Result<BTreeSet<OrganizationSerial>> {
        let sql = "SELECT organization FROM streams WHERE organization >= ?1 AND accepted_at >= ?2
                   ORDER BY organization LIMIT ?3";
        let organizations = self.query_all(sql, params![first, time, limit]).await?;
        Ok(organizations.into_iter().collect())
    }

    /// Gives each stream a ceiling after the clock was set back, so that its next events are
    /// stamped with the clock's new time.
    pub async fn set_streams_back(
        &self,
        organizations: &BTreeSet<OrganizationSerial>,
        set_back_to: Time,
    ) -> Result<()> {
        let streams = self.lock_streams(organizations).await?;
        let ceiling = ceiling_time(set_back_to);

        let mut corrections = Vec::new();
        let mut stream_times = Vec::new();
        for stream in &streams {
            let correction = params![
                stream.organization,
                CEILING_FIRST_SEQUENCE,
                stream.sequence,
                ceiling
            ];
            corrections.push(correction.to_vec());
            stream_times.push(params![stream.organization, set_back_to].to_vec());
        }

        self.execute_each(INSERT_CORRECTION, corrections).await?;
        self.execute_each(SET_STREAM_TIME, stream_times).await?;
        Ok(())
    }

    /// Undoes each [`Tx::set_streams_back`] to `set_back_to` or later, when the clock turns out to
    /// have been wrong to go back. Events from before the first jump count by their own stamps
    /// again, and events accepted since count as accepted `now`.
    pub async fn undo_set_streams_back(
        &self,
        organizations: &BTreeSet<OrganizationSerial>,
        set_back_to: Time,
        now: Time,
    ) -> Result<()> {
        for stream in self.lock_streams(organizations).await? {
            let organization = stream.organization;
            let first_after_jump = self.remove_ceilings(organization, set_back_to).await?;

            let floor = stream.accepted_at.max(now);
            if first_after_jump <= stream.sequence {
                let correction = params![organization, first_after_jump, stream.sequence, floor];
                self.execute(INSERT_CORRECTION, correction).await?;
            }
            self.execute(SET_STREAM_TIME, params![organization, floor])
                .await?;
        }
        Ok(())
    }

    /// Removes a stream's ceilings for jumps to `set_back_to` or later. Returns the first sequence
    /// that was stamped after the clock went back.
    async fn remove_ceilings(
        &self,
        organization: OrganizationSerial,
        set_back_to: Time,
    ) -> Result<i64> {
        let sql = "DELETE FROM time_corrections
                   WHERE organization = ?1 AND first_sequence = 0 AND counts_as >= ?2
                   RETURNING last_sequence";
        let ceiling = ceiling_time(set_back_to);
        let last_sequences: Vec<i64> = self.query_all(sql, params![organization, ceiling]).await?;
        if let Some(last_before_jump) = last_sequences.into_iter().min() {
            return Ok(last_before_jump + 1);
        }

        // A stream that had not reached the clock's new time got no ceiling, so its own stamps show
        // where the jump was.
        let in_events = self.sequence_at(organization, set_back_to).await?;
        let in_audit_log = self
            .sequence_at_in_table("audit_entries", organization, set_back_to)
            .await?;
        Ok(in_events.max(in_audit_log).unwrap_or(1))
    }

    /// Removes up to `limit` corrections from `horizon` or before whose events and audit entries
    /// are all gone. Returns whether there were any.
    pub async fn sweep_time_corrections(
        &self,
        partitions: Partitions,
        horizon: Time,
        limit: usize,
    ) -> Result<bool> {
        let covers_no_row_of = |table| {
            format!(
                "NOT EXISTS (SELECT 1 FROM {table}
                 WHERE organization = time_corrections.organization AND sequence <= last_sequence)"
            )
        };
        let sql = format!(
            "SELECT organization, last_sequence FROM time_corrections
             WHERE {IN_PARTITIONS} AND counts_as <= ?2 AND {} AND {} LIMIT ?3",
            covers_no_row_of("events"),
            covers_no_row_of("audit_entries"),
        );
        let unused: Vec<(OrganizationSerial, i64)> = self
            .query_all(&sql, params![partitions, horizon, limit])
            .await?;

        let sql = "DELETE FROM time_corrections WHERE organization = ?1 AND last_sequence = ?2";
        let keys = unused
            .iter()
            .map(|(organization, last_sequence)| params![*organization, *last_sequence].to_vec())
            .collect();
        self.execute_each(sql, keys).await?;
        Ok(!unused.is_empty())
    }
}
