//! Responses that are written as they are produced, such as an export or a live stream of events.

use std::{pin::pin, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tidings_events::error::Result;
use tidings_pipeline::clock::Clock;
use tokio::sync::mpsc;

use crate::listener::CallerConnection;

/// A caller who reads nothing for this long, once the socket's buffers are full, is disconnected.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes a response whose body is `chunks`. An error among them cuts the response off, so that the
/// caller cannot take it for complete.
pub fn response(
    clock: &Clock,
    connection: CallerConnection,
    content_type: &'static str,
    chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> Response {
    let (chunk_tx, mut chunk_rx) = mpsc::channel(1);
    // The timeout needs a task of its own, since a body is not polled while its connection cannot
    // write.
    tokio::spawn(forward(chunks, chunk_tx, connection, clock.clone()));

    let forwarded = stream::poll_fn(move |context| chunk_rx.poll_recv(context));
    let body = Body::from_stream(forwarded);
    let headers = [(header::CONTENT_TYPE, content_type)];
    // nginx would otherwise hold the response back.
    let no_buffering = [("x-accel-buffering", "no")];
    (headers, no_buffering, body).into_response()
}

/// Passes `chunks` on to the response's body, until they end or the caller has gone or stalled.
async fn forward(
    chunks: impl Stream<Item = Result<Bytes>>,
    chunk_tx: mpsc::Sender<Result<Bytes>>,
    connection: CallerConnection,
    clock: Clock,
) {
    let mut chunks = pin!(chunks);
    loop {
        let reserved = tokio::select! {
            biased;
            reserved = chunk_tx.reserve() => reserved,
            () = clock.sleep(WRITE_TIMEOUT) => {
                connection.close();
                return;
            }
        };
        let Ok(slot) = reserved else { break };

        let next_chunk = tokio::select! {
            () = chunk_tx.closed() => break,
            chunk = chunks.next() => chunk,
        };
        let Some(chunk) = next_chunk else { break };
        slot.send(chunk);
    }
    connection.mark_waiting();
}
