//! Counts of attempts over time, so that a chart need not read the delivery history.
//!
//! A *bucket* is one row of `activity`. It counts one endpoint's attempts in one minute or hour.

use std::{ops::AddAssign, time::Duration};

use tidings_engine::{EndpointSerial, Time};

use crate::{
    Attempt, Record, Result, Tx,
    sql::{params, record},
};

/// The length of time that one bucket covers. Each discriminant is that length in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BucketWidth {
    Minute = 60_000,
    Hour = 3_600_000,
}

impl BucketWidth {
    pub const ALL: [Self; 2] = [Self::Minute, Self::Hour];

    pub fn length(self) -> Duration {
        Duration::from_millis(self as u64)
    }

    /// Returns the start of the bucket that contains `time`.
    pub fn start_of(self, time: Time) -> Time {
        Time(time.0 - time.0.rem_euclid(self as i64))
    }
}

/// The key of a bucket. It sorts in the same order as the table's primary key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ActivityBucket {
    pub width: BucketWidth,
    pub start: Time,
    pub endpoint: EndpointSerial,
}

impl ActivityBucket {
    /// The serial under which the whole installation is counted. Real serials begin at 1.
    pub const ALL_ENDPOINTS: EndpointSerial = EndpointSerial(0);
}

record! {
    /// The number and the duration of the attempts in a bucket.
    #[derive(Copy, Default, PartialEq, Eq)]
    pub struct ActivityCounts in "activity" {
        pub successes: i64,
        pub failures: i64,
        pub total_ms: i64,
        pub longest_ms: i64,
    }
}

impl ActivityCounts {
    pub fn of(attempt: &Attempt) -> Self {
        let has_failed = attempt.error.is_some();
        let duration_ms = i64::from(attempt.duration_ms);

        Self {
            successes: i64::from(!has_failed),
            failures: i64::from(has_failed),
            total_ms: duration_ms,
            longest_ms: duration_ms,
        }
    }

    pub fn attempts(&self) -> i64 {
        self.successes + self.failures
    }

    pub fn mean_ms(&self) -> Option<i64> {
        self.total_ms.checked_div(self.attempts())
    }
}

impl AddAssign for ActivityCounts {
    fn add_assign(&mut self, other: Self) {
        self.successes += other.successes;
        self.failures += other.failures;
        self.total_ms += other.total_ms;
        self.longest_ms = self.longest_ms.max(other.longest_ms);
    }
}

impl Tx {
    /// Adds counts to their buckets. Every node writes the rows for the whole installation, so the
    /// buckets must be sorted, which has all nodes lock them in one order. No bucket may appear
    /// twice.
    pub async fn add_activity(&self, counts: &[(ActivityBucket, ActivityCounts)]) -> Result<()> {
        let sql = ActivityCounts::insert_into("activity", &["span", "start", "endpoint"])
            + " ON CONFLICT (span, start, endpoint) DO UPDATE
                SET successes = activity.successes + excluded.successes,
                    failures = activity.failures + excluded.failures,
                    total_ms = activity.total_ms + excluded.total_ms,
                    longest_ms = CASE WHEN activity.longest_ms > excluded.longest_ms
                                 THEN activity.longest_ms ELSE excluded.longest_ms END";
        let widths_ms: Vec<_> = counts
            .iter()
            .map(|(bucket, _)| bucket.width as i64)
            .collect();

        let mut rows = Vec::with_capacity(counts.len());
        for ((bucket, counts), width_ms) in counts.iter().zip(&widths_ms) {
            rows.push(counts.values_and(params![*width_ms, bucket.start, bucket.endpoint]));
        }
        self.execute_each(&sql, rows).await?;
        Ok(())
    }

    /// Returns the counts of the bucket that begins at each of `starts`, or zeros if it has no row.
    pub async fn activity(
        &self,
        endpoint: EndpointSerial,
        width: BucketWidth,
        starts: &[Time],
    ) -> Result<Vec<ActivityCounts>> {
        let columns = ActivityCounts::select_list();
        let sql = format!(
            "SELECT {columns} FROM activity WHERE span = ?1 AND start = ?2 AND endpoint = ?3"
        );
        let width_ms = width as i64;
        let keys = starts
            .iter()
            .map(|start| params![width_ms, *start, endpoint].to_vec())
            .collect();

        let counts = self.query_optional_each(&sql, keys).await?;
        Ok(counts.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// Removes up to `limit` buckets that had ended at `horizon`. Returns whether there were any.
    pub async fn sweep_activity(
        &self,
        width: BucketWidth,
        horizon: Time,
        limit: usize,
    ) -> Result<bool> {
        let last_start = horizon - width.length();
        let width_ms = width as i64;
        let sql = "SELECT start, endpoint FROM activity WHERE span = ?1 AND start <= ?2
                   ORDER BY start, endpoint LIMIT ?3";
        let expired: Vec<(Time, EndpointSerial)> = self
            .query_all(sql, params![width_ms, last_start, limit])
            .await?;

        let sql = "DELETE FROM activity WHERE span = ?1 AND start = ?2 AND endpoint = ?3";
        let keys = expired
            .iter()
            .map(|(start, endpoint)| params![width_ms, *start, *endpoint].to_vec())
            .collect();
        self.execute_each(sql, keys).await?;
        Ok(!expired.is_empty())
    }
}
