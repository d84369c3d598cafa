//! Writes whatever is waiting in one durable transaction, again and again. On PostgreSQL, events
//! and outcomes each have such a loop.
//!
//! There is no timer for events: while one group is being flushed, the next one gathers. Outcomes
//! ride along, and cause a commit of their own only when they are many or have waited long enough.

use std::{sync::Arc, time::Duration};

use tidings_engine::{Next, OrganizationSerial};
use tidings_store::{Outcome, StoreError, Tx, together};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{Accepted, Handover, append::Appender, idempotency::KeyLedger, read::Posted};
use crate::{
    app::App,
    error::{Error, Result},
    quota::{PATIENCE, Portion, Quota},
    system::Exhaustion,
};

const QUEUE: usize = 1024;
const OUTCOME_QUEUE: usize = 4096;
/// A group takes no further request once it has this much, which bounds how long the others and the
/// outcomes wait.
const GROUP_ROWS: usize = 1000;
/// So many bytes of data cost about as much as a row.
const ROW_BYTES: usize = 4096;
/// Outcomes do not wait once there are this many, so that a draining backlog makes short commits. A
/// group takes more only in proportion to its events, or when they have piled up behind a slow
/// disk.
const FEW_OUTCOMES: usize = 96;
const OUTCOME_PATIENCE: Duration = Duration::from_millis(25);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub struct Committer {
    requests: mpsc::Sender<Request>,
    outcomes: mpsc::Sender<Outcome>,
    /// Of rows to write. An organization has at most a group being written and one in line.
    backlog: Quota,
}

pub struct Queues {
    requests: mpsc::Receiver<Request>,
    outcomes: mpsc::Receiver<Outcome>,
}

struct Request {
    organization: OrganizationSerial,
    posted: Posted,
    rows: usize,
    _portion: Portion,
    answer: oneshot::Sender<Result<Vec<Accepted>>>,
}

#[derive(Default)]
struct Group {
    requests: Vec<Request>,
    outcomes: Vec<Outcome>,
}

struct Written {
    /// One for each request.
    answers: Vec<Result<Vec<Accepted>>>,
    handovers: Vec<Handover>,
    /// An endpoint is now due to be deactivated.
    condemns: bool,
}

impl Committer {
    pub fn new() -> (Self, Queues) {
        let (requests, outcomes) = (mpsc::channel(QUEUE), mpsc::channel(OUTCOME_QUEUE));
        let backlog = Quota::new(
            "events waiting to be stored",
            2 * GROUP_ROWS,
            32 * GROUP_ROWS,
        );
        (
            Self {
                requests: requests.0,
                outcomes: outcomes.0,
                backlog,
            },
            Queues {
                requests: requests.1,
                outcomes: outcomes.1,
            },
        )
    }

    /// Returns when the events are on disk. `fan_out` is about how many deliveries each will make.
    pub async fn publish(
        &self,
        organization: OrganizationSerial,
        posted: Posted,
        fan_out: usize,
    ) -> Result<Vec<Accepted>> {
        let rows = posted.drafts.len() * (1 + fan_out) + posted.bytes / ROW_BYTES;
        let (_portion, (answer, answered)) = (
            self.backlog
                .take_within(PATIENCE, organization, rows)
                .await?,
            oneshot::channel(),
        );
        self.requests
            .send(Request {
                organization,
                posted,
                rows,
                _portion,
                answer,
            })
            .await
            .map_err(|_| Error::Stopping)?;
        answered.await.map_err(|_| Error::Stopping)?
    }

    /// The dispatcher hears when it is on disk.
    pub async fn record(&self, outcome: Outcome) {
        let _ = self.outcomes.send(outcome).await;
    }
}

impl Queues {
    /// After `stop`, it writes what is queued and returns.
    pub async fn run(self, app: App, stop: CancellationToken) {
        if !app.store.is_shared() {
            return self.drain(&app, &stop).await;
        }
        // PostgreSQL can write the two side by side. Nothing is ever sent to `empty`.
        let (_open, empty) = Committer::new();
        let events = Self {
            requests: self.requests,
            outcomes: empty.outcomes,
        };
        let outcomes = Self {
            requests: empty.requests,
            outcomes: self.outcomes,
        };
        tokio::join!(events.drain(&app, &stop), outcomes.drain(&app, &stop));
    }

    async fn drain(mut self, app: &App, stop: &CancellationToken) {
        let mut outcomes = Vec::new();
        let mut deadline = Instant::now();
        loop {
            let (mut requests, room) = (Vec::new(), FEW_OUTCOMES.saturating_sub(outcomes.len()));
            tokio::select! {
                biased;
                Some(request) = self.requests.recv() => requests.push(request),
                () = stop.cancelled() => {}
                count = self.outcomes.recv_many(&mut outcomes, room), if room > 0 => {
                    if count == outcomes.len() {
                        deadline = Instant::now() + OUTCOME_PATIENCE;
                    }
                    if count < room {
                        continue;
                    }
                }
                () = sleep_until(deadline), if !outcomes.is_empty() => {}
            }
            let group = self.gather(Group { requests, outcomes }, stop.is_cancelled());
            let is_empty = group.requests.is_empty() && group.outcomes.is_empty();
            outcomes = commit(app, group).await;
            if stop.is_cancelled() && (is_empty || !outcomes.is_empty()) {
                return;
            }
            deadline = Instant::now() + PAUSE_AFTER_FAILURE;
        }
    }

    fn gather(&mut self, mut group: Group, is_last: bool) -> Group {
        let mut rows = 0;
        while let Some(last) = group.requests.last() {
            rows += last.rows;
            match (rows < GROUP_ROWS).then(|| self.requests.try_recv()) {
                Some(Ok(request)) => group.requests.push(request),
                _ => break,
            }
        }
        // While the store refuses them, those already in hand bound how many more are taken.
        let (queued, usual) = (
            self.outcomes
                .len()
                .min(OUTCOME_QUEUE.saturating_sub(group.outcomes.len())),
            FEW_OUTCOMES + 2 * rows,
        );
        let room = if is_last || queued > 2 * usual {
            queued
        } else {
            usual.saturating_sub(group.outcomes.len())
        };
        group
            .outcomes
            .extend(std::iter::from_fn(|| self.outcomes.try_recv().ok()).take(room));
        group
    }
}

/// Answers every request, and returns the outcomes that could not be written. A group that fails
/// for a reason that may lie with one member is halved until that member stands alone.
async fn commit(app: &App, group: Group) -> Vec<Outcome> {
    let (mut groups, mut unwritten) = (vec![group], Vec::new());
    while let Some(group) = groups.pop() {
        let members = group.requests.len() + group.outcomes.len();
        if members == 0 {
            continue;
        }
        let (result, mut group) = transact(app, group).await;
        match result {
            Ok(Written {
                answers,
                handovers,
                condemns,
            }) => {
                if condemns {
                    app.wakers.deactivation.notify_one();
                }
                app.hand_over(handovers, group.outcomes).await;
                for (request, answer) in group.requests.into_iter().zip(answers) {
                    let _ = request.answer.send(answer);
                }
            }
            Err(error) if members == 1 || matches!(error, StoreError::Unavailable(_)) => {
                tracing::error!(%error, requests = group.requests.len(), outcomes = group.outcomes.len(), "a commit failed");
                if matches!(error, StoreError::Unavailable(_)) {
                    unwritten.append(&mut group.outcomes);
                }
                // One that is refused would never be written, and would keep its partition from
                // ever changing hands.
                for refused in group.outcomes {
                    let next = Next::RetryAt(app.clock.now() + PAUSE_AFTER_REFUSAL);
                    app.dispatcher
                        .committed(Vec::new(), vec![Outcome { next, ..refused }])
                        .await;
                }
                for request in group.requests {
                    let _ = request.answer.send(Err(error.clone().into()));
                }
            }
            Err(_) => {
                let requests = group.requests.split_off(group.requests.len().div_ceil(2));
                let outcomes = group.outcomes.split_off(group.outcomes.len() / 2);
                groups.extend([Group { requests, outcomes }, group]);
            }
        }
    }
    unwritten
}

/// Lends the group to the store's thread, and has it back whatever happens.
async fn transact(app: &App, group: Group) -> (Result<Written, StoreError>, Group) {
    let group = Arc::new(group);
    let (lent, parts) = (group.clone(), app.clone());
    let work = async move |tx| write(&parts, &tx, &lent).await;
    let began = Instant::now();
    let result = if group.outcomes.is_empty() {
        app.store.append(work).await
    } else {
        app.store.write(work).await
    };
    app.metrics.committed(began.elapsed(), result.is_ok());
    (
        result,
        Arc::into_inner(group).expect("a transaction is dropped before it is answered"),
    )
}

async fn write(app: &App, tx: &Tx, group: &Group) -> Result<Written, StoreError> {
    // Without a lease, outcomes are dropped, and the next holder makes the attempts again.
    let may_record = !group.outcomes.is_empty() && app.cluster.fence(tx).await?;
    let outcomes = if may_record { &group.outcomes[..] } else { &[] };
    let (recorded, mut written) =
        together(tx.record(outcomes), append(app, tx, &group.requests)).await?;
    if !recorded.exhausted.is_empty() {
        let reported = Exhaustion::of_outcomes(tx, &recorded.exhausted, app.clock.now()).await?;
        written
            .handovers
            .extend(Exhaustion::publish(app, tx, &reported).await?);
    }
    Ok(Written {
        condemns: recorded.condemns,
        ..written
    })
}

async fn append(app: &App, tx: &Tx, requests: &[Request]) -> Result<Written, StoreError> {
    let batches: Vec<_> = requests
        .iter()
        .map(|request| (request.organization, &request.posted.drafts[..]))
        .collect();
    let config = app.config();
    let now = app.clock.now();
    let mut appender = Appender::open(app, &config, tx, &batches, now).await?;
    let keys: Vec<_> = requests
        .iter()
        .filter_map(|request| {
            Some((
                request.organization,
                request.posted.key.as_ref()?.name.as_str(),
            ))
        })
        .collect();
    let mut ledger = KeyLedger::load(tx, &keys).await?;

    let mut answers = Vec::new();
    for &Request {
        organization,
        ref posted,
        ..
    } in requests
    {
        if let Some(answer) = posted
            .key
            .as_ref()
            .and_then(|key| ledger.earlier_answer(organization, key))
        {
            answers.push(answer);
            continue;
        }
        let name = |(index, error): (usize, Error)| {
            if posted.is_batch {
                error.at_index(index)
            } else {
                error
            }
        };
        let answer = appender
            .add(organization, &posted.drafts)
            .await?
            .map_err(name);
        if let (Some(key), Ok(accepted)) = (&posted.key, &answer) {
            ledger.record(organization, key, accepted, posted.is_batch, now);
        }
        answers.push(answer);
    }
    let (handovers, ()) = together(appender.finish(), ledger.write(tx)).await?;
    Ok(Written {
        answers,
        handovers,
        condemns: false,
    })
}
