//! An answer that is written as it is made.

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

use crate::listener::Line;

/// A caller who takes nothing for this long, once the socket's buffers are full, is dropped.
const PATIENCE: Duration = Duration::from_secs(30);

/// An error cuts the answer off, so that the caller cannot take it for whole.
pub fn answer(
    clock: &Clock,
    line: Line,
    content_type: &'static str,
    chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> Response {
    let ((sender, mut receiver), clock) = (mpsc::channel(1), clock.clone());
    // In a task of its own, since a body is not polled while its connection cannot write.
    tokio::spawn(async move {
        let mut chunks = pin!(chunks);
        loop {
            let room = tokio::select! {
                biased;
                room = sender.reserve() => room,
                () = clock.sleep(PATIENCE) => return line.close(),
            };
            let Ok(room) = room else { break };
            tokio::select! {
                () = sender.closed() => break,
                chunk = chunks.next() => if let Some(chunk) = chunk { room.send(chunk) } else { break },
            }
        }
        line.await_caller();
    });
    let headers = [(header::CONTENT_TYPE, content_type)];
    let body = Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context)));
    // nginx would otherwise hold it back.
    (headers, [("x-accel-buffering", "no")], body).into_response()
}
