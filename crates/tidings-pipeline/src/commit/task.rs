//! The loop that commits one group after another, and what it does when a commit fails.

use std::{sync::Arc, time::Duration};

use tidings_store::{GroupKind, GroupTurn, Outcome, Store, StoreError, Tx};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    batcher::Batcher,
    group::{Group, Verdict, Written},
    queues::CommitQueues,
};
use crate::{
    append::EventWriter,
    cluster::Cluster,
    dispatch_handle::{Dispatcher, Message},
    effects::{AfterCommit, Effects},
    metrics::Metrics,
};

/// How long a delivery waits for its next attempt if the store has rejected the outcome of its
/// last.
const RETRY_AFTER_REJECTION: Duration = Duration::from_secs(60);

pub struct CommitTask {
    pub store: Store,
    pub writer: EventWriter,
    pub cluster: Cluster,
    pub dispatcher: Dispatcher,
    pub metrics: Arc<Metrics>,
    pub after_commit: Arc<AfterCommit>,
}

impl CommitTask {
    /// After `stop`, it writes what is queued and returns.
    pub async fn run(self, queues: CommitQueues, stop: CancellationToken) {
        let task = Arc::new(self);
        let drain = |kind| {
            let batcher = Batcher {
                queues: queues.0.clone(),
                store: task.store.clone(),
                kind,
            };
            task.drain(batcher, &stop)
        };
        if task.store.is_shared() {
            tokio::join!(
                drain(GroupKind::Events),
                drain(GroupKind::LargeRequest),
                drain(GroupKind::Outcomes)
            );
        } else {
            drain(GroupKind::Mixed).await;
        }
    }

    async fn drain(self: &Arc<Self>, batcher: Batcher, stop: &CancellationToken) {
        let mut unwritten = Vec::new();
        loop {
            batcher.wait_until_due(!unwritten.is_empty(), stop).await;
            let turn = self.store.turn_for_group(batcher.kind).await;
            let group = batcher.take_group(unwritten);
            let was_empty = group.is_empty();
            unwritten = self.commit(batcher.kind, turn, group).await;

            // A store that is away must not keep the server from stopping.
            if stop.is_cancelled() && (was_empty || !unwritten.is_empty()) {
                return;
            }
        }
    }

    /// Answers every request, and returns the outcomes that are to be tried again. A group that
    /// fails for a reason that may lie with one member is halved until that member stands alone.
    async fn commit(
        self: &Arc<Self>,
        kind: GroupKind,
        turn: GroupTurn,
        group: Group,
    ) -> Vec<Outcome> {
        let mut first_turn = Some(turn);
        let mut groups = vec![group];
        let mut unwritten = Vec::new();
        while let Some(group) = groups.pop() {
            if group.is_empty() {
                continue;
            }
            let turn = match first_turn.take() {
                Some(turn) => turn,
                None => self.store.turn_for_group(kind).await,
            };

            let (result, mut group) = self.transact(turn, group).await;
            match result {
                Ok(written) => self.succeed(group, written).await,
                Err(error) if group.len() == 1 || matches!(error, StoreError::Unavailable(_)) => {
                    unwritten.extend(self.fail(group, error).await);
                }
                Err(_) => {
                    let later_half = group.split_off_half();
                    groups.extend([later_half, group]);
                }
            }
        }
        unwritten
    }

    /// Lends the group to the store's thread, and has it back whatever happens.
    async fn transact(
        self: &Arc<Self>,
        turn: GroupTurn,
        group: Group,
    ) -> (Result<Written, StoreError>, Group) {
        let group = Arc::new(group);
        let lent = group.clone();
        let task = self.clone();
        let write = async move |tx: Tx| lent.write(&tx, &task.writer, &task.cluster).await;

        let began = Instant::now();
        let result = turn.write(write).await;
        let elapsed = began.elapsed();
        self.store.charge(group.charges(elapsed));
        self.metrics.count_commit(elapsed, result.is_ok());

        let group = Arc::into_inner(group).expect("a transaction is dropped before it is answered");
        (result, group)
    }

    async fn succeed(&self, group: Group, written: Written) {
        let effects = Effects {
            outcomes: group.outcomes,
            ..written.effects
        };
        self.after_commit.apply(effects).await;

        for (request, verdict) in group.requests.into_iter().zip(written.verdicts) {
            request.answer(verdict);
        }
    }

    /// Returns the outcomes that are to be tried again.
    async fn fail(&self, group: Group, error: StoreError) -> Vec<Outcome> {
        let Group {
            requests,
            mut outcomes,
        } = group;
        tracing::error!(
            %error,
            requests = requests.len(),
            outcomes = outcomes.len(),
            "a commit failed"
        );

        if !matches!(error, StoreError::Unavailable(_)) {
            // A rejected outcome would never be written, and would keep its partition from ever
            // changing hands. So its lane is told to make the attempt again.
            for Outcome { delivery, .. } in outcomes.drain(..) {
                let message = Message::OutcomeRejected {
                    organization: delivery.organization,
                    endpoint: delivery.endpoint,
                    sequence: delivery.sequence,
                    retry_at: self.writer.clock.now() + RETRY_AFTER_REJECTION,
                };
                self.dispatcher.send(message).await;
            }
        }
        for request in requests {
            request.answer(Verdict::Answered(Err(error.clone().into())));
        }
        outcomes
    }
}
