//! Attempts, counted over time, so that a chart need not read the history.

use std::{ops::AddAssign, time::Duration};

use tidings_engine::{EndpointSerial, Time};

use crate::{
    Attempt, Record, Result, Tx,
    sql::{params, record},
};

/// The time that one row counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Span {
    Minute = 60_000,
    Hour = 3_600_000,
}

impl Span {
    pub const BOTH: [Self; 2] = [Self::Minute, Self::Hour];

    pub fn length(self) -> Duration {
        Duration::from_millis(self as u64)
    }

    pub fn start_of(self, time: Time) -> Time {
        Time(time.0 - time.0.rem_euclid(self as i64))
    }
}

/// Ordered as the table's key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub span: Span,
    pub start: Time,
    pub endpoint: EndpointSerial,
}

impl Slot {
    /// Stands for the whole installation. Endpoints begin at 1.
    pub const ALL_ENDPOINTS: EndpointSerial = EndpointSerial(0);
}

record! {
    #[derive(Copy, Default, PartialEq, Eq)]
    pub struct Counts in "activity" {
        pub successes: i64,
        pub failures: i64,
        pub total_ms: i64,
        pub longest_ms: i64,
    }
}

impl Counts {
    pub fn of(attempt: &Attempt) -> Self {
        let (failures, duration) = (
            i64::from(attempt.error.is_some()),
            attempt.duration_ms.into(),
        );
        Self {
            successes: 1 - failures,
            failures,
            total_ms: duration,
            longest_ms: duration,
        }
    }

    pub fn attempts(&self) -> i64 {
        self.successes + self.failures
    }

    pub fn mean_ms(&self) -> Option<i64> {
        self.total_ms.checked_div(self.attempts())
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.successes += more.successes;
        self.failures += more.failures;
        self.total_ms += more.total_ms;
        self.longest_ms = self.longest_ms.max(more.longest_ms);
    }
}

impl Tx {
    /// Nodes share the installation's rows, so the slots must be in order, and none twice.
    pub async fn add_activity(&self, counts: &[(Slot, Counts)]) -> Result<()> {
        let sql = Counts::insert_into("activity", &["span", "start", "endpoint"])
            + " ON CONFLICT (span, start, endpoint) DO UPDATE SET successes = activity.successes + excluded.successes,
                failures = activity.failures + excluded.failures, total_ms = activity.total_ms + excluded.total_ms,
                longest_ms = CASE WHEN activity.longest_ms > excluded.longest_ms
                             THEN activity.longest_ms ELSE excluded.longest_ms END";
        let spans: Vec<_> = counts.iter().map(|(slot, _)| slot.span as i64).collect();
        let rows = counts.iter().zip(&spans);
        let rows = rows.map(|((slot, counts), span)| {
            counts.values_and(params![*span, slot.start, slot.endpoint])
        });
        self.execute_each(&sql, rows.collect()).await.map(drop)
    }

    /// One for each of `starts`.
    pub async fn activity(
        &self,
        endpoint: EndpointSerial,
        span: Span,
        starts: &[Time],
    ) -> Result<Vec<Counts>> {
        let (columns, span) = (Counts::select_list(), span as i64);
        let sql = format!(
            "SELECT {columns} FROM activity WHERE span = ?1 AND start = ?2 AND endpoint = ?3"
        );
        let sets = starts
            .iter()
            .map(|start| params![span, *start, endpoint].to_vec())
            .collect();
        Ok(self
            .one_each(&sql, sets)
            .await?
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect())
    }

    /// Removes up to `limit` that had ended at `horizon`. Returns whether there were any.
    pub async fn sweep_activity(&self, span: Span, horizon: Time, limit: usize) -> Result<bool> {
        let (last, span) = (horizon - span.length(), span as i64);
        let sql = "SELECT start, endpoint FROM activity WHERE span = ?1 AND start <= ?2 ORDER BY start, endpoint LIMIT ?3";
        let old: Vec<(Time, EndpointSerial)> = self.all(sql, params![span, last, limit]).await?;
        let keys = old
            .iter()
            .map(|key| params![span, key.0, key.1].to_vec())
            .collect();
        self.execute_each(
            "DELETE FROM activity WHERE span = ?1 AND start = ?2 AND endpoint = ?3",
            keys,
        )
        .await?;
        Ok(!old.is_empty())
    }
}
