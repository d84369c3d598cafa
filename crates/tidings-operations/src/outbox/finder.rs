//! Finding the pending rows, and adding them to the [backlog](super::backlog).
//!
//! A *look* does that in one snapshot of the table. It must not find a row without the earlier
//! pending rows of the same organization, or they would be published out of order.
//!
//! Usually one page holds all the pending rows, and each look reads it from the start. When they are
//! more, the finder is *behind*. Then a *cursor* moves ahead through the positions, so that a new row
//! is found without passing the whole backlog again. A row can still appear behind the cursor:
//!
//! - Its transaction may commit late. So the finder keeps track of the transactions that are writing
//!   to the table, and when one ends, it moves the cursor back to where that one began.
//! - The application may clear its `error`. So each look also reads one page of a *lap* of all
//!   the pending rows. When a lap ends, the next begins.
//!
//! A role may be forbidden to list those transactions. Then there is no cursor, and each look reads
//! the oldest pending rows.

use std::collections::{HashMap, HashSet};

use tidings_store::{Outbox, OutboxSnapshot, Result, StoreError};

use super::backlog::Backlog;

/// A position that comes before every row.
const START: i64 = i64::MIN;
/// The rows that the lap reads in one look.
const LAP_ROWS: usize = 1000;
/// The rows that the cursor passes in one look.
const CURSOR_ROWS: usize = 50_000;
/// The rows that a look reads from the start if there can be no cursor.
const OLDEST_ROWS: usize = 10_000;

pub(super) struct Finder {
    /// The position after which the lap's next page begins.
    lap_position: i64,
    /// The cursor, while the finder is behind.
    cursor: Option<Cursor>,
    /// False once the database has refused to list the transactions that write to the table.
    can_list_writers: bool,
}

struct Cursor {
    /// The backlog has the rows up to this position, apart from those of the `writers`.
    position: i64,
    /// A position that had been drawn before the `writers` were last listed. So a transaction that
    /// is not among them can only insert rows after it.
    horizon: i64,
    /// The transactions that were writing to the table, each with a position before all its rows.
    writers: HashMap<String, i64>,
}

/// What a look has achieved.
pub(super) struct Look {
    /// The backlog has the snapshot's pending rows up to this position. Later ones must wait.
    pub complete_through: i64,
    /// Whether another look would find more rows at once.
    pub has_more: bool,
}

impl Default for Finder {
    fn default() -> Self {
        Self {
            lap_position: START,
            cursor: None,
            can_list_writers: true,
        }
    }
}

impl Finder {
    /// Does the part of a look that must come before its snapshot is taken.
    pub async fn prepare(&mut self, outbox: &Outbox) -> Result<()> {
        let Some(cursor) = &mut self.cursor else {
            return Ok(());
        };

        let old_horizon = cursor.horizon;
        let read = async move |snapshot: OutboxSnapshot| -> Result<_> {
            let last_position = snapshot.last_position(old_horizon).await?;
            let writers = snapshot.open_writers().await?;
            Ok((last_position, writers))
        };
        let (last_position, writers) = match outbox.snapshot(read).await {
            Err(error @ StoreError::Statement(_)) => {
                tracing::warn!(
                    %error,
                    "the outbox's role cannot read pg_locks, so one organization's large backlog \
                     may delay the rows of others"
                );
                self.can_list_writers = false;
                self.cursor = None;
                return Ok(());
            }
            found => found?,
        };

        cursor.rewind_for_ended(&writers);
        cursor.writers.retain(|writer, _| writers.contains(writer));
        for writer in writers {
            cursor.writers.entry(writer).or_insert(old_horizon);
        }
        cursor.horizon = last_position.unwrap_or(old_horizon);
        Ok(())
    }

    /// Adds rows to the backlog. [`Finder::prepare`] must have been called for this look.
    pub async fn look(&mut self, snapshot: &OutboxSnapshot, backlog: &mut Backlog) -> Result<Look> {
        if !self.can_list_writers {
            let page = snapshot.page_after(START, OLDEST_ROWS).await?;
            backlog.add_all(page.spans);
            return Ok(Look {
                complete_through: page.next.unwrap_or(i64::MAX),
                has_more: false,
            });
        }

        let page = snapshot.page_after(self.lap_position, LAP_ROWS).await?;
        let has_every_row = self.lap_position == START && page.next.is_none();
        self.lap_position = page.next.unwrap_or(START);
        if has_every_row || !backlog.is_full() {
            backlog.add_all(page.spans);
        }

        if has_every_row {
            self.cursor = None;
            return Ok(Look {
                complete_through: i64::MAX,
                has_more: false,
            });
        }
        if let Some(cursor) = &mut self.cursor {
            return cursor.advance(snapshot, backlog).await;
        }

        // The cursor can move only in a look that was prepared for it.
        self.cursor = Some(Cursor {
            position: START,
            horizon: START,
            writers: HashMap::new(),
        });
        Ok(Look {
            complete_through: START,
            has_more: true,
        })
    }
}

impl Cursor {
    async fn advance(&mut self, snapshot: &OutboxSnapshot, backlog: &mut Backlog) -> Result<Look> {
        // A writer may have committed between the preparation and the snapshot.
        if self.writers.values().any(|&began| began < self.position) {
            let writers = snapshot.open_writers().await?;
            self.rewind_for_ended(&writers);
        }

        if backlog.is_full() {
            // What lies ahead of the cursor cannot be published yet, and will be found again.
            backlog.remove_after(self.position);
        }
        if backlog.is_full() {
            return Ok(Look {
                complete_through: self.position,
                has_more: false,
            });
        }

        let page = snapshot.page_after(self.position, CURSOR_ROWS).await?;
        backlog.add_all(page.spans);
        let complete_through = page.next.unwrap_or(i64::MAX);
        self.position = complete_through.min(self.horizon);
        Ok(Look {
            complete_through,
            has_more: page.next.is_some(),
        })
    }

    /// Moves back to before the rows of each known writer that is not among the `open` ones.
    fn rewind_for_ended(&mut self, open: &HashSet<String>) {
        for (writer, &began) in &self.writers {
            if !open.contains(writer) {
                self.position = self.position.min(began);
            }
        }
    }
}
