//! One attempt, and what it means for its delivery.

use std::{pin::pin, sync::Arc, time::Duration};

use tidings_engine::{
    ErrorCode, Next, Time,
    health::{Observation, Signal},
    scheduler::{Answer, Attempted, Hold},
};
use tidings_store::{Delivery, Event, Outcome, Turn};

use super::{Job, Report};
use crate::{
    app::App,
    directory::Target,
    egress::{Recipient, Reply},
};

/// An attempt that found no socket keeps its slot this long, so that they do not all try again at
/// once.
const PAUSE_AFTER_SHORTAGE: Duration = Duration::from_secs(1);

/// Gives up deliveries whose retention has ended.
pub(super) async fn expire(app: App, jobs: Vec<Job>) {
    for Job { delivery, turn, .. } in jobs {
        let delivery = Delivery {
            error_code: Some(ErrorCode::Expired),
            last_error: None,
            ..delivery
        };
        let outcome = Outcome {
            delivery,
            attempt: None,
            error_code: None,
            next: Next::Exhausted,
            turn,
            observation: None,
        };
        app.committer.record(outcome).await;
    }
}

pub(super) async fn run(
    app: App,
    target: Arc<Target>,
    Job {
        delivery,
        turn,
        event,
    }: Job,
) {
    let (organization, endpoint, sequence) =
        (delivery.organization, delivery.endpoint, delivery.sequence);
    let began = app.clock.steady();
    let mut reply = app
        .cluster
        .while_leased(pin!(send(&app, &target, &delivery, &event)))
        .await;
    if reply.take_if(|reply| reply.is_shortage()).is_some() {
        app.metrics.postponed.inc();
        // Each time that the count doubles, since thousands may be put off in a second.
        if let count = app.metrics.postponed.get()
            && count.is_power_of_two()
        {
            tracing::warn!(
                count,
                "attempts are being put off for lack of file descriptors or memory"
            );
        }
        tokio::time::sleep(PAUSE_AFTER_SHORTAGE).await;
    }
    let Some(reply) = reply else {
        return app
            .dispatcher
            .report(Report::Abandoned(organization, endpoint, sequence))
            .await;
    };
    let answer = answer(&reply);
    let outcome = conclude(&app, &target, delivery, turn, reply, began);
    drop(event);
    let hold = match outcome.observation {
        Some(Observation {
            generation,
            signal: Some(Signal::WaitUntil(until)),
            ..
        }) => Some(Hold { generation, until }),
        _ => None,
    };
    let attempted = Attempted {
        sequence,
        answer,
        has_ended: !matches!(outcome.next, Next::RetryAt(_)),
        hold,
    };
    // In this order, so that an ordered endpoint's outcomes are stored in order too, and a crash
    // repeats only a run.
    app.committer.record(outcome).await;
    app.dispatcher
        .report(Report::Attempted(organization, endpoint, attempted))
        .await;
}

pub async fn send(app: &App, target: &Target, delivery: &Delivery, event: &Event) -> Reply {
    // The receiver checks the timestamp against its own clock, so a correction of this machine's
    // must count at once.
    let signed_at = app.clock.wall();
    let recipient = target
        .recipient
        .get_or_init(|| Box::new(Recipient::new(&target.endpoint, &app.config(), &app.vault)));
    match &**recipient {
        Ok(recipient) => {
            app.egress
                .send(recipient, delivery, event, signed_at, target.policy.timeout)
                .await
        }
        Err(failure) => Reply {
            failure: Some(failure.clone()),
            ..Reply::default()
        },
    }
}

fn answer(reply: &Reply) -> Answer {
    match (&reply.failure, reply.status) {
        (Some(failure), _) if failure.code == ErrorCode::Timeout => Answer::TimedOut,
        (_, Some(_)) => Answer::Received,
        (_, None) => Answer::None,
    }
}

/// `began` is a steady time.
fn conclude(
    app: &App,
    target: &Target,
    mut delivery: Delivery,
    turn: Turn,
    reply: Reply,
    began: Time,
) -> Outcome {
    // Counted back from the present, since the node's time may have stepped during the attempt.
    let reading = app.clock.read();
    let elapsed = reading.steady.since(began);
    let started_at = reading.now - elapsed;
    // One that timed out ended at its deadline, however long it then waited for its turn.
    let ended_at = started_at + elapsed.min(target.policy.timeout);
    let error_code = reply.failure.as_ref().map(|failure| failure.code);
    let signal = app
        .config()
        .health
        .signal(reply.status, reply.retry_after.as_deref(), ended_at);
    let earlier = if turn.extra {
        u32::MAX
    } else {
        delivery.attempt_count.saturating_sub(turn.uncounted)
    };
    let next = target
        .policy
        .after(earlier, error_code, ended_at, rand::random())
        .heeding(signal);
    let attempt = reply.into_attempt(started_at, ended_at);

    let (endpoint, status, error) = (&target.endpoint.id, attempt.response_code, &attempt.error);
    tracing::debug!(%endpoint, delivery = %delivery.id, status, ?next, error, "attempt");
    if error_code == Some(ErrorCode::UnsafeDestination) {
        let message = "deliveries are being exhausted: --allow-network and --allow-http do not allow the destination";
        target
            .unsafe_warning
            .call_once(|| tracing::warn!(%endpoint, error, "{message}"));
    }

    delivery.attempt_count += 1;
    delivery.max_attempts =
        (turn.uncounted + target.policy.max_attempts()).max(delivery.attempt_count);
    // A resend that fails does not undo a success.
    if !turn.extra || delivery.error_code.is_some() || error_code.is_none() {
        (
            delivery.response_code,
            delivery.error_code,
            delivery.last_error,
        ) = (status, error_code, error.clone());
    }
    let (generation, exhausted) = (
        target.endpoint.generation,
        next == Next::Exhausted && !turn.extra,
    );
    let (succeeded, is_routine) = (
        error_code.is_none(),
        target.routine.covers(error_code.is_none(), ended_at),
    );
    let observation = Observation {
        generation,
        ended_at,
        succeeded,
        exhausted,
        signal,
        is_routine,
    };
    Outcome {
        delivery,
        attempt: Some(attempt),
        error_code,
        next,
        turn,
        observation: Some(observation),
    }
}
