//! One attempt, and what it means for its delivery.

use std::{pin::pin, sync::Arc};

use tidings_engine::{ErrorCode, Next, Time, scheduler::Answer};
use tidings_store::{Attempt, Delivery, Outcome};

use super::{Job, Report};
use crate::{
    app::App,
    directory::Target,
    egress::{Recipient, Reply},
};

pub(super) async fn run(app: App, target: Arc<Target>, job: Job, started_at: Time) {
    let (organization, endpoint) = (job.delivery.organization, job.delivery.endpoint);
    let (outcome, answer) = if job.delivery.created_at + app.config.retention <= started_at {
        let delivery = Delivery { error_code: Some(ErrorCode::Expired), last_error: None, ..job.delivery };
        (Outcome { delivery, attempt: None, next: Next::Exhausted }, Answer::None)
    } else {
        let Some(reply) = app.cluster.while_leased(pin!(send(&app, &target, &job, started_at))).await else {
            return app.dispatcher.report(Report::Abandoned(organization, endpoint, job.delivery.sequence)).await;
        };
        // One that timed out ended at its deadline, however long it then waited for its turn.
        conclude(job.delivery, &target, reply, started_at, app.clock.now().min(started_at + target.policy.timeout))
    };
    drop(job.event);
    app.dispatcher.report(Report::Attempted(organization, endpoint, answer)).await;
    app.committer.record(outcome).await;
}

async fn send(app: &App, target: &Target, job: &Job, now: Time) -> Reply {
    let recipient =
        target.recipient.get_or_init(|| Box::new(Recipient::new(&target.endpoint, &app.config, &app.vault)));
    match &**recipient {
        Ok(recipient) => app.egress.send(recipient, &job.delivery, &job.event, now, target.policy.timeout).await,
        Err(failure) => Reply { failure: Some(failure.clone()), ..Reply::default() },
    }
}

fn conclude(delivery: Delivery, target: &Target, reply: Reply, started_at: Time, ended_at: Time) -> (Outcome, Answer) {
    let (error_code, error) = reply.failure.map(|failure| (failure.code, failure.message)).unzip();
    let answer = match (error_code, reply.status) {
        (Some(ErrorCode::Timeout), _) => Answer::TimedOut,
        (_, Some(_)) => Answer::Received,
        (_, None) => Answer::None,
    };
    let next = target.policy.after(delivery.attempt_count, error_code, ended_at, rand::random());
    tracing::debug!(endpoint = %target.endpoint.id, delivery = %delivery.id, status = reply.status, ?next, error, "attempt");

    if error_code == Some(ErrorCode::UnsafeDestination) {
        let message = "deliveries are being exhausted: --allow-network and --allow-http do not allow the destination";
        target.unsafe_warning.call_once(|| tracing::warn!(endpoint = %target.endpoint.id, error, "{message}"));
    }

    let attempt_count = delivery.attempt_count + 1;
    let delivery = Delivery {
        attempt_count,
        max_attempts: target.policy.max_attempts().max(attempt_count),
        response_code: reply.status,
        error_code,
        last_error: error.clone(),
        ..delivery
    };
    let duration_ms = ended_at.since(started_at).as_millis().try_into().unwrap_or(u32::MAX);
    let response_body = reply.status.map(|_| reply.body);
    let attempt = Attempt { started_at, duration_ms, response_code: reply.status, response_body, error };
    (Outcome { delivery, attempt: Some(attempt), next }, answer)
}
