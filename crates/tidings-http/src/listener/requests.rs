//! Gives each request an id, and logs and counts its response.
//!
//! The id is in the response's headers and in every line that the request logs.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request},
    http::{HeaderName, HeaderValue},
    response::Response,
};
use tidings_pipeline::metrics::Metrics;
use tracing::Instrument;
use uuid::Uuid;

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

const MAX_ID_BYTES: usize = 128;

/// Runs `respond` in a span with the request's id, and records the outcome.
pub(super) async fn track<F: Future<Output = Response>>(
    metrics: &Metrics,
    request: Request,
    respond: impl FnOnce(Request) -> F,
) -> Response {
    let id = request_id(&request);
    // The span has the highest level, so that it is enabled whichever lines are logged.
    let span = tracing::error_span!("request", id = id.to_str().unwrap_or_default());
    let method = request.method().clone();
    // Only the route's pattern is logged, since a path or a query may hold a secret.
    let route = request.extensions().get::<MatchedPath>().cloned();
    let started_at = Instant::now();

    let mut response = respond(request).instrument(span.clone()).await;

    let status = response.status();
    let milliseconds = started_at.elapsed().as_micros() as f64 / 1000.0;
    span.in_scope(|| {
        tracing::debug!(
            target: "tidings::requests",
            %method,
            route = route.as_ref().map(MatchedPath::as_str),
            status = status.as_u16(),
            milliseconds,
            "answered"
        );
    });
    metrics
        .http_responses
        .with_label_values(&[status.as_str()])
        .inc();

    response.headers_mut().insert(REQUEST_ID, id);
    response
}

/// Returns the id that the caller sent, if it is fit for the log, or else a new one.
fn request_id(request: &Request) -> HeaderValue {
    match request.headers().get(REQUEST_ID) {
        Some(id) if is_valid_id(id) => id.clone(),
        _ => Uuid::now_v7().to_string().try_into().expect("it is ASCII"),
    }
}

fn is_valid_id(id: &HeaderValue) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
}
