//! Recording how attempts ended.
//!
//! An outcome normally decides what becomes of its delivery: it sets the next retry, or moves the
//! delivery from `waiting` to `ended`. But a delivery may have been cut off, expired, deleted or
//! queued anew while its attempt was in flight. The attempt is then still recorded if the delivery
//! still has a row, and a success still counts, but nothing is scheduled.

use std::{collections::BTreeSet, sync::LazyLock};

use tidings_engine::{
    ErrorCode, NextStep, Time, batch::BatchKey, health::Observation, key_order::KeyQueue,
    scheduler::Rate,
};

use super::key_order::range_of;
use crate::{
    Delivery, Record, RequeueState, Result, Tx,
    sql::{Param, join_queries, params, record},
};

/// The longest response that is stored in a delivery's own row. A longer one would make the rows of
/// `ended` large, so it goes to `attempts`.
const MAX_INLINE_RESPONSE_BYTES: usize = 128;

/// The columns of `ended` that hold an [inline attempt](Outcome::inline_attempt).
pub(super) const INLINE_ATTEMPT_COLUMNS: &[&str] = &[
    "first_started_at",
    "first_duration_ms",
    "first_response",
    "first_generation",
];

record! {
    pub struct Attempt in "attempts" {
        pub started_at: Time,
        pub duration_ms: u32,
        pub response_code: Option<u16>,
        pub response_body: Option<Vec<u8>>,
        pub error: Option<String>,
        /// The endpoint's generation when the attempt began. Format version 3 did not store it.
        pub generation: Option<i64>,
    }
}

/// How an attempt ended, and what is to become of its delivery.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The delivery as it stands after the attempt.
    pub delivery: Delivery,
    /// The attempt. It is `None` if the delivery was given up without one, or if this corrects the
    /// outcome of a lease whose attempt is stored already.
    pub attempt: Option<Attempt>,
    /// The attempt's error code. It can differ from the delivery's, because a delivery that has
    /// succeeded does not take the error of a resend that fails.
    pub error_code: Option<ErrorCode>,
    pub next: NextStep,
    /// What resends and replays had done to the delivery when it was read for this attempt.
    pub requeue_state: RequeueState,
    /// What the attempt shows of the endpoint's health.
    pub observation: Option<Observation>,
    pub batch: Option<BatchMembership>,
    /// The plan's rate, if the attempt has spent it and the organization's pull endpoints share it.
    pub spent_rate: Option<Rate>,
}

/// The batch in which an attempt was made.
#[derive(Clone, Copy, Debug)]
pub struct BatchMembership {
    pub key: BatchKey,
    /// The member whose attempt has the receiver's answer. The others' attempts have none of their own.
    pub first_sequence: i64,
}

/// What followed from recording some outcomes.
pub struct RecordedOutcomes<'a> {
    /// Whether an endpoint is now due to be deactivated, or has come to the end of an outage.
    pub is_watch_due: bool,
    /// The outcomes with which a waiting delivery became exhausted.
    pub exhausted: Vec<&'a Outcome>,
}

impl Outcome {
    /// Returns the attempt if it is to be stored in the delivery's own row, as a first attempt is
    /// when it succeeds with a short response.
    fn inline_attempt(&self) -> Option<&Attempt> {
        let attempt = self.attempt.as_ref()?;
        let response_bytes = attempt.response_body.as_ref().map_or(0, Vec::len);
        let succeeded_at_once = self.next == NextStep::Success && self.delivery.attempt_count == 1;

        if succeeded_at_once && response_bytes <= MAX_INLINE_RESPONSE_BYTES {
            Some(attempt)
        } else {
            None
        }
    }

    /// Whether the delivery succeeded at once and was never resent or replayed, so that its one row
    /// says all there is to say of it.
    pub(super) fn is_plain_success(&self) -> bool {
        self.inline_attempt().is_some() && self.requeue_state.ticket == 0
    }

    /// Returns the parameters that name the delivery's row: its endpoint and its sequence.
    fn delivery_key(&self) -> Vec<Param<'_>> {
        params![self.delivery.endpoint, self.delivery.sequence].to_vec()
    }

    /// Returns the delivery's key, followed by the ticket with which it was read.
    fn ticket_key(&self) -> Vec<Param<'_>> {
        let delivery = &self.delivery;
        params![
            delivery.endpoint,
            delivery.sequence,
            self.requeue_state.ticket
        ]
        .to_vec()
    }

    /// Returns the delivery's columns for `ended`, followed by those of its inline attempt.
    pub(super) fn ended_row(&self) -> Vec<Param<'_>> {
        match self.inline_attempt() {
            Some(attempt) => self.delivery.values_and(params![
                attempt.started_at,
                attempt.duration_ms,
                attempt.response_body,
                attempt.generation
            ]),
            None => self
                .delivery
                .values_and(&[Param::Null, Param::Null, Param::Null, Param::Null]),
        }
    }
}

struct UpdatedDeliveries<'a> {
    /// The outcomes with which a waiting delivery became exhausted.
    exhausted: Vec<&'a Outcome>,
    /// The outcomes that were counted, and no longer decided what became of their delivery.
    late: Vec<&'a Outcome>,
}

/// Outcomes, divided by whether a step of the recording took effect for them.
#[derive(Default)]
struct StepResult<'a> {
    applied: Vec<&'a Outcome>,
    unapplied: Vec<&'a Outcome>,
}

impl<'a> StepResult<'a> {
    fn add(&mut self, outcome: &'a Outcome, is_applied: bool) {
        if is_applied {
            self.applied.push(outcome);
        } else {
            self.unapplied.push(outcome);
        }
    }
}

impl Tx {
    /// Records the outcomes in their deliveries, and in their endpoints' health and last failure.
    pub async fn record_outcomes<'a>(
        &self,
        outcomes: &'a [Outcome],
    ) -> Result<RecordedOutcomes<'a>> {
        let update_endpoints = join_queries(
            self.update_health(outcomes),
            self.record_last_failures(outcomes),
        );
        let update_deliveries = self.update_deliveries(outcomes);
        let ((is_watch_due, ()), UpdatedDeliveries { exhausted, late }) =
            join_queries(update_endpoints, update_deliveries).await?;
        self.drop_late_answers(&late).await?;

        Ok(RecordedOutcomes {
            is_watch_due,
            exhausted,
        })
    }

    /// Applies the outcomes to their deliveries and stores the attempts.
    async fn update_deliveries<'a>(
        &self,
        outcomes: &'a [Outcome],
    ) -> Result<UpdatedDeliveries<'a>> {
        let (to_retry, to_end): (Vec<_>, Vec<_>) = outcomes
            .iter()
            .partition(|outcome| matches!(outcome.next, NextStep::RetryAt(_)));
        let retries = self.schedule_retries(&to_retry).await?;
        let endings = self.end_deliveries(&to_end).await?;

        let mut recorded = [&retries.applied[..], &endings.applied].concat();
        let mut needs_attempt_row = retries.applied;
        let mut exhausted = Vec::new();
        for outcome in endings.applied {
            if outcome.next == NextStep::Exhausted {
                exhausted.push(outcome);
            }
            if outcome.inline_attempt().is_none() {
                needs_attempt_row.push(outcome);
            }
        }

        let mut unapplied = retries.unapplied;
        unapplied.extend(endings.unapplied);
        let mut counted = Vec::new();
        if !unapplied.is_empty() {
            counted = self.count_attempts(unapplied).await?;
            self.keep_late_successes(&counted).await?;
            needs_attempt_row.extend(&counted);
            recorded.extend(&counted);
        }

        join_queries(
            self.insert_attempts(&needs_attempt_row),
            self.count_attempts_in_usage(&recorded),
        )
        .await?;
        Ok(UpdatedDeliveries {
            exhausted,
            late: counted,
        })
    }

    /// Sets the next retry of each delivery that is still waiting with the outcome's ticket. Every
    /// outcome must ask for a retry. One that is recorded already does not apply again.
    async fn schedule_retries<'a>(&self, outcomes: &[&'a Outcome]) -> Result<StepResult<'a>> {
        let sql = "UPDATE waiting SET attempt_count = ?3, max_attempts = ?4, response_code = ?5,
                   error_code = ?6, last_error = ?7, due_at = ?8, retry_delay = ?10, batch = ?11
                   WHERE endpoint = ?1 AND sequence = ?2 AND ticket = ?9
                   AND NOT (attempt_count = ?3 AND due_at + 0 = ?8)";
        let mut sets = Vec::new();
        for outcome in outcomes {
            let NextStep::RetryAt(due_at) = &outcome.next else {
                continue;
            };
            let ended_at = outcome
                .observation
                .map_or(*due_at, |observation| observation.ended_at);
            let delay_ms = due_at.0 - ended_at.0;

            let delivery = &outcome.delivery;
            let values: &[Param<'_>] = params![
                delivery.endpoint,
                delivery.sequence,
                delivery.attempt_count,
                delivery.max_attempts,
                delivery.response_code,
                delivery.error_code,
                delivery.last_error,
                *due_at,
                outcome.requeue_state.ticket
            ];
            let batch = outcome
                .batch
                .map_or(Param::Null, |batch| Param::Integer(batch.key.0));
            sets.push([values, &[Param::Integer(delay_ms), batch]].concat());
        }
        let were_waiting = self.execute_each(sql, sets).await?;

        let mut result = StepResult::default();
        for (&outcome, was_waiting) in outcomes.iter().zip(were_waiting) {
            result.add(outcome, was_waiting);
        }
        Ok(result)
    }

    /// Moves each delivery to `ended` if it is still waiting with the outcome's ticket.
    async fn end_deliveries<'a>(&self, outcomes: &[&'a Outcome]) -> Result<StepResult<'a>> {
        static INSERT_ENDED: LazyLock<String> =
            LazyLock::new(|| Delivery::insert_into("ended", INLINE_ATTEMPT_COLUMNS));

        let were_waiting = self.remove_waiting(outcomes).await?;

        let mut result = StepResult::default();
        for (&outcome, was_waiting) in outcomes.iter().zip(were_waiting) {
            // A delivery that was resent after it had ended never left `ended`, so it does not
            // move.
            result.add(
                outcome,
                was_waiting && !outcome.requeue_state.is_resend_of_ended,
            );
        }

        let mut rows = Vec::new();
        let mut expired_keys = Vec::new();
        for outcome in self.add_to_run(&result.applied).await? {
            rows.push(outcome.ended_row());
            if outcome.delivery.error_code == Some(ErrorCode::Expired) {
                expired_keys.push(outcome.delivery_key());
            }
        }
        self.execute_each(&INSERT_ENDED, rows).await?;

        // The record of an expired delivery outlives its event, so it keeps the event's id.
        let sql = "UPDATE ended SET (expired_event_id, plan_days) =
                   (SELECT id, plan_days FROM events
                    WHERE organization = ended.organization AND sequence = ended.sequence)
                   WHERE endpoint = ?1 AND sequence = ?2";
        self.execute_each(sql, expired_keys).await?;
        Ok(result)
    }

    /// Deletes each outcome's row of `waiting` if it still has the outcome's ticket, and says which
    /// had one. A success is counted for the replay that the row names, and the next delivery in the
    /// row's key queue is released.
    async fn remove_waiting(&self, outcomes: &[&Outcome]) -> Result<Vec<bool>> {
        const HAS_TICKET: &str = "endpoint = ?1 AND sequence = ?2 AND ticket = ?3";

        // The usual delivery belongs to no replay and to no key queue, and costs only this one statement.
        let sql = format!(
            "DELETE FROM waiting WHERE {HAS_TICKET} AND replay IS NULL AND key_queue IS NULL"
        );
        let keys = outcomes
            .iter()
            .map(|outcome| outcome.ticket_key())
            .collect();
        let mut were_waiting = self.execute_each(&sql, keys).await?;

        let others: Vec<usize> = (0..outcomes.len())
            .filter(|&index| !were_waiting[index])
            .collect();
        if others.is_empty() {
            return Ok(were_waiting);
        }

        // Both are read now, since the delivery may have got either during its attempt.
        let keys: Vec<_> = others
            .iter()
            .map(|&index| outcomes[index].ticket_key())
            .collect();
        let sql = format!("SELECT replay, key_queue FROM waiting WHERE {HAS_TICKET}");
        let rows: Vec<Option<(Option<i64>, Option<KeyQueue>)>> =
            self.query_optional_each(&sql, keys.clone()).await?;
        let sql = format!("DELETE FROM waiting WHERE {HAS_TICKET}");
        let were_removed = self.execute_each(&sql, keys).await?;

        let mut successes = Vec::new();
        let mut queues = BTreeSet::new();
        for ((index, row), was_removed) in others.into_iter().zip(rows).zip(were_removed) {
            let (replay, queue) = row.unwrap_or_default();
            queues.extend(queue.map(|queue| (outcomes[index].delivery.endpoint, queue)));
            were_waiting[index] = was_removed;
            if was_removed && outcomes[index].next == NextStep::Success {
                successes.extend(replay);
            }
        }
        join_queries(
            self.count_replay_successes(successes),
            self.release_heads(&queues),
        )
        .await?;
        Ok(were_waiting)
    }

    /// Counts attempts that do not decide what becomes of their delivery, in whichever table has
    /// the delivery. Returns the outcomes that were counted.
    async fn count_attempts<'a>(&self, mut outcomes: Vec<&'a Outcome>) -> Result<Vec<&'a Outcome>> {
        const COUNT_ATTEMPT: &str = "attempt_count = ?3, response_code = ?4,
            max_attempts = CASE WHEN max_attempts < ?3 THEN ?3 ELSE max_attempts END,
            error_code = CASE WHEN ?7 THEN ?5 ELSE error_code END,
            last_error = CASE WHEN ?7 THEN ?6 ELSE last_error END
            WHERE endpoint = ?1 AND sequence = ?2 AND attempt_count < ?3";

        outcomes.retain(|outcome| outcome.attempt.is_some());

        let mut sets = Vec::new();
        for Outcome {
            delivery,
            requeue_state,
            ..
        } in &outcomes
        {
            // The reason why a delivery was given up says more than how its last attempt failed. So
            // only a success, or the resend of an ended delivery, replaces the stored error.
            let replaces_error = requeue_state.is_resend_of_ended || delivery.error_code.is_none();
            let values: &[Param<'_>] = params![
                delivery.endpoint,
                delivery.sequence,
                delivery.attempt_count,
                delivery.response_code,
                delivery.error_code,
                delivery.last_error
            ];
            sets.push([values, &[Param::Bool(replaces_error)]].concat());
        }

        let sql = format!("UPDATE ended SET {COUNT_ATTEMPT}");
        let counted_in_ended = self.execute_each(&sql, sets.clone()).await?;
        let sql = format!("UPDATE waiting SET uncounted = uncounted + 1, {COUNT_ATTEMPT}");
        let counted_in_waiting = self.execute_each(&sql, sets).await?;

        let mut counted = Vec::new();
        for (index, outcome) in outcomes.into_iter().enumerate() {
            if counted_in_ended[index] || counted_in_waiting[index] {
                counted.push(outcome);
            }
        }
        Ok(counted)
    }

    /// Ends each delivery that was queued anew during an attempt which then succeeded. Its row of
    /// `waiting` stays, but becomes the resend of an ended delivery.
    async fn keep_late_successes(&self, counted: &[&Outcome]) -> Result<()> {
        const IS_REQUEUED: &str = "endpoint = ?1 AND sequence = ?2 AND NOT extra";

        let mut keys = Vec::new();
        let mut ranges = Vec::new();
        for outcome in counted {
            if outcome.next == NextStep::Success && !outcome.requeue_state.is_resend_of_ended {
                keys.push(outcome.delivery_key());
                ranges.push(range_of(
                    outcome.delivery.endpoint,
                    outcome.delivery.sequence,
                ));
            }
        }
        self.leave_key_queues(ranges).await?;

        let columns = Delivery::COLUMNS.join(", ");
        let sql = format!(
            "INSERT INTO ended ({columns}) SELECT {columns} FROM waiting WHERE {IS_REQUEUED}"
        );
        self.execute_each(&sql, keys.clone()).await?;

        let sql = format!("SELECT replay FROM waiting WHERE {IS_REQUEUED} AND replay IS NOT NULL");
        let replays: Vec<Option<i64>> = self.query_optional_each(&sql, keys.clone()).await?;
        self.count_replay_successes(replays.into_iter().flatten().collect())
            .await?;

        let sql = format!(
            "UPDATE waiting SET extra = TRUE, aside = TRUE, replayed = FALSE, replay = NULL, batch = NULL
             WHERE {IS_REQUEUED}"
        );
        self.execute_each(&sql, keys).await?;
        Ok(())
    }

    /// Takes the receiver's answer out of each attempt whose event was erased while it was in flight.
    async fn drop_late_answers(&self, counted: &[&Outcome]) -> Result<()> {
        let sql = "SELECT 1 FROM events WHERE organization + 0 = ?1 AND sequence = ?2 AND erased";
        let event_keys = counted
            .iter()
            .map(|outcome| {
                params![outcome.delivery.organization, outcome.delivery.sequence].to_vec()
            })
            .collect();
        let erased: Vec<Option<i64>> = self.query_optional_each(sql, event_keys).await?;

        let mut deliveries = Vec::new();
        for (Outcome { delivery, .. }, erased) in counted.iter().zip(erased) {
            if erased.is_some() {
                deliveries.push((delivery.endpoint, delivery.sequence));
            }
        }
        self.drop_answers(&deliveries).await
    }

    async fn insert_attempts(&self, outcomes: &[&Outcome]) -> Result<()> {
        // An attempt may be stored already, because recording is repeated when the result of a
        // commit is unknown.
        static INSERT_ATTEMPT: LazyLock<String> = LazyLock::new(|| {
            let more_columns = [
                "endpoint",
                "sequence",
                "number",
                "organization",
                "answer_in",
            ];
            Attempt::insert_into("attempts", &more_columns) + " ON CONFLICT DO NOTHING"
        });

        let mut rows = Vec::new();
        for outcome in outcomes {
            let Some(attempt) = &outcome.attempt else {
                continue;
            };
            let delivery = &outcome.delivery;
            let key = params![
                delivery.endpoint,
                delivery.sequence,
                delivery.attempt_count,
                delivery.organization
            ];
            let mut row = attempt.values_and(key);
            row.push(
                outcome
                    .batch
                    .map_or(Param::Null, |batch| Param::Integer(batch.first_sequence)),
            );
            rows.push(row);
        }
        self.execute_each(&INSERT_ATTEMPT, rows).await?;
        Ok(())
    }
}
