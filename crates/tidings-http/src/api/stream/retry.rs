//! Keeps a client of server-sent events trying while the server cannot serve it.
//!
//! An `EventSource` gives up for good at any answer but 200, so one 503 during a failover would end
//! it. A client that has a position loses nothing by trying later. So it gets a 200 with no events,
//! whose connection is then cut.

use std::{io, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use tidings_operations::stream::follow::RETRY_LINE;
use url::form_urlencoded;

const EVENT_STREAM: &str = "text/event-stream";
/// Lets the answer's head be written before the cut. A proxy that got no head would answer 502.
const PAUSE_BEFORE_CUT: Duration = Duration::from_millis(100);

fn is_resuming_client(request: &Request) -> bool {
    if request.uri().path() != "/api/events/stream" {
        return false;
    }
    let headers = request.headers();
    let accept = headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .unwrap_or_default();
    let has_last_id = headers
        .get("last-event-id")
        .is_some_and(|id| !id.is_empty());
    let query = request.uri().query().unwrap_or_default();
    let has_after = form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name == "after");
    accept.contains(EVENT_STREAM) && (has_last_id || has_after)
}

/// Middleware. It must lie outside whatever may answer 429 or 503.
pub async fn keep_client_trying(request: Request, next: Next) -> Response {
    let is_resuming = is_resuming_client(&request);
    let response = next.run(request).await;
    let status = response.status();
    if !is_resuming
        || !matches!(
            status,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
        )
    {
        return response;
    }

    let text = format!("{RETRY_LINE}: {status}\n");
    let cut = async {
        tokio::time::sleep(PAUSE_BEFORE_CUT).await;
        Err(io::Error::from(io::ErrorKind::ConnectionAborted))
    };
    let body = Body::from_stream(stream::iter([Ok(text)]).chain(stream::once(cut)));
    let headers = [(header::CONTENT_TYPE, EVENT_STREAM)];
    (headers, [("x-accel-buffering", "no")], body).into_response()
}
