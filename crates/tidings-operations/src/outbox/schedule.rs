//! Deciding which organizations get a [turn](super::turn) next, and with which rows.
//!
//! The organizations with pending rows are served in a circle. That can take long when they are many,
//! so half of the free turns are kept for *newcomers*, which had no rows a moment ago.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use tidings_store::{Outbox, OutboxRowQuery, OutboxRowSize, OutboxSnapshot, OutboxSpan, Result};
use tokio::time::Instant;

use super::{
    backlog::{Backlog, Queue},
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
    /// The organization that the circle has come to.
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
    fn next_in_line(
        &mut self,
        running: &HashSet<String>,
        last: i64,
    ) -> (Vec<OutboxRowQuery>, usize) {
        let now = Instant::now();
        let free_turns = MAX_TURNS.saturating_sub(running.len());
        let is_ready = |organization: &String, queue: &Queue| {
            !running.contains(organization)
                && queue.paused_until.is_none_or(|until| until <= now)
                && !queue.first_spans(1, last).is_empty()
        };

        let mut chosen: BTreeMap<&String, &Queue> = BTreeMap::new();
        for (organization, queue) in self.backlog.newcomers() {
            if chosen.len() >= free_turns.div_ceil(2) {
                break;
            }
            if is_ready(organization, queue) {
                chosen.insert(organization, queue);
            }
        }

        // The circle never takes the last free turn, so that a newcomer need not wait for one.
        let max_chosen = chosen.len() + free_turns / 2;
        let circle_start = self.last_offered.clone();
        for (organization, queue) in self.backlog.queues_after(&circle_start) {
            if chosen.len() >= max_chosen {
                break;
            }
            if is_ready(organization, queue) {
                chosen.insert(organization, queue);
                self.last_offered.clone_from(organization);
            }
        }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_does_not_wait_for_the_circle_and_the_circle_goes_on() {
        let mut schedule = Schedule::default();
        for position in 0..1000 {
            let organization = format!("a{position:03}");
            schedule.backlog.add(&organization, position..=position);
        }
        schedule.backlog.add("z", 1000..=1000);

        let (queries, _) = schedule.next_in_line(&HashSet::new(), i64::MAX);

        assert_eq!(queries.len(), MAX_TURNS);
        assert_eq!(queries[0].organization, "a000");
        assert_eq!(queries[MAX_TURNS - 1].organization, "z");
    }
}
