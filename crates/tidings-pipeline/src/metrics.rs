//! What this node counts for Prometheus. The names are a promise, and no label has a value that a
//! customer chooses.

use std::time::Duration;

use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    Result, core::Collector,
};
use tidings_engine::{ErrorCode, NextStep};
use tidings_store::Outcome;

const SUCCESS: &str = "success";
const ATTEMPT_ERRORS: [ErrorCode; 6] = [
    ErrorCode::HttpStatus,
    ErrorCode::Timeout,
    ErrorCode::Dns,
    ErrorCode::Connection,
    ErrorCode::Tls,
    ErrorCode::UnsafeDestination,
];

pub struct Metrics {
    pub registry: Registry,
    pub accepted: IntCounter,
    attempts: IntCounterVec,
    pub postponed: IntCounter,
    exhausted: IntCounter,
    attempt_time: Histogram,
    latency: Histogram,
    commit_time: Histogram,
    failed_commits: IntCounter,
    pub outbox_failures: IntCounter,
    pub answers: IntCounterVec,
    pub connections: IntGauge,
    pub displaced: IntCounter,
    pub clock_trusted: IntGauge,
    pub clock_offset: IntGauge,
    pub clock_leaps: IntCounter,
}

pub fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("tidings")
}

pub fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let counter = |name, help| add(&registry, IntCounter::with_opts(options(name, help)));
        let gauge = |name, help| add(&registry, IntGauge::with_opts(options(name, help)));
        // A series that is there from the start shows its first increase too.
        let counters = |name, help, label, values: &[&str]| {
            let all = add(&registry, IntCounterVec::new(options(name, help), &[label]));
            all.inspect(|all| {
                values
                    .iter()
                    .for_each(|value| drop(all.with_label_values(&[value])))
            })
        };
        let histogram = |name, help, buckets: &[f64]| {
            add(
                &registry,
                Histogram::with_opts(
                    HistogramOpts::from(options(name, help)).buckets(buckets.into()),
                ),
            )
        };
        let build = add(
            &registry,
            IntGaugeVec::new(
                options("build_info", "The version that is running."),
                &["version"],
            ),
        )?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let results = [&[SUCCESS][..], &ATTEMPT_ERRORS.map(ErrorCode::as_str)].concat();
        Ok(Self {
            accepted: counter(
                "events_accepted_total",
                "Events stored, with Tidings' own and without duplicates.",
            )?,
            attempts: counters("attempts_total", "Attempts recorded.", "result", &results)?,
            postponed: counter(
                "attempts_postponed_total",
                "Attempts put off for lack of file descriptors.",
            )?,
            exhausted: counter(
                "deliveries_exhausted_total",
                "Deliveries whose last attempt failed.",
            )?,
            attempt_time: histogram(
                "attempt_duration_seconds",
                "From an attempt's start to its end.",
                &[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0],
            )?,
            latency: histogram(
                "delivery_latency_seconds",
                "From an event's acceptance to the start of a delivery's first attempt.",
                &[0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0],
            )?,
            commit_time: histogram(
                "commit_duration_seconds",
                "Of a commit of events and outcomes, with its flush.",
                &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0],
            )?,
            failed_commits: counter(
                "commit_failures_total",
                "Commits of events and outcomes that failed.",
            )?,
            outbox_failures: counter(
                "outbox_failures_total",
                "Times that the outbox could not be drained.",
            )?,
            answers: counters(
                "http_responses_total",
                "Requests answered.",
                "code",
                &["429", "500", "503"],
            )?,
            connections: gauge("http_connections", "Callers' open connections.")?,
            displaced: counter(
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
            clock_leaps: counter(
                "clock_leaps_total",
                "Times that the wall clock moved by more than a second at once.",
            )?,
            registry,
        })
    }

    /// After their commit.
    pub fn count(&self, outcomes: &[Outcome]) {
        for Outcome {
            delivery,
            attempt,
            error_code,
            next,
            requeue_state: turn,
            ..
        } in outcomes
        {
            let Some(attempt) = attempt else { continue };
            self.attempts
                .with_label_values(&[error_code.map_or(SUCCESS, ErrorCode::as_str)])
                .inc();
            self.attempt_time
                .observe(f64::from(attempt.duration_ms) / 1000.0);
            if *next == NextStep::Exhausted && !turn.extra {
                self.exhausted.inc();
            }
            // What a replay or a resend has queued has a ticket, and is as late as its caller
            // chose.
            if delivery.attempt_count == 1 && turn.ticket == 0 {
                self.latency
                    .observe(attempt.started_at.since(delivery.created_at).as_secs_f64());
            }
        }
    }

    pub fn committed(&self, took: Duration, succeeded: bool) {
        if succeeded {
            self.commit_time.observe(took.as_secs_f64())
        } else {
            self.failed_commits.inc()
        }
    }
}
