//! Counting the outbox's rows for the metrics.
//!
//! A row in the table is *pending* if it has no `error`, *waiting* if its error says that it came
//! before its organization or its resource, and *refused* if it has any other error.

use tidings_events::error::Result;
use tidings_store::Outbox;

use super::waiting::{WAIT_SUFFIX, is_wait};

/// Limits the rows that a scrape reads, since the table is in the application's database.
const MAX_COUNTED_ROWS: usize = 100_000;

/// The number of rows in each state.
#[derive(Default)]
pub struct RowCounts {
    pub pending: usize,
    pub waiting: usize,
    pub refused: usize,
}

impl RowCounts {
    pub async fn read(outbox: &Outbox) -> Result<Self> {
        let [pending, with_error, waiting] =
            outbox.count_rows(WAIT_SUFFIX, MAX_COUNTED_ROWS).await?;
        Ok(Self {
            pending,
            waiting,
            refused: with_error - waiting,
        })
    }
}

/// Returns the label under which the result of trying a row is counted.
pub(super) fn result_label(result: &Result<(), String>) -> &'static str {
    match result {
        Ok(()) => "published",
        Err(_) if is_wait(result) => "waiting",
        Err(_) => "refused",
    }
}
