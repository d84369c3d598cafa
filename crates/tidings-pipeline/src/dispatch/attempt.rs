//! One attempt that the scheduler has asked for, with a delivery or with a batch.

use std::{pin::pin, sync::Arc, time::Duration};

use http::StatusCode;
use tidings_engine::{
    ErrorCode, NextStep, Time,
    batch::BatchIdentity,
    health::{Observation, ReceiverSignal},
    scheduler::{AttemptReport, Rate, ReceiverResponse, RetryAfter, Return},
};
use tidings_store::{BatchMembership, Outcome};
use tidings_transport::{OwnFault, Reply};

use crate::{
    clock::Clock,
    cluster::Cluster,
    commit::{Committer, Urgency},
    directory::Target,
    dispatch_handle::{Dispatcher, Job, Message},
    metrics::Metrics,
    outcome::{self, Ending},
    sender::{self, Load, Sender},
    settings::CurrentSettings,
};

/// An attempt that this machine could not make keeps its slot this long, so that they do not all try
/// again at once.
const PAUSE_AFTER_OWN_FAULT: Duration = Duration::from_secs(1);

pub struct Attempts {
    pub sender: Arc<Sender>,
    pub committer: Arc<Committer>,
    pub dispatcher: Dispatcher,
    pub cluster: Cluster,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub metrics: Arc<Metrics>,
}

/// Where an attempt goes.
pub(super) struct Destination {
    pub target: Arc<Target>,
    /// The plan's rate, if the organization's pull endpoints share it.
    pub shared_rate: Option<Rate>,
}

impl Destination {
    fn urgency(&self) -> Urgency {
        // The next delivery with the same key waits for the outcome's commit.
        if self.target.endpoint.order_by.is_some() {
            Urgency::Awaited
        } else {
            Urgency::Usual
        }
    }
}

impl Attempts {
    /// Gives up deliveries whose retention has ended.
    pub(super) async fn expire(self: Arc<Self>, jobs: Vec<Job>) {
        for job in jobs {
            self.give_up(job, ErrorCode::Expired).await;
        }
    }

    async fn give_up(&self, job: Job, reason: ErrorCode) {
        let outcome = outcome::give_up(job.delivery, job.requeue_state, reason);
        self.committer.record(outcome, Urgency::Usual).await;
    }

    /// Gives up a delivery whose event has been erased, and which the erasure has not come to yet.
    async fn skip_erased(&self, target: &Target, job: Job) {
        let report = AttemptReport {
            sequence: job.delivery.sequence,
            answer: ReceiverResponse::Inconclusive,
            has_ended: true,
            hold: None,
        };
        self.give_up(job, ErrorCode::Erased).await;
        self.report(target, report).await;
    }

    pub(super) async fn attempt(self: Arc<Self>, destination: Destination, job: Job) {
        let target = &destination.target;
        if job.event.as_ref().is_some_and(|event| event.is_erased) {
            // This future is boxed so that it adds nothing to the usual attempt.
            return Box::pin(self.skip_erased(target, job)).await;
        }

        let sequence = job.delivery.sequence;
        let began = self.clock.steady();
        let Some(reply) = self.send(target, Load::Single(&job.outgoing())).await else {
            return self.give_back(target, sequence, Return::Abandoned).await;
        };

        let answer = receiver_response(&reply);
        let ending = self.ending(target, reply, began);
        // The event may be large, and the queues below may be full.
        drop(job.event);
        let mut outcome = outcome::conclude(target, job.delivery, job.requeue_state, ending);
        outcome.spent_rate = destination.shared_rate;
        let report = AttemptReport {
            sequence,
            answer,
            has_ended: has_ended(&outcome),
            hold: requested_hold(&outcome),
        };

        // The outcome is queued before the lane goes on. So an ordered endpoint's outcomes are
        // stored in order too, and a crash repeats only an unbroken run of deliveries.
        self.committer.record(outcome, destination.urgency()).await;
        self.report(target, report).await;
    }

    pub(super) async fn attempt_batch(
        self: Arc<Self>,
        destination: Destination,
        mut jobs: Vec<Job>,
    ) {
        let target = &destination.target;
        // The lane knows the attempt by the member that it has put first.
        let sequence = jobs[0].delivery.sequence;
        jobs.sort_by_key(|job| job.delivery.sequence);

        let began = self.clock.steady();
        let members: Vec<_> = jobs.iter().map(Job::outgoing).collect();
        let Some(reply) = self.send(target, Load::Batch(&members)).await else {
            return self.give_back(target, sequence, Return::Abandoned).await;
        };
        if reply.status == Some(StatusCode::PAYLOAD_TOO_LARGE.as_u16()) && jobs.len() > 1 {
            tracing::info!(endpoint = %target.endpoint.id, members = jobs.len(), "a receiver refused a batch with 413, so later ones are smaller");
            return self.give_back(target, sequence, Return::TooLarge).await;
        }

        let answer = receiver_response(&reply);
        let ending = self.ending(target, reply, began);
        let mut outcomes = conclude_batch(target, jobs, ending);
        outcomes[0].spent_rate = destination.shared_rate;
        let report = AttemptReport {
            sequence,
            answer,
            has_ended: outcomes.iter().all(has_ended),
            hold: requested_hold(&outcomes[0]),
        };

        self.committer
            .record_together(outcomes, destination.urgency())
            .await;
        self.report(target, report).await;
    }

    /// Returns `None` if the attempt has no outcome, because the lease ran out under it or this
    /// machine could not make it.
    async fn send(&self, target: &Target, load: Load<'_>) -> Option<Reply> {
        let reply = {
            let send = pin!(self.sender.send(target, load));
            self.cluster.while_leased(send).await?
        };
        let Some(fault) = reply.own_fault() else {
            return Some(reply);
        };
        if fault == OwnFault::Shortage {
            self.report_shortage();
        }
        tokio::time::sleep(PAUSE_AFTER_OWN_FAULT).await;
        None
    }

    async fn report(&self, target: &Target, report: AttemptReport) {
        let message = Message::Attempted {
            organization: target.endpoint.organization,
            endpoint: target.endpoint.serial(),
            report,
        };
        self.dispatcher.send(message).await;
    }

    async fn give_back(&self, target: &Target, sequence: i64, reason: Return) {
        let message = Message::Returned {
            organization: target.endpoint.organization,
            endpoint: target.endpoint.serial(),
            sequence,
            reason,
        };
        self.dispatcher.send(message).await;
    }

    fn report_shortage(&self) {
        self.metrics.attempts_postponed.inc();
        // Thousands may be put off in a second, so this is logged only when the count has doubled.
        let count = self.metrics.attempts_postponed.get();
        if count.is_power_of_two() {
            tracing::warn!(
                count,
                "attempts are being put off for lack of file descriptors or memory"
            );
        }
    }

    /// Reads a reply. `began` is a reading of the monotonic clock.
    fn ending(&self, target: &Target, reply: Reply, began: Time) -> Ending {
        // The start is counted back from the present, since the node's time may have stepped during
        // the attempt.
        let reading = self.clock.read();
        let elapsed = reading.steady.since(began);
        let started_at = reading.now - elapsed;
        // An attempt that timed out ended at its deadline, however long it then waited to close.
        let ended_at = started_at + elapsed.min(target.policy.timeout);

        let error_code = reply.failure.as_ref().map(|failure| failure.code);
        let health_rules = &self.settings.get().health;
        let signal = health_rules.signal(reply.status, reply.retry_after.as_deref(), ended_at);
        let attempt = sender::stored_attempt(target, reply, started_at, ended_at);

        if error_code == Some(ErrorCode::UnsafeDestination) {
            target.unsafe_warning.call_once(|| {
                tracing::warn!(
                    endpoint = %target.endpoint.id,
                    error = attempt.error,
                    "deliveries are being exhausted: --allow-network and --allow-http do not \
                     allow the destination"
                );
            });
        }
        Ending {
            attempt,
            error_code,
            signal,
            ended_at,
            jitter: rand::random(),
        }
    }
}

/// Applies one ending to each member of a batch. The members must be oldest first.
fn conclude_batch(target: &Target, members: Vec<Job>, mut ending: Ending) -> Vec<Outcome> {
    let ids: Vec<_> = members.iter().map(|job| job.delivery.id).collect();
    let membership = BatchMembership {
        key: BatchIdentity::of(&ids).key,
        first_sequence: members[0].delivery.sequence,
    };
    // An answer may repeat any member, so it is kept where erasing each of them finds it. A success
    // has no room to say where that is. And not all who see an ordinary member may see a `system.` one.
    let is_system = |job: &Job| job.delivery.event_type.is_system();
    let is_mixed = members.iter().any(is_system) && !members.iter().all(is_system);
    let answer = ending
        .attempt
        .response_body
        .take()
        .filter(|_| ending.error_code.is_some() && !is_mixed);

    let mut outcomes = Vec::with_capacity(members.len());
    for job in members {
        let outcome = outcome::conclude(target, job.delivery, job.requeue_state, ending.clone());
        outcomes.push(Outcome {
            batch: Some(membership),
            ..outcome
        });
    }
    if let Some(attempt) = &mut outcomes[0].attempt {
        attempt.response_body = answer;
    }
    outcomes
}

fn has_ended(outcome: &Outcome) -> bool {
    !matches!(outcome.next, NextStep::RetryAt(_))
}

/// What a reply tells the scheduler of the receiver.
fn receiver_response(reply: &Reply) -> ReceiverResponse {
    match (&reply.failure, reply.status) {
        (Some(failure), _) if failure.code == ErrorCode::Timeout => ReceiverResponse::TimedOut,
        (_, Some(_)) => ReceiverResponse::Received,
        (_, None) => ReceiverResponse::Inconclusive,
    }
}

/// The pause that the receiver has asked for with `Retry-After`, if any.
fn requested_hold(outcome: &Outcome) -> Option<RetryAfter> {
    match outcome.observation {
        Some(Observation {
            generation,
            signal: Some(ReceiverSignal::WaitUntil(until)),
            ..
        }) => Some(RetryAfter { generation, until }),
        _ => None,
    }
}
