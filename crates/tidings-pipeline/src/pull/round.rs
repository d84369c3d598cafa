//! One transaction for a pull endpoint, from its lock to its effects.

use std::sync::Arc;
use tidings_engine::scheduler::Retention;

use tidings_engine::{
    NextStep, Time,
    pull::{Leases, NodeTime},
};
use tidings_events::error::Error;
use tidings_store::{NodeId, Notice, Outcome, Result, StoredLeases, Tx, join_queries};

use super::{
    PullEndpoint,
    request::{Answer, Request},
};
use crate::{
    append::EventWriter,
    directory::{self, Snapshot, Target},
    effects::Effects,
};

pub(super) struct Round<'a> {
    pub tx: &'a Tx,
    pub writer: &'a EventWriter,
    pub endpoint: PullEndpoint,
    pub snapshot: Arc<Snapshot>,
    pub target: Arc<Target>,
    /// The last sequence up to which all of the stream's deliveries have their rows.
    pub head: i64,
    pub node: NodeId,
    pub now: Time,
    pub retention: Retention,
    pub leases: Leases,
    stored_leases: StoredLeases,
    /// What the other nodes must be told.
    pub notice: Notice,
    /// A lease has ended whose delivery was resent or replayed meanwhile, and so is due again.
    pub has_freed_requeued: bool,
    effects: Effects,
    /// The outcomes with which a delivery became exhausted.
    exhausted: Vec<Outcome>,
}

pub(super) struct Finished {
    /// One for each request.
    pub answers: Vec<Result<Answer, Error>>,
    pub effects: Effects,
    /// Whether the endpoint has a lease that this node is to time.
    pub has_timed_lease: bool,
}

impl<'a> Round<'a> {
    /// Locks and reads the endpoint. Returns `None` if it has been deleted.
    pub async fn begin(
        tx: &'a Tx,
        writer: &'a EventWriter,
        node: NodeId,
        endpoint: PullEndpoint,
    ) -> Result<Option<Self>> {
        let PullEndpoint {
            organization,
            serial,
        } = endpoint;
        tx.lock_deliveries([organization]).await?;
        let (stream, stored_leases) =
            join_queries(tx.stream(organization), tx.leases(serial)).await?;

        let head = stream.as_ref().map_or(0, |stream| {
            stream.expanded_through.unwrap_or(stream.sequence)
        });
        let version = directory::version_of(stream);
        let snapshot = writer
            .directory
            .at_version(tx, organization, version)
            .await?;
        // A round changes no settings, so what it has read of them has been committed.
        writer.directory.remember(&snapshot);
        let Some(target) = snapshot.endpoints.get(&serial).cloned() else {
            return Ok(None);
        };

        let limit = if target.endpoint.ordered {
            1
        } else {
            target.endpoint.max_concurrency as usize
        };
        let reading = writer.clock.read();
        Ok(Some(Self {
            tx,
            writer,
            endpoint,
            snapshot,
            target,
            head,
            node,
            now: reading.now,
            // Nothing expires while the clock is not trusted.
            retention: Retention(reading.is_trusted.then(|| writer.settings.get().retention)),
            leases: Leases::new(stored_leases.iter().collect(), limit),
            stored_leases,
            notice: Notice::default(),
            has_freed_requeued: false,
            effects: Effects::default(),
            exhausted: Vec::new(),
        }))
    }

    /// Answers each request. All settling comes first, since it makes room for new leases.
    pub async fn run(mut self, requests: Vec<Request>, first_track: usize) -> Result<Finished> {
        let was_limited = self.leases.room() == 0 || self.target.endpoint.has_order();
        let leases_before = self.leases.sequences().count();
        let stale = self.settle(&requests).await?;
        let has_made_room = was_limited && self.leases.sequences().count() < leases_before;

        let mut granter = self.granter(&requests, first_track).await?;
        let mut answers = Vec::new();
        for (request, stale) in requests.iter().zip(stale) {
            answers.push(match request {
                Request::Receive(receive) => {
                    let handout = self.grant(&mut granter, *receive).await?;
                    handout.map(|handout| Answer { handout, stale })
                }
                Request::Settle(_) | Request::Reap => Ok(Answer {
                    stale,
                    ..Answer::default()
                }),
            });
        }
        self.spend_rates(granter).await?;

        // Workers that wait have seen all there was, so only these can be news to them.
        let is_retried = |outcome: &Outcome| matches!(outcome.next, NextStep::RetryAt(_));
        let outcomes = &self.effects.lease_outcomes;
        let has_released = self.target.endpoint.has_order() && !outcomes.is_empty();
        if has_made_room
            || has_released
            || self.has_freed_requeued
            || outcomes.iter().any(is_retried)
        {
            self.notice.pullable.push(self.endpoint.serial);
        }
        let has_timed_lease = self.leases.iter().any(|lease| lease.node == self.node.0);
        Ok(Finished {
            answers,
            has_timed_lease,
            effects: self.finish().await?,
        })
    }

    pub fn time(&self) -> NodeTime {
        NodeTime {
            node: self.node.0,
            now: self.now,
        }
    }

    /// Stores outcomes, and reports the deliveries that they exhaust.
    pub async fn record(&mut self, outcomes: Vec<Outcome>) -> Result<()> {
        if outcomes.is_empty() {
            return Ok(());
        }
        let recorded = self.tx.record_outcomes(&outcomes).await?;
        self.notice.outage |= recorded.is_watch_due;
        self.exhausted
            .extend(recorded.exhausted.into_iter().cloned());
        self.effects.lease_outcomes.extend(outcomes);
        Ok(())
    }

    async fn finish(mut self) -> Result<Effects> {
        let PullEndpoint {
            organization,
            serial,
        } = self.endpoint;
        join_queries(
            self.tx
                .save_leases(organization, serial, &self.stored_leases, &self.leases),
            self.tx.announce(&self.notice),
        )
        .await?;

        // This locks streams, which comes last here as it does in the holder's commit of outcomes.
        let exhausted: Vec<_> = self.exhausted.iter().collect();
        self.effects.handovers = self.writer.report_exhausted(self.tx, &exhausted).await?;

        self.effects.notice = Some(self.notice).filter(|notice| *notice != Notice::default());
        Ok(self.effects)
    }
}
