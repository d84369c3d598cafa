//! Keeps a client of server-sent events trying while the server cannot serve it.
//!
//! An `EventSource` gives up for good at any response but 200, so one 503 during a failover would
//! end it. A client that has a position loses nothing by trying later. So it gets a 200 with no
//! events, whose connection is then cut.

use std::{io, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use url::form_urlencoded;

use super::server_sent_events::RETRY_LINE;

const EVENT_STREAM: &str = "text/event-stream";
/// Lets the response's head be written before the connection is cut. A proxy that got no head would
/// respond with 502.
const PAUSE_BEFORE_CUT: Duration = Duration::from_millis(100);

/// Whether the request asks for server-sent events from a position.
pub fn is_resuming_client(request: &Request) -> bool {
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

/// Turns a 429 or 503 for a resuming client into an empty stream.
pub fn keep_client_trying(response: Response) -> Response {
    let status = response.status();
    let is_temporary_failure = matches!(
        status,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    );
    if !is_temporary_failure {
        return response;
    }

    // The status goes into a comment line, which clients ignore.
    let text = format!("{RETRY_LINE}: {status}\n");
    let cut = async {
        tokio::time::sleep(PAUSE_BEFORE_CUT).await;
        Err(io::Error::from(io::ErrorKind::ConnectionAborted))
    };
    let chunks = stream::iter([Ok(text)]).chain(stream::once(cut));
    let body = Body::from_stream(chunks);

    let headers = [(header::CONTENT_TYPE, EVENT_STREAM)];
    (headers, [("x-accel-buffering", "no")], body).into_response()
}
