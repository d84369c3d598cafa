//! What one commit writes, and the transaction that writes it.

use std::{collections::BTreeMap, time::Duration};

use tidings_engine::{NextStep, OrganizationSerial};
use tidings_events::{accepted::Accepted, error::Result, idempotency::RequestKey};
use tidings_store::{Outcome, PaceOwner, SpentRate, StoreError, Then, Tx, join_queries};
use tokio::sync::oneshot;

use super::ledger::KeyLedger;
use crate::{
    append::{Addition, Appender, Batch, EventWriter, Handover, Postponement},
    cluster::Cluster,
    effects::Effects,
    quota::QuotaPermit,
};

/// A failed attempt writes about this many rows, apart from its response.
const FAILURE_ROWS: usize = 3;
/// When sizing a commit, this many bytes of a response count as one row.
const RESPONSE_BYTES_PER_ROW: usize = 1024;

/// One request's events, ready for their transaction.
pub(super) struct Publication {
    pub batch: Batch,
    /// Whether the events came as a batch, which may also have just one.
    pub is_batch: bool,
    pub key: Option<RequestKey>,
}

pub(super) struct Request {
    pub organization: OrganizationSerial,
    pub publication: Box<Publication>,
    /// About how many rows it will write.
    pub rows: usize,
    pub _permit: QuotaPermit,
    pub reply: oneshot::Sender<Reply>,
}

/// What a transaction has made of one request.
pub(super) enum Verdict {
    Answered(Result<Vec<Accepted>>),
    Postponed(Postponement),
}

/// A verdict as the publisher gets it.
pub(super) enum Reply {
    Answered(Result<Vec<Accepted>>),
    Postponed(Box<Publication>, Postponement),
}

impl Request {
    pub fn answer(self, verdict: Verdict) {
        let reply = match verdict {
            Verdict::Answered(result) => Reply::Answered(result),
            Verdict::Postponed(postponement) => Reply::Postponed(self.publication, postponement),
        };
        // The publisher may have hung up.
        let _ = self.reply.send(reply);
    }
}

/// Estimates the work of recording an outcome, in rows written.
pub(super) fn outcome_rows(outcome: &Outcome) -> usize {
    let response = outcome
        .attempt
        .as_ref()
        .and_then(|attempt| attempt.response_body.as_ref());
    let response_rows = response.map_or(0, Vec::len) / RESPONSE_BYTES_PER_ROW;
    match outcome.next {
        NextStep::Success => 1 + response_rows,
        _ => FAILURE_ROWS + response_rows,
    }
}

/// Adds up what the outcomes' attempts have spent of the plans' rates that pull endpoints share.
fn spent_rates(outcomes: &[Outcome]) -> Vec<SpentRate> {
    let mut by_organization = BTreeMap::new();
    for outcome in outcomes {
        let Some(rate) = outcome.spent_rate else {
            continue;
        };
        let organization = outcome.delivery.organization;
        let owner = PaceOwner {
            organization,
            endpoint: None,
        };
        by_organization
            .entry(organization)
            .or_insert(SpentRate {
                owner,
                rate,
                attempts: 0,
            })
            .attempts += 1;
    }
    by_organization.into_values().collect()
}

pub(super) struct Group {
    pub requests: Vec<Request>,
    pub outcomes: Vec<Outcome>,
}

pub(super) struct Written {
    /// One for each request.
    pub verdicts: Vec<Verdict>,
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

    /// Divides the time that the group's transaction has taken among its members, by their rows.
    pub fn charges(
        &self,
        elapsed: Duration,
    ) -> impl Iterator<Item = (OrganizationSerial, Duration)> {
        let requests = self
            .requests
            .iter()
            .map(|request| (request.organization, request.rows));
        let outcomes = self
            .outcomes
            .iter()
            .map(|outcome| (outcome.delivery.organization, outcome_rows(outcome)));
        let mut members: Vec<_> = requests.chain(outcomes).collect();
        let total_rows: usize = members.iter().map(|(_, rows)| rows).sum();

        members.dedup_by(|(organization, rows), (previous, previous_rows)| {
            let is_same = organization == previous;
            if is_same {
                *previous_rows += *rows;
            }
            is_same
        });
        let row_time = elapsed / total_rows.max(1) as u32;
        members
            .into_iter()
            .map(move |(organization, rows)| (organization, row_time * rows as u32))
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
        if self.outcomes.is_empty() {
            let (verdicts, handovers) = self.append_requests(tx, writer, Then::Commit).await?;
            let effects = Effects::of_appending(handovers);
            return Ok(Written { verdicts, effects });
        }

        // Without a lease the outcomes are dropped, and the next holder makes the attempts again.
        let may_record = cluster.fence(tx).await?;
        let outcomes = if may_record { &self.outcomes[..] } else { &[] };

        let (recorded, (verdicts, mut handovers)) = join_queries(
            tx.record_outcomes(outcomes),
            self.append_requests(tx, writer, Then::Continue),
        )
        .await?;
        tx.spend_rates(&spent_rates(outcomes), writer.clock.now())
            .await?;
        handovers.extend(writer.report_exhausted(tx, &recorded.exhausted).await?);

        let effects = Effects {
            is_endpoint_watch_due: recorded.is_watch_due,
            ..Effects::of_appending(handovers)
        };
        Ok(Written { verdicts, effects })
    }

    async fn append_requests(
        &self,
        tx: &Tx,
        writer: &EventWriter,
        then: Then,
    ) -> Result<(Vec<Verdict>, Vec<Handover>), StoreError> {
        let mut batches = Vec::with_capacity(self.requests.len());
        let mut keys = Vec::new();
        for Request {
            organization,
            publication,
            ..
        } in &self.requests
        {
            batches.push((*organization, &publication.batch.drafts[..]));
            if let Some(key) = &publication.key {
                keys.push((*organization, key.name.as_str()));
            }
        }

        // A key's stored answer may be large, so each is read only once.
        keys.sort_unstable();
        keys.dedup();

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

        let mut verdicts = Vec::with_capacity(self.requests.len());
        for &Request {
            organization,
            ref publication,
            ..
        } in &self.requests
        {
            if let Some(key) = &publication.key
                && let Some(earlier) = ledger.earlier_result(organization, key)
            {
                verdicts.push(Verdict::Answered(earlier));
                continue;
            }

            let verdict = match appender.add(organization, &publication.batch).await? {
                Addition::Accepted(accepted) => {
                    if let Some(key) = &publication.key {
                        ledger.record(organization, key, &accepted, publication.is_batch, now);
                    }
                    Verdict::Answered(Ok(accepted))
                }
                Addition::Rejected { index, error } if publication.is_batch => {
                    Verdict::Answered(Err(error.at_index(index)))
                }
                Addition::Rejected { error, .. } => Verdict::Answered(Err(error)),
                Addition::Postponed(postponement) => Verdict::Postponed(postponement),
            };
            verdicts.push(verdict);
        }

        let handovers = appender.finish_with_keys(ledger.unwritten(), then).await?;
        Ok((verdicts, handovers))
    }
}
