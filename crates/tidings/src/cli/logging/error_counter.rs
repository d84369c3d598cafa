//! Counts logged errors for the metric `errors_logged_total`.

use tidings_pipeline::metrics::LOGGED_ERRORS;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, registry::LookupSpan};

struct ErrorCounter;

impl<S: Subscriber> Layer<S> for ErrorCounter {
    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        LOGGED_ERRORS.inc();
    }
}

/// Returns a layer that counts Tidings' errors. It has a filter of its own, so that an error counts
/// even if `TIDINGS_LOG` keeps it out of the log.
pub fn layer<S: Subscriber + for<'span> LookupSpan<'span>>() -> impl Layer<S> {
    ErrorCounter.with_filter(Targets::new().with_target("tidings", Level::ERROR))
}
