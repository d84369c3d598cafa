//! What the end of an attempt means for its delivery, be the attempt a request or a lease.

use tidings_engine::{
    ErrorCode, NextStep, Time,
    health::{Observation, ReceiverSignal},
    outage::Setback,
};
use tidings_store::{Attempt, Delivery, Outcome, RequeueState};

use crate::directory::Target;

/// How an attempt has ended. The members of a batch share one.
#[derive(Clone)]
pub(crate) struct Ending {
    pub attempt: Attempt,
    /// `None` for a success.
    pub error_code: Option<ErrorCode>,
    pub signal: Option<ReceiverSignal>,
    pub ended_at: Time,
    /// From 0 to 1: how much of the jitter is added to the delay before a retry.
    pub jitter: f64,
}

/// Returns how many of a delivery's attempts are part of its present retry schedule.
pub(crate) fn scheduled_attempts(delivery: &Delivery, requeue_state: RequeueState) -> u32 {
    // A resend of a delivery that had ended is one attempt, with no retries.
    if requeue_state.is_resend_of_ended {
        return u32::MAX;
    }
    delivery
        .attempt_count
        .saturating_sub(requeue_state.off_schedule_attempts)
}

/// Decides what comes next for a delivery, which is given as it was before the attempt.
pub(crate) fn conclude(
    target: &Target,
    mut delivery: Delivery,
    requeue_state: RequeueState,
    ending: Ending,
) -> Outcome {
    let Ending {
        attempt,
        error_code,
        signal,
        ended_at,
        jitter,
    } = ending;
    let succeeded = error_code.is_none();
    let is_resend = requeue_state.is_resend_of_ended;
    let earlier_attempts = scheduled_attempts(&delivery, requeue_state);
    let next = target
        .policy
        .next_step(earlier_attempts, error_code, ended_at, jitter)
        .apply_signal(signal);

    let endpoint = &target.endpoint.id;
    let status = attempt.response_code;
    // What a worker says of a delivery may repeat its event.
    let error = attempt
        .error
        .as_ref()
        .filter(|_| error_code != Some(ErrorCode::Rejected));
    tracing::debug!(%endpoint, delivery = %delivery.id, status, ?next, error, "attempt");

    delivery.attempt_count += 1;
    delivery.max_attempts = (requeue_state.off_schedule_attempts + target.policy.max_attempts())
        .max(delivery.attempt_count);
    let would_undo_success = is_resend && delivery.error_code.is_none() && !succeeded;
    if !would_undo_success {
        delivery.response_code = status;
        delivery.error_code = error_code;
        delivery.last_error = attempt.error.clone();
    }

    let exhausted = next == NextStep::Exhausted && !is_resend;
    let is_setback = !succeeded && requeue_state.ticket == 0;
    let observation = Observation {
        generation: target.endpoint.generation,
        ended_at,
        succeeded,
        // Deactivation spares Tidings a dead receiver. A pull endpoint costs nothing while nobody asks,
        // and its backlog must wait for its workers.
        exhausted: exhausted && !target.endpoint.is_pull(),
        signal,
        is_routine: target.routine_successes.classify(succeeded, ended_at),
        setback: is_setback.then_some(Setback {
            sequence: delivery.sequence,
            is_first_attempt: delivery.attempt_count == 1,
            is_exhausted: exhausted,
        }),
        replays_on_recovery: target.endpoint.replay_on_recovery,
    };
    Outcome {
        delivery,
        attempt: Some(attempt),
        error_code,
        next,
        requeue_state,
        observation: Some(observation),
        batch: None,
        spent_rate: None,
    }
}

/// Ends a delivery without an attempt.
pub(crate) fn give_up(
    mut delivery: Delivery,
    requeue_state: RequeueState,
    reason: ErrorCode,
) -> Outcome {
    delivery.error_code = Some(reason);
    delivery.last_error = None;
    Outcome {
        delivery,
        attempt: None,
        error_code: None,
        next: NextStep::Exhausted,
        requeue_state,
        observation: None,
        batch: None,
        spent_rate: None,
    }
}
