//! The queues of requests and outcomes that wait for a commit, and how a group is taken from them.
//!
//! There is no timer for events: while one group is being flushed, the next one gathers. Outcomes
//! ride along, and cause a commit of their own only when they are many or have waited long enough.

use std::{sync::Arc, time::Duration};

use tidings_engine::OrganizationSerial;
use tidings_events::{
    accepted::Accepted,
    error::{Error, Result},
    publication::ParsedPublication,
};
use tidings_store::Outcome;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::group::{Group, Request};
use crate::{
    directory::Directory,
    quota::{MAX_WAIT, Quota},
};

const MAX_QUEUED_REQUESTS: usize = 1024;
const MAX_QUEUED_OUTCOMES: usize = 4096;
/// A group takes no further request once it has this many rows, which bounds how long the other
/// requests and the outcomes wait.
const GROUP_ROWS: usize = 1000;
/// When sizing a commit, this many bytes of payload count as one row.
const BYTES_PER_ROW: usize = 4096;
/// Outcomes stop waiting once there are this many, so that a draining backlog makes short commits.
/// A group takes more only in proportion to its events, or when they have piled up behind a slow
/// disk.
const OUTCOME_BATCH: usize = 96;
const MAX_OUTCOME_WAIT: Duration = Duration::from_millis(25);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// The handle by which events and outcomes are queued for a commit.
pub struct Committer {
    requests: mpsc::Sender<Request>,
    outcomes: mpsc::Sender<Outcome>,
    directory: Arc<Directory>,
    /// Limits the rows that one organization may have queued, so that its flood cannot delay
    /// another's events. It has at most one group being written and one in line.
    backlog: Quota,
}

/// The receiving ends of a [`Committer`].
pub struct CommitQueues {
    requests: mpsc::Receiver<Request>,
    outcomes: mpsc::Receiver<Outcome>,
}

impl Committer {
    pub fn new(directory: Arc<Directory>) -> (Self, CommitQueues) {
        let (requests_tx, requests_rx) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let (outcomes_tx, outcomes_rx) = mpsc::channel(MAX_QUEUED_OUTCOMES);
        let committer = Self {
            requests: requests_tx,
            outcomes: outcomes_tx,
            directory,
            backlog: Quota::new(
                "events waiting to be stored",
                2 * GROUP_ROWS,
                32 * GROUP_ROWS,
            ),
        };
        (
            committer,
            CommitQueues {
                requests: requests_rx,
                outcomes: outcomes_rx,
            },
        )
    }

    /// Returns when the events are on disk.
    pub async fn publish(
        &self,
        organization: OrganizationSerial,
        publication: ParsedPublication,
    ) -> Result<Vec<Accepted>> {
        let rows = self.estimate_rows(organization, &publication);
        let _permit = self
            .backlog
            .acquire_within(MAX_WAIT, organization, rows)
            .await?;
        let (reply_tx, reply_rx) = oneshot::channel();

        let request = Request {
            organization,
            publication,
            rows,
            _permit,
            reply: reply_tx,
        };
        self.requests
            .send(request)
            .await
            .map_err(|_| Error::Stopping)?;
        reply_rx.await.map_err(|_| Error::Stopping)?
    }

    /// Queues an outcome. The dispatcher is told when it is on disk.
    pub(crate) async fn record(&self, outcome: Outcome) {
        // If the task has stopped, the attempt is made again after the next start.
        let _ = self.outcomes.send(outcome).await;
    }

    fn estimate_rows(
        &self,
        organization: OrganizationSerial,
        publication: &ParsedPublication,
    ) -> usize {
        let snapshot = self.directory.cached(organization);
        let fan_out = snapshot.map_or(0, |snapshot| snapshot.routes.organization_wide_count());
        publication.drafts.len() * (1 + fan_out) + publication.body_bytes / BYTES_PER_ROW
    }
}

/// Takes groups from one or both of the queues.
pub(super) struct Batcher {
    requests: Option<mpsc::Receiver<Request>>,
    outcomes: Option<mpsc::Receiver<Outcome>>,
}

impl CommitQueues {
    pub(super) fn into_one_batcher(self) -> Batcher {
        Batcher {
            requests: Some(self.requests),
            outcomes: Some(self.outcomes),
        }
    }

    /// One for the requests, and one for the outcomes.
    pub(super) fn into_two_batchers(self) -> [Batcher; 2] {
        [
            Batcher {
                requests: Some(self.requests),
                outcomes: None,
            },
            Batcher {
                requests: None,
                outcomes: Some(self.outcomes),
            },
        ]
    }
}

impl Batcher {
    /// Waits until there is reason to commit, or until `stop`. `outcomes` are those that the last
    /// commit could not write.
    pub async fn next_group(
        &mut self,
        mut outcomes: Vec<Outcome>,
        stop: &CancellationToken,
    ) -> Group {
        let mut requests = Vec::new();
        // This counts only if there are outcomes already, which a commit has just failed to write.
        let mut deadline = Instant::now() + PAUSE_AFTER_FAILURE;
        loop {
            let room = OUTCOME_BATCH.saturating_sub(outcomes.len());
            let next_request = async { self.requests.as_mut()?.recv().await };
            let has_outcomes = !outcomes.is_empty();
            let more_outcomes =
                async { Some(self.outcomes.as_mut()?.recv_many(&mut outcomes, room).await) };

            tokio::select! {
                biased;
                Some(request) = next_request => requests.push(request),
                () = stop.cancelled() => {}
                Some(received) = more_outcomes, if room > 0 => {
                    if !has_outcomes {
                        deadline = Instant::now() + MAX_OUTCOME_WAIT;
                    }
                    if received < room {
                        continue;
                    }
                }
                () = sleep_until(deadline), if has_outcomes => {}
            }
            break;
        }

        let rows = self.add_waiting_requests(&mut requests);
        self.add_waiting_outcomes(&mut outcomes, rows, stop.is_cancelled());
        Group { requests, outcomes }
    }

    /// Fills a group that has its first request. Returns how many rows the requests make.
    fn add_waiting_requests(&mut self, requests: &mut Vec<Request>) -> usize {
        let (Some(first), Some(queue)) = (requests.first(), &mut self.requests) else {
            return 0;
        };
        let mut rows = first.rows;
        while rows < GROUP_ROWS
            && let Ok(request) = queue.try_recv()
        {
            rows += request.rows;
            requests.push(request);
        }
        rows
    }

    fn add_waiting_outcomes(
        &mut self,
        outcomes: &mut Vec<Outcome>,
        request_rows: usize,
        is_stopping: bool,
    ) {
        let Some(queue) = &mut self.outcomes else {
            return;
        };
        // While the store rejects outcomes, those already in hand bound how many more are taken.
        let available = queue
            .len()
            .min(MAX_QUEUED_OUTCOMES.saturating_sub(outcomes.len()));
        let usual = OUTCOME_BATCH + 2 * request_rows;
        let has_piled_up = available > 2 * usual;
        let room = if is_stopping || has_piled_up {
            available
        } else {
            usual.saturating_sub(outcomes.len())
        };
        outcomes.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
    }
}
