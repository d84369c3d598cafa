//! What this node counts for Prometheus. Operators rely on the metrics' names, so they must not
//! change. No label has a value that a customer chooses.

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, Result, core::Collector,
};
use tidings_engine::{ErrorCode, NextStep};
use tidings_store::Outcome;

/// The `result` label of an attempt that succeeded. One that failed is labelled with its error
/// code.
const SUCCESS: &str = "success";
/// The error codes with which an attempt can fail.
const ATTEMPT_ERRORS: [ErrorCode; 7] = [
    ErrorCode::HttpStatus,
    ErrorCode::Timeout,
    ErrorCode::Dns,
    ErrorCode::Connection,
    ErrorCode::Tls,
    ErrorCode::UnsafeDestination,
    ErrorCode::Rejected,
];

/// Counts the errors that Tidings logs, so that a failure with no metric of its own still shows.
/// It is static because the log belongs to the process.
pub static LOGGED_ERRORS: LazyLock<IntCounter> = LazyLock::new(|| {
    let options = metric_options("errors_logged_total", "Errors that this node has logged.");
    IntCounter::with_opts(options).expect("the name is valid")
});

/// This node's metrics. The help texts in [`Metrics::new`] say what each one measures.
pub struct Metrics {
    pub registry: Registry,
    pub(crate) events_accepted: IntCounter,
    attempts: IntCounterVec,
    pub(crate) attempts_postponed: IntCounter,
    pub(crate) inbox_users_left_out: IntCounter,
    pub(crate) events_erased: IntCounter,
    deliveries_exhausted: IntCounter,
    attempt_duration: Histogram,
    delivery_latency: Histogram,
    commit_duration: Histogram,
    pub(crate) commit_failures: IntCounter,
    pub outbox_failures: IntCounter,
    pub outbox_results: IntCounterVec,
    source_refusals: IntCounterVec,
    pub http_responses: IntCounterVec,
    pub http_connections: IntGauge,
    pub http_connections_displaced: IntCounter,
    pub(crate) clock_trusted: IntGauge,
    pub(crate) clock_offset: IntGauge,
    pub(crate) clock_jumps: IntCounter,
}

/// The options of a metric whose name is to begin with `tidings_`.
pub fn metric_options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("tidings")
}

/// Registers a metric that has just been made, and returns it.
pub fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: Result<M>,
) -> Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let counter =
            |name, help| register(&registry, IntCounter::with_opts(metric_options(name, help)));
        let gauge =
            |name, help| register(&registry, IntGauge::with_opts(metric_options(name, help)));
        let histogram = |name, help, buckets: &[f64]| {
            let with_buckets =
                HistogramOpts::from(metric_options(name, help)).buckets(buckets.into());
            register(&registry, Histogram::with_opts(with_buckets))
        };
        let labelled_counter = |name, help, label, values: &[&str]| -> Result<IntCounterVec> {
            let counters = register(
                &registry,
                IntCounterVec::new(metric_options(name, help), &[label]),
            )?;
            // This creates each series at zero, so that its first increase shows too.
            for value in values {
                counters.with_label_values(&[value]);
            }
            Ok(counters)
        };

        let build_options = metric_options("build_info", "The version that is running.");
        let build_info = register(&registry, IntGaugeVec::new(build_options, &["version"]))?;
        build_info
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);

        let start_options = metric_options("start_time_seconds", "When this node started.");
        let start_time = register(&registry, Gauge::with_opts(start_options))?;
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        start_time.set(since_epoch.as_secs_f64());

        registry.register(Box::new(LOGGED_ERRORS.clone()))?;

        let mut attempt_results = vec![SUCCESS];
        attempt_results.extend(ATTEMPT_ERRORS.map(ErrorCode::as_str));

        Ok(Self {
            events_accepted: counter(
                "events_accepted_total",
                "Events stored, with Tidings' own and without duplicates.",
            )?,
            attempts: labelled_counter(
                "attempts_total",
                "Attempts recorded.",
                "result",
                &attempt_results,
            )?,
            attempts_postponed: counter(
                "attempts_postponed_total",
                "Attempts put off for lack of file descriptors.",
            )?,
            inbox_users_left_out: counter(
                "inbox_users_left_out_total",
                "Users who got no inbox item, because its event was for more than 10,000.",
            )?,
            events_erased: counter("events_erased_total", "Events that this node has erased.")?,
            deliveries_exhausted: counter(
                "deliveries_exhausted_total",
                "Deliveries whose last attempt failed.",
            )?,
            attempt_duration: histogram(
                "attempt_duration_seconds",
                "From an attempt's start to its end.",
                &[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0],
            )?,
            delivery_latency: histogram(
                "delivery_latency_seconds",
                "From an event's acceptance to the start of a delivery's first attempt.",
                &[0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0],
            )?,
            commit_duration: histogram(
                "commit_duration_seconds",
                "Of a commit of events and outcomes, with its flush.",
                &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0],
            )?,
            commit_failures: counter(
                "commit_failures_total",
                "Commits of events and outcomes that failed.",
            )?,
            outbox_failures: counter(
                "outbox_failures_total",
                "Times that the outbox could not be drained.",
            )?,
            outbox_results: labelled_counter(
                "outbox_results_total",
                "Rows of the outbox that were tried.",
                "result",
                &["published", "refused", "waiting"],
            )?,
            source_refusals: labelled_counter(
                "source_refusals_total",
                "Requests to a source that were refused for their signature or their content.",
                "reason",
                &["signature", "content"],
            )?,
            http_responses: labelled_counter(
                "http_responses_total",
                "Requests answered.",
                "code",
                &["429", "500", "503"],
            )?,
            http_connections: gauge("http_connections", "Callers' open connections.")?,
            http_connections_displaced: counter(
                "http_connections_displaced_total",
                "Idle or slow connections closed to make room.",
            )?,
            clock_trusted: gauge(
                "clock_trusted",
                "Whether this node trusts its time. If not, it deletes nothing.",
            )?,
            clock_offset: gauge(
                "clock_offset_seconds",
                "How far the wall clock is ahead of this node's time.",
            )?,
            clock_jumps: counter(
                "clock_leaps_total",
                "Times that the wall clock moved by more than a second at once.",
            )?,
            registry,
        })
    }

    /// Counts outcomes that have been committed.
    pub(crate) fn count_outcomes(&self, outcomes: &[Outcome]) {
        for outcome in outcomes {
            let Some(attempt) = &outcome.attempt else {
                continue;
            };
            let result = outcome.error_code.map_or(SUCCESS, ErrorCode::as_str);
            self.attempts.with_label_values(&[result]).inc();
            let duration_seconds = f64::from(attempt.duration_ms) / 1000.0;
            self.attempt_duration.observe(duration_seconds);

            let is_resend = outcome.requeue_state.is_resend_of_ended;
            if outcome.next == NextStep::Exhausted && !is_resend {
                self.deliveries_exhausted.inc();
            }

            // A delivery that a replay or a resend has queued has a ticket. It is as late as its
            // caller chose, so it says nothing of this node's latency.
            let was_requeued = outcome.requeue_state.ticket != 0;
            if outcome.delivery.attempt_count == 1 && !was_requeued {
                let latency = attempt.started_at.since(outcome.delivery.created_at);
                self.delivery_latency.observe(latency.as_secs_f64());
            }
        }
    }

    /// Counts a request that a source refused. `reason` is `signature` or `content`.
    pub fn count_source_refusal(&self, reason: &'static str) {
        self.source_refusals.with_label_values(&[reason]).inc();
    }

    /// Counts a commit of events and outcomes.
    pub(crate) fn count_commit(&self, duration: Duration, succeeded: bool) {
        if succeeded {
            self.commit_duration.observe(duration.as_secs_f64());
        } else {
            self.commit_failures.inc();
        }
    }
}
