//! Each request has an id, which is in its answer and in every line that it logs.

use std::{sync::Arc, time::Instant};

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue},
    middleware::Next,
    response::Response,
};
use tidings_pipeline::metrics::Metrics;
use tracing::Instrument;
use uuid::Uuid;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

fn is_plain(id: &&HeaderValue) -> bool {
    (1..=128).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
}

pub async fn track(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let new = || Uuid::now_v7().to_string().try_into().expect("it is ASCII");
    let id = request
        .headers()
        .get(REQUEST_ID)
        .filter(is_plain)
        .cloned()
        .unwrap_or_else(new);
    // At this level, it is there for whichever lines are logged.
    let span = tracing::error_span!("request", id = id.to_str().unwrap_or_default());
    // The route's pattern, since a path or a query may hold a secret.
    let (method, route, began) = (
        request.method().clone(),
        request.extensions().get::<MatchedPath>().cloned(),
        Instant::now(),
    );

    let mut response = next.run(request).instrument(span.clone()).await;
    let (status, route) = (response.status(), route.as_ref().map(MatchedPath::as_str));
    let milliseconds = began.elapsed().as_micros() as f64 / 1000.0;
    span.in_scope(|| tracing::debug!(target: "tidings::requests", %method, route, status = status.as_u16(), milliseconds, "answered"));
    metrics.answers.with_label_values(&[status.as_str()]).inc();
    response.headers_mut().insert(REQUEST_ID, id);
    response
}
