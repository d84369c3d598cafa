//! The requests and the outcomes that wait for a commit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tidings_engine::OrganizationSerial;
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
    pub large_request_arrived: Notify,
    /// Notified for the first outcome, and again when there are enough for a commit or one is awaited.
    pub outcomes_arrived: Notify,
}

#[derive(Default)]
pub(super) struct Waiting {
    pub requests: FairQueue<Request>,
    /// The requests that are written beside the groups, which only PostgreSQL can do.
    pub large_requests: FairQueue<Request>,
    pub outcomes: FairQueue<QueuedOutcome>,
    /// Whether a delivery waits for the commit of one of the `outcomes`.
    pub is_outcome_awaited: bool,
    pub publishers: RecentPublishers,
    /// Set once nothing will be taken from the queues any more.
    is_closed: bool,
}

/// Tells whether more than one organization has published lately.
#[derive(Default)]
pub(super) struct RecentPublishers {
    last: Option<OrganizationSerial>,
    /// When a request last came from another organization than the one before it.
    changed_at: Option<Instant>,
}

impl RecentPublishers {
    const MEMORY: Duration = Duration::from_secs(5);

    fn note(&mut self, organization: OrganizationSerial) {
        let previous = self.last.replace(organization);
        if previous.is_some_and(|previous| previous != organization) {
            self.changed_at = Some(Instant::now());
        }
    }

    pub fn are_several(&self) -> bool {
        self.changed_at
            .is_some_and(|time| time.elapsed() < Self::MEMORY)
    }
}

/// Whether an outcome may wait a moment for others to share its commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    Usual,
    /// Another delivery cannot start until the outcome is stored.
    Awaited,
}

/// The outcomes of one attempt.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Outcomes {
    One(Outcome),
    OfBatch(Vec<Outcome>),
}

impl Outcomes {
    fn as_slice(&self) -> &[Outcome] {
        match self {
            Self::One(outcome) => std::slice::from_ref(outcome),
            Self::OfBatch(outcomes) => outcomes,
        }
    }

    pub fn append_to(self, all: &mut Vec<Outcome>) {
        match self {
            Self::One(outcome) => all.push(outcome),
            Self::OfBatch(outcomes) => all.extend(outcomes),
        }
    }
}

pub(super) struct QueuedOutcome {
    pub outcomes: Outcomes,
    /// Dropping this lets the attempt go on, if it has had to wait.
    _taken_tx: Option<oneshot::Sender<()>>,
}

/// The task's end of a [`Committer`](super::Committer). Dropping it closes the queues.
pub struct CommitQueues(pub(super) Arc<Queues>);

impl Queues {
    pub fn push_request(&self, request: Request, is_written_apart: bool) -> Result<()> {
        let mut waiting = self.waiting.lock();
        if waiting.is_closed {
            return Err(Error::Stopping);
        }
        waiting.publishers.note(request.organization);
        let (queue, arrived) = if is_written_apart {
            (&mut waiting.large_requests, &self.large_request_arrived)
        } else {
            (&mut waiting.requests, &self.request_arrived)
        };
        let is_first = queue.is_empty();
        let organization = request.organization;
        let rows = request.rows;
        queue.push(organization, request, rows);
        drop(waiting);

        if is_first {
            arrived.notify_one();
        }
        Ok(())
    }

    /// Returns what the attempt must wait for, if the queue is over its limits.
    pub fn push_outcomes(
        &self,
        outcomes: Outcomes,
        urgency: Urgency,
    ) -> Option<oneshot::Receiver<()>> {
        let organization = outcomes.as_slice().first()?.delivery.organization;
        let rows = outcomes.as_slice().iter().map(outcome_rows).sum();

        let mut waiting = self.waiting.lock();
        if waiting.is_closed {
            // The attempt is made again after the next start.
            return None;
        }
        let rows_before = waiting.outcomes.rows();
        let is_full = rows_before >= MAX_OUTCOME_ROWS
            || waiting.outcomes.len_of(organization) * outcomes.as_slice().len()
                >= MAX_OUTCOMES_OF_ORGANIZATION;
        let (_taken_tx, taken_rx) = is_full.then(oneshot::channel).unzip();
        waiting.outcomes.push(
            organization,
            QueuedOutcome {
                outcomes,
                _taken_tx,
            },
            rows,
        );
        let is_first_awaited = urgency == Urgency::Awaited && !waiting.is_outcome_awaited;
        waiting.is_outcome_awaited |= is_first_awaited;
        drop(waiting);

        let completes_batch = rows_before < OUTCOME_BATCH && rows_before + rows >= OUTCOME_BATCH;
        if rows_before == 0 || completes_batch || is_first_awaited {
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
