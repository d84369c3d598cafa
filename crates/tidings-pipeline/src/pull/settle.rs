//! The first half of a round: what workers have said of their leases, and the leases that have run out.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use tidings_engine::{
    ErrorCode, NextStep, Time,
    key_order::OrderKey,
    pull::{Lease, Receipt, Settlement, Verdict},
};
use tidings_store::{
    Attempt, Delivery, Outcome, REJECTED_MESSAGE, ReceiptedDelivery, RequeueState, Result,
    Visibility,
};

use super::{
    request::{Request, Settle},
    round::Round,
};
use crate::outcome::{self, Ending};

const RAN_OUT: &str = "The lease ran out before a worker acknowledged the delivery";

/// What the store had of each delivery at the start of the round, by sequence.
type Deliveries = BTreeMap<i64, ReceiptedDelivery>;

impl Round<'_> {
    /// Returns the stale receipts of each request.
    pub async fn settle(&mut self, requests: &[Request]) -> Result<Vec<Vec<Receipt>>> {
        let run_out = self.run_out().await?;
        let deliveries = self.read_deliveries(requests, &run_out).await?;

        let mut judged = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            let Request::Settle(settle) = request else {
                continue;
            };
            let mut seen = HashSet::new();
            for &receipt in settle
                .receipts
                .iter()
                .filter(|&&receipt| seen.insert(receipt))
            {
                let state = deliveries[&receipt.sequence()].state(receipt.delivery);
                judged.push((
                    index,
                    settle,
                    receipt,
                    self.leases.judge(receipt, settle.settlement, state),
                ));
            }
        }

        let mut stale = vec![Vec::new(); requests.len()];
        let mut outcomes = Vec::new();
        for (index, settle, receipt, verdict) in judged {
            let delivery = &deliveries[&receipt.sequence()];
            let is_stale = match (verdict, settle.settlement) {
                (Verdict::Repeated, _) => false,
                (Verdict::Stale, _) => {
                    self.drop_lease_of_ended(receipt, delivery);
                    true
                }
                (Verdict::Held(lease), Settlement::Extend(duration)) => {
                    self.leases.extend(lease.sequence, duration, self.time());
                    false
                }
                (Verdict::Late, Settlement::Extend(duration)) => {
                    let key = self.key_of(receipt.sequence()).await?;
                    !self
                        .leases
                        .grant(Lease::new(receipt, key, duration, self.time()))
                }
                (Verdict::Held(lease), _) => {
                    outcomes.extend(self.ack_or_nack(lease, settle, delivery));
                    false
                }
                (Verdict::LateForExhausted, _) => {
                    self.tx
                        .acknowledge_exhausted(self.endpoint.serial, receipt, self.now)
                        .await?;
                    false
                }
                (Verdict::Late, _) => {
                    let lapsed = Lease::new(receipt, None, Duration::ZERO, self.time());
                    outcomes.extend(self.ack_or_nack(lapsed, settle, delivery));
                    false
                }
            };
            if is_stale {
                stale[index].push(receipt);
            }
        }

        // A receipt that has come only just too late has still ended or extended its lease.
        let still_run_out = self.leases.run_out(self.now, &[]);
        for lease in still_run_out
            .into_iter()
            .filter(|lease| run_out.contains(&lease.sequence))
        {
            let failure = Some((ErrorCode::Timeout, RAN_OUT));
            outcomes.extend(self.end(lease, failure, lease.ends_at, &deliveries[&lease.sequence]));
        }

        let corrections = outcomes.iter().filter(|outcome| outcome.attempt.is_none());
        let corrected: Vec<_> = corrections.map(|outcome| &outcome.delivery).collect();
        self.tx.correct_last_attempts(&corrected, self.now).await?;
        self.record(outcomes).await?;
        Ok(stale)
    }

    /// Returns the sequences of the leases that have run out, and that are this node's to end.
    async fn run_out(&self) -> Result<BTreeSet<i64>> {
        let mut leases = self.leases.run_out(self.now, &[]);
        if leases.iter().any(|lease| lease.node != self.node.0) {
            leases = self
                .leases
                .run_out(self.now, &self.tx.other_nodes(self.node).await?);
        }
        Ok(leases.iter().map(|lease| lease.sequence).collect())
    }

    /// Reads the deliveries that the requests name, and those whose leases have run out.
    async fn read_deliveries(
        &self,
        requests: &[Request],
        run_out: &BTreeSet<i64>,
    ) -> Result<Deliveries> {
        let named = requests
            .iter()
            .flat_map(Request::receipts)
            .map(|receipt| receipt.sequence());
        let sequences = Vec::from_iter(
            named
                .chain(run_out.iter().copied())
                .collect::<BTreeSet<_>>(),
        );

        let epoch = self.target.endpoint.epoch;
        let found = self
            .tx
            .receipted_deliveries(self.endpoint.serial, epoch, &sequences)
            .await?;
        Ok(sequences.into_iter().zip(found).collect())
    }

    async fn key_of(&self, sequence: i64) -> Result<Option<OrderKey>> {
        let Some(order_by) = self.target.endpoint.order_by else {
            return Ok(None);
        };
        let event = self
            .tx
            .event(self.endpoint.organization, sequence, &Visibility::ALL)
            .await?;
        Ok(event.and_then(|event| event.order_key(order_by)))
    }

    /// A delivery that was given up or erased under its lease keeps that lease until its worker lets go.
    fn drop_lease_of_ended(&mut self, receipt: Receipt, delivery: &ReceiptedDelivery) {
        if !matches!(delivery, ReceiptedDelivery::Waiting(..)) {
            self.leases.end(receipt.sequence(), receipt.attempt);
        }
    }

    /// Ends a lease with an `ack` or a `nack`.
    fn ack_or_nack(
        &mut self,
        lease: Lease,
        settle: &Settle,
        delivery: &ReceiptedDelivery,
    ) -> Option<Outcome> {
        let Settlement::Nack { delay } = settle.settlement else {
            return self.end(lease, None, self.now, delivery);
        };
        let message = settle.error.as_deref().unwrap_or(REJECTED_MESSAGE);
        let mut outcome = self.end(
            lease,
            Some((ErrorCode::Rejected, message)),
            self.now,
            delivery,
        )?;
        if let (NextStep::RetryAt(due), Some(delay)) = (&mut outcome.next, delay) {
            *due = self.now + delay;
        }
        Some(outcome)
    }

    /// Ends a lease, and returns its outcome unless its delivery no longer waits.
    fn end(
        &mut self,
        lease: Lease,
        failure: Option<(ErrorCode, &str)>,
        ended_at: Time,
        delivery: &ReceiptedDelivery,
    ) -> Option<Outcome> {
        self.leases.end(lease.sequence, lease.attempt);
        let ReceiptedDelivery::Waiting(delivery, requeue_state) = delivery else {
            return None;
        };

        let ending = Ending {
            attempt: Attempt {
                started_at: lease.started_at,
                duration_ms: ended_at
                    .since(lease.started_at)
                    .as_millis()
                    .try_into()
                    .unwrap_or(u32::MAX),
                response_code: None,
                response_body: None,
                error: failure.map(|(_, message)| message.into()),
                generation: Some(self.target.endpoint.generation),
            },
            error_code: failure.map(|(code, _)| code),
            signal: None,
            ended_at,
            jitter: rand::random(),
        };
        let before = Delivery {
            attempt_count: lease.attempt - 1,
            ..delivery.clone()
        };
        // A resend or a replay during the lease has given the delivery another ticket.
        self.has_freed_requeued |= requeue_state.ticket != lease.ticket;
        let requeue_state = RequeueState {
            ticket: lease.ticket,
            ..*requeue_state
        };
        let mut outcome = outcome::conclude(&self.target, before, requeue_state, ending);

        let is_recorded_already = delivery.attempt_count >= lease.attempt;
        if is_recorded_already {
            outcome.attempt = None;
        }
        Some(outcome)
    }
}
