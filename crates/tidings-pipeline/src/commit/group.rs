//! What one commit writes, and the transaction that writes it.

use tidings_engine::OrganizationSerial;
use tidings_events::{accepted::Accepted, error::Result, publication::ParsedPublication};
use tidings_store::{Outcome, StoreError, Tx, join_queries};
use tokio::sync::oneshot;

use super::ledger::KeyLedger;
use crate::{
    append::{Appender, EventWriter, Exhaustion, Handover, RejectedDraft},
    cluster::Cluster,
    effects::Effects,
    quota::QuotaPermit,
};

/// What a publisher is told of its request.
pub(super) type PublishResult = Result<Vec<Accepted>>;

pub(super) struct Request {
    pub organization: OrganizationSerial,
    pub publication: ParsedPublication,
    /// About how many rows it will write.
    pub rows: usize,
    pub _permit: QuotaPermit,
    pub reply: oneshot::Sender<PublishResult>,
}

pub(super) struct Group {
    pub requests: Vec<Request>,
    pub outcomes: Vec<Outcome>,
}

pub(super) struct Written {
    /// One for each request.
    pub results: Vec<PublishResult>,
    /// Without the outcomes, which the group still owns.
    pub effects: Effects,
}

impl Group {
    pub fn len(&self) -> usize {
        self.requests.len() + self.outcomes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Takes the later half out of this group. Each half is smaller than a group of two or more.
    pub fn split_off_half(&mut self) -> Self {
        Self {
            requests: self.requests.split_off(self.requests.len().div_ceil(2)),
            outcomes: self.outcomes.split_off(self.outcomes.len() / 2),
        }
    }

    pub async fn write(
        &self,
        tx: &Tx,
        writer: &EventWriter,
        cluster: &Cluster,
    ) -> Result<Written, StoreError> {
        // Without a lease the outcomes are dropped, and the next holder makes the attempts again.
        let may_record = !self.outcomes.is_empty() && cluster.fence(tx).await?;
        let outcomes = if may_record { &self.outcomes[..] } else { &[] };

        let (recorded, (results, mut handovers)) = join_queries(
            tx.record_outcomes(outcomes),
            self.append_requests(tx, writer),
        )
        .await?;
        if !recorded.exhausted.is_empty() {
            let exhaustions =
                Exhaustion::tally_outcomes(tx, &recorded.exhausted, writer.clock.now()).await?;
            handovers.extend(writer.report_exhaustions(tx, &exhaustions).await?);
        }

        let effects = Effects {
            is_deactivation_due: recorded.should_deactivate,
            ..Effects::of_appending(handovers)
        };
        Ok(Written { results, effects })
    }

    async fn append_requests(
        &self,
        tx: &Tx,
        writer: &EventWriter,
    ) -> Result<(Vec<PublishResult>, Vec<Handover>), StoreError> {
        let mut batches = Vec::with_capacity(self.requests.len());
        let mut keys = Vec::new();
        for Request {
            organization,
            publication,
            ..
        } in &self.requests
        {
            batches.push((*organization, &publication.drafts[..]));
            if let Some(key) = &publication.key {
                keys.push((*organization, key.name.as_str()));
            }
        }

        let settings = writer.settings.get();
        let now = writer.clock.now();
        let mut appender = Appender::open(
            &writer.directory,
            &settings.event_defaults,
            tx,
            &batches,
            now,
        )
        .await?;
        let mut ledger = KeyLedger::load(tx, &keys).await?;

        let mut results = Vec::with_capacity(self.requests.len());
        for &Request {
            organization,
            ref publication,
            ..
        } in &self.requests
        {
            if let Some(key) = &publication.key
                && let Some(earlier) = ledger.earlier_result(organization, key)
            {
                results.push(earlier);
                continue;
            }

            let result = match appender.add(organization, &publication.drafts).await? {
                Ok(accepted) => Ok(accepted),
                Err(RejectedDraft { index, error }) if publication.is_batch => {
                    Err(error.at_index(index))
                }
                Err(RejectedDraft { error, .. }) => Err(error),
            };
            if let (Some(key), Ok(accepted)) = (&publication.key, &result) {
                ledger.record(organization, key, accepted, publication.is_batch, now);
            }
            results.push(result);
        }

        let (handovers, ()) = join_queries(appender.finish(), ledger.write(tx)).await?;
        Ok((results, handovers))
    }
}
