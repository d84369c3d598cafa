//! Reporting the drain's failures, so that one which persists is logged only once.

use std::{sync::Arc, time::Duration};

use tidings_events::error::Error;
use tidings_pipeline::metrics::Metrics;
use tokio::time::Instant;

/// The drain has recovered once it has gone this long without a failure. It is also the shortest time
/// between two logged failures, since organizations may fail in different ways at once.
const QUIET_TIME: Duration = Duration::from_secs(5);

pub(super) struct FailureReporter {
    metrics: Arc<Metrics>,
    outage: Option<Outage>,
}

struct Outage {
    logged_error: String,
    logged_at: Instant,
    failed_at: Instant,
}

impl FailureReporter {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            metrics,
            outage: None,
        }
    }

    pub fn note_failure(&mut self, error: &Error) {
        // An organization that is over its quota only has to wait for its earlier events.
        if matches!(error, Error::OrganizationOverQuota(_)) {
            return;
        }
        self.metrics.outbox_failures.inc();

        let error = error.to_string();
        let now = Instant::now();
        if let Some(outage) = &mut self.outage {
            outage.failed_at = now;
            if outage.logged_error == error || outage.logged_at.elapsed() < QUIET_TIME {
                return;
            }
        }

        tracing::error!(
            error = error.as_str(),
            "the outbox cannot be drained, and will be tried again; `tidings outbox schema` prints \
             its table"
        );
        self.outage = Some(Outage {
            logged_error: error,
            logged_at: now,
            failed_at: now,
        });
    }

    pub fn note_success(&mut self) {
        let ended = self
            .outage
            .take_if(|outage| outage.failed_at.elapsed() >= QUIET_TIME);
        if ended.is_some() {
            tracing::info!("the outbox is being drained again");
        }
    }
}
