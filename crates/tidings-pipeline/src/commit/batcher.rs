//! When a group is due, and what goes into it.
//!
//! There is no timer for events: while one group is being flushed, the next one gathers. Outcomes
//! ride along, and cause a commit of their own only when they are many, are awaited or have waited long enough.

use std::{sync::Arc, time::Duration};

use tidings_store::{GroupKind, Outcome, Store};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    fair_queue::FairQueue,
    group::{Group, Request, outcome_rows},
    queues::{OUTCOME_BATCH, Queues, Waiting},
};

/// A group's requests make at most this many rows, unless one does so alone, and so do its
/// outcomes. This bounds how long everyone else waits.
pub(super) const GROUP_ROWS: usize = 1024;
/// While several organizations publish, a group has at most this many requests of each. A group's
/// answers bring as many new requests at once, and every other task waits behind those.
const MAX_REQUESTS_EACH: usize = 64;
const MAX_OUTCOME_WAIT: Duration = Duration::from_millis(25);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// Takes groups of one kind from the queues.
pub(super) struct Batcher {
    pub queues: Arc<Queues>,
    pub store: Store,
    pub kind: GroupKind,
}

impl Batcher {
    fn takes_outcomes(&self) -> bool {
        matches!(self.kind, GroupKind::Outcomes | GroupKind::Mixed)
    }

    /// Returns the queue from which this takes requests, if it takes any.
    fn requests<'a>(&self, waiting: &'a mut Waiting) -> Option<&'a mut FairQueue<Request>> {
        match self.kind {
            GroupKind::LargeRequest => Some(&mut waiting.large_requests),
            GroupKind::Outcomes => None,
            GroupKind::Events | GroupKind::Mixed => Some(&mut waiting.requests),
        }
    }

    /// Waits until there is reason to commit, or until `stop`. After a failed commit, outcomes alone
    /// are no reason until a pause has passed.
    pub async fn wait_until_due(&self, has_failed: bool, stop: &CancellationToken) {
        let mut deadline = has_failed.then(|| Instant::now() + PAUSE_AFTER_FAILURE);
        let request_arrived = match self.kind {
            GroupKind::LargeRequest => &self.queues.large_request_arrived,
            _ => &self.queues.request_arrived,
        };
        loop {
            let (has_requests, outcome_rows, is_awaited) = {
                let mut waiting = self.queues.waiting.lock();
                let has_requests = self
                    .requests(&mut waiting)
                    .is_some_and(|queue| !queue.is_empty());
                (
                    has_requests,
                    waiting.outcomes.rows(),
                    waiting.is_outcome_awaited,
                )
            };
            if has_requests {
                return;
            }
            if self.takes_outcomes() && outcome_rows > 0 && !has_failed {
                if outcome_rows >= OUTCOME_BATCH || is_awaited {
                    return;
                }
                deadline.get_or_insert_with(|| Instant::now() + MAX_OUTCOME_WAIT);
            }

            tokio::select! {
                biased;
                () = request_arrived.notified(), if self.kind != GroupKind::Outcomes => {}
                () = stop.cancelled() => return,
                () = self.queues.outcomes_arrived.notified(), if self.takes_outcomes() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return,
            }
        }
    }

    /// `outcomes` are those that the last commit could not write.
    pub fn take_group(&self, mut outcomes: Vec<Outcome>) -> Group {
        let recent_use = |organization| self.store.recent_use(organization);
        let mut waiting = self.queues.waiting.lock();

        let max_requests_each = if waiting.publishers.are_several() {
            MAX_REQUESTS_EACH
        } else {
            usize::MAX
        };
        let requests = match self.requests(&mut waiting) {
            Some(queue) => queue.take(GROUP_ROWS, max_requests_each, recent_use),
            None => Vec::new(),
        };

        if self.takes_outcomes() {
            // A group takes more than a batch of outcomes only in proportion to its events, or when
            // they have piled up behind a slow disk.
            let request_rows: usize = requests.iter().map(|request| request.rows).sum();
            let usual = OUTCOME_BATCH + 2 * request_rows;
            let has_piled_up = waiting.outcomes.rows() > 2 * usual;
            let wanted = if has_piled_up {
                usual.max(GROUP_ROWS / 2)
            } else {
                usual
            };
            let limit = wanted.min(GROUP_ROWS);

            let room = limit.saturating_sub(outcomes.iter().map(outcome_rows).sum());
            if room > 0 {
                let taken = waiting.outcomes.take(room, usize::MAX, recent_use);
                for queued in taken {
                    queued.outcomes.append_to(&mut outcomes);
                }
                waiting.is_outcome_awaited &= !waiting.outcomes.is_empty();
            }
        }
        Group { requests, outcomes }
    }
}
