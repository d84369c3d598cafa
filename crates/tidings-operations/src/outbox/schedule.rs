//! Deciding which organizations get a [turn](super::turn) next, and with which rows.

use std::{collections::HashSet, time::Duration};

use tidings_store::{Outbox, OutboxRowQuery, OutboxRowSize, OutboxSnapshot, OutboxSpan, Result};
use tokio::time::Instant;

use super::{
    backlog::Backlog,
    finder::Finder,
    turn::{FinishedTurn, Turn},
};

/// Limits the turns that run at once.
const MAX_TURNS: usize = 128;
/// The turns that run at once share this many bytes of rows, but each gets from [`MIN_TURN_BYTES`]
/// to [`MAX_TURN_BYTES`].
const SHARED_BYTES: usize = 2 << 20;
const MIN_TURN_BYTES: usize = 32 << 10;
const MAX_TURN_BYTES: usize = 1 << 20;
/// A turn takes at most one row for this many bytes of its share, however small its rows are.
const BYTES_PER_ROW: usize = 1024;

/// Each failure divides the rows of an organization's next turn by this.
const SHRINK_FACTOR: usize = 16;
/// After this many failures, a turn has a single row.
const MAX_FAILURES: u32 = 3;
/// How long an organization waits after a turn that has failed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// All that the drain knows of the table. It can be dropped at any time, and is then found out anew.
#[derive(Default)]
pub(super) struct Schedule {
    finder: Finder,
    backlog: Backlog,
    /// The organization that was last offered a turn.
    last_offered: String,
}

/// The turns that can begin now.
pub(super) struct Plan {
    pub turns: Vec<Turn>,
    /// Whether another poll may find more to do at once.
    pub has_more: bool,
}

impl Schedule {
    /// Looks for new rows, and plans a turn for organizations that are not among the `running`.
    pub async fn poll(mut self, outbox: &Outbox, running: HashSet<String>) -> Result<(Self, Plan)> {
        self.finder.prepare(outbox).await?;

        // The turns' rows are chosen in the finder's snapshot. A later one could show a row that has
        // just committed within a span, while the finder has yet to see the rows before it.
        let read = async move |snapshot: OutboxSnapshot| -> Result<(Schedule, Plan)> {
            let look = self.finder.look(&snapshot, &mut self.backlog).await?;
            let (queries, turn_bytes) = self.next_in_line(&running, look.complete_through);
            let rows_by_query = snapshot.row_sizes(&queries).await?;

            let mut plan = Plan {
                turns: Vec::new(),
                has_more: look.has_more,
            };
            for (query, rows) in queries.into_iter().zip(rows_by_query) {
                match self.take_turn(query, &rows, turn_bytes) {
                    Some(turn) => plan.turns.push(turn),
                    None => plan.has_more = true,
                }
            }
            Ok((self, plan))
        };
        outbox.snapshot(read).await
    }

    /// Adds rows that are pending again. If there is no room for them, the finder comes to them
    /// later.
    pub fn add_requeued(&mut self, rows: Vec<OutboxSpan>) {
        if !self.backlog.is_full() {
            self.backlog.add_all(rows);
        }
    }

    /// Takes note of how a turn went. If it failed, its organization pauses, and then tries fewer
    /// rows.
    pub fn finish_turn(&mut self, finished: &FinishedTurn) {
        let turn = &finished.turn;
        let has_failed = finished.failure.is_some();
        if has_failed {
            for &position in &turn.positions {
                self.backlog.add(&turn.organization, position..=position);
            }
        }

        let Some(queue) = self.backlog.queue_mut(&turn.organization) else {
            return;
        };
        if has_failed {
            queue.failures = MAX_FAILURES.min(turn.failures + 1);
            queue.paused_until = Some(Instant::now() + PAUSE_AFTER_FAILURE);
        } else {
            queue.failures = turn.failures.saturating_sub(1);
        }
    }

    /// Chooses the organizations that get a turn. Returns a query for the rows of each, up to the
    /// position `last`, and how many bytes each turn may take.
    fn next_in_line(&self, running: &HashSet<String>, last: i64) -> (Vec<OutboxRowQuery>, usize) {
        let now = Instant::now();
        let chosen: Vec<_> = self
            .backlog
            .queues_after(&self.last_offered)
            .filter(|(organization, _)| !running.contains(*organization))
            .filter(|(_, queue)| queue.paused_until.is_none_or(|until| until <= now))
            .filter(|(_, queue)| !queue.first_spans(1, last).is_empty())
            .take(MAX_TURNS.saturating_sub(running.len()))
            .collect();

        let turn_count = (running.len() + chosen.len()).max(1);
        let turn_bytes = (SHARED_BYTES / turn_count).clamp(MIN_TURN_BYTES, MAX_TURN_BYTES);

        let mut queries = Vec::new();
        for (organization, queue) in chosen {
            let shrunk = turn_bytes / BYTES_PER_ROW / SHRINK_FACTOR.pow(queue.failures);
            let limit = shrunk.max(1);
            queries.push(OutboxRowQuery {
                organization: organization.clone(),
                spans: queue.first_spans(limit, last),
                limit,
            });
        }
        (queries, turn_bytes)
    }

    /// Makes a turn of as many of a query's `rows` as fit, and takes them out of the backlog. Returns
    /// `None` if the query's spans had no rows left.
    fn take_turn(
        &mut self,
        query: OutboxRowQuery,
        rows: &[OutboxRowSize],
        max_bytes: usize,
    ) -> Option<Turn> {
        let mut positions = Vec::new();
        let mut bytes = 0;
        for row in rows {
            if !positions.is_empty() && bytes + row.bytes > max_bytes {
                break;
            }
            positions.push(row.position);
            bytes += row.bytes;
        }

        let has_emptied_spans = positions.len() == rows.len() && rows.len() < query.limit;
        let taken_through = if has_emptied_spans {
            *query.spans.last()?.end()
        } else {
            *positions.last()?
        };
        let failures = self.backlog.queue_mut(&query.organization)?.failures;
        self.backlog
            .remove_through(&query.organization, taken_through);
        self.last_offered.clone_from(&query.organization);

        if positions.is_empty() {
            return None;
        }
        Some(Turn {
            organization: query.organization,
            positions,
            oversize_bytes: (bytes > max_bytes).then_some(bytes),
            failures,
            is_last_try: failures == MAX_FAILURES,
        })
    }
}
