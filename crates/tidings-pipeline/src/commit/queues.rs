//! The requests and the outcomes that wait for a commit.

use std::sync::Arc;

use parking_lot::Mutex;
use tidings_events::error::{Error, Result};
use tidings_store::Outcome;
use tokio::sync::{Notify, oneshot};

use super::{
    fair_queue::FairQueue,
    group::{Request, outcome_rows},
};

/// Outcomes stop waiting once they make this many rows, so that a draining backlog makes short
/// commits.
pub(super) const OUTCOME_BATCH: usize = 96;
/// Beyond either of these limits, an attempt keeps its slot until its outcome is in a group. That
/// slows down the organizations whose outcomes have piled up, and bounds the queue.
const MAX_OUTCOMES_OF_ORGANIZATION: usize = 1024;
const MAX_OUTCOME_ROWS: usize = 8192;

#[derive(Default)]
pub(super) struct Queues {
    pub waiting: Mutex<Waiting>,
    pub request_arrived: Notify,
    /// Notified for the first outcome, and again when there are enough for a commit.
    pub outcomes_arrived: Notify,
}

#[derive(Default)]
pub(super) struct Waiting {
    pub requests: FairQueue<Request>,
    pub outcomes: FairQueue<QueuedOutcome>,
    /// Set once nothing will be taken from the queues any more.
    is_closed: bool,
}

pub(super) struct QueuedOutcome {
    pub outcome: Outcome,
    /// Dropping this lets the attempt go on, if it has had to wait.
    _taken_tx: Option<oneshot::Sender<()>>,
}

/// The task's end of a [`Committer`](super::Committer). Dropping it closes the queues.
pub struct CommitQueues(pub(super) Arc<Queues>);

impl Queues {
    pub fn push_request(&self, request: Request) -> Result<()> {
        let mut waiting = self.waiting.lock();
        if waiting.is_closed {
            return Err(Error::Stopping);
        }
        let is_first = waiting.requests.is_empty();
        let organization = request.organization;
        let rows = request.rows;
        waiting.requests.push(organization, request, rows);
        drop(waiting);

        if is_first {
            self.request_arrived.notify_one();
        }
        Ok(())
    }

    /// Returns what the attempt must wait for, if the queue is over its limits.
    pub fn push_outcome(&self, outcome: Outcome) -> Option<oneshot::Receiver<()>> {
        let organization = outcome.delivery.organization;
        let rows = outcome_rows(&outcome);

        let mut waiting = self.waiting.lock();
        if waiting.is_closed {
            // The attempt is made again after the next start.
            return None;
        }
        let rows_before = waiting.outcomes.rows();
        let is_full = rows_before >= MAX_OUTCOME_ROWS
            || waiting.outcomes.len_of(organization) >= MAX_OUTCOMES_OF_ORGANIZATION;
        let (_taken_tx, taken_rx) = is_full.then(oneshot::channel).unzip();
        waiting
            .outcomes
            .push(organization, QueuedOutcome { outcome, _taken_tx }, rows);
        drop(waiting);

        let completes_batch = rows_before < OUTCOME_BATCH && rows_before + rows >= OUTCOME_BATCH;
        if rows_before == 0 || completes_batch {
            self.outcomes_arrived.notify_one();
        }
        taken_rx
    }
}

impl Drop for CommitQueues {
    fn drop(&mut self) {
        *self.0.waiting.lock() = Waiting {
            is_closed: true,
            ..Waiting::default()
        };
    }
}
