//! Answers a request whose head is malformed or too large with a problem, like any other error.
//!
//! hyper refuses such a request by itself, with a status and no body, and has no hook for that. So
//! it writes to a [`RefusalFilter`], which holds back whatever it writes while no response of the
//! router's is under way. That can only be such a refusal.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{body::Body, http::StatusCode};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use uuid::Uuid;

use super::REQUEST_ID;
use crate::problem::Problem;

/// Limits a request's first line and headers together.
pub(super) const MAX_HEAD_BYTES: usize = 128 << 10;

/// Where a connection is between one request and the next.
#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    AwaitingHead,
    Responding,
    /// hyper has the whole response, and may have yet to write some of it.
    Flushing,
    /// hyper has refused a head with this status, which the caller has not been told.
    Refused(StatusCode),
}

/// Follows a connection's requests. Its clones share what they know.
#[derive(Clone, Default)]
pub(super) struct Exchange(Arc<Mutex<Phase>>);

impl Exchange {
    /// Records that a request has reached the router.
    pub fn begin_response(&self) {
        *self.0.lock() = Phase::Responding;
    }

    /// Wraps the response's body, so that its end is recorded.
    pub fn watch(&self, body: Body) -> WatchedBody {
        WatchedBody {
            body,
            exchange: self.clone(),
        }
    }

    /// Returns the status of the refusal that was held back, if there was one.
    pub fn refusal(&self) -> Option<StatusCode> {
        match *self.0.lock() {
            Phase::Refused(status) => Some(status),
            _ => None,
        }
    }

    fn advance(&self, from: Phase, to: Phase) {
        let mut phase = self.0.lock();
        if *phase == from {
            *phase = to;
        }
    }

    /// Returns whether these bytes are a refusal's, and so are not to be written.
    fn holds_back(&self, bytes: &[u8]) -> bool {
        let mut phase = self.0.lock();
        if *phase == Phase::AwaitingHead
            && let Some(status) = status_of(bytes)
        {
            *phase = Phase::Refused(status);
        }
        matches!(*phase, Phase::Refused(_))
    }
}

/// Reads the status from the start of a response, such as `HTTP/1.1 414 URI Too Long`.
fn status_of(response: &[u8]) -> Option<StatusCode> {
    let digits = response.split(|&byte| byte == b' ').nth(1)?;
    StatusCode::from_bytes(digits).ok()
}

/// A response's body. hyper drops it when it has taken all of it.
pub(super) struct WatchedBody {
    body: Body,
    exchange: Exchange,
}

impl hyper::body::Body for WatchedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for WatchedBody {
    fn drop(&mut self) {
        self.exchange.advance(Phase::Responding, Phase::Flushing);
    }
}

/// A socket that passes on everything but hyper's own refusals.
pub(super) struct RefusalFilter<'a> {
    pub stream: &'a mut TcpStream,
    pub exchange: &'a Exchange,
}

impl AsyncRead for RefusalFilter<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for RefusalFilter<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Some(first) = slices.first()
            && self.exchange.holds_back(first)
        {
            return Poll::Ready(Ok(first.len()));
        }
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes the socket only when it has written all that it had buffered.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.exchange.advance(Phase::Flushing, Phase::AwaitingHead);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The output stays open for the response that takes the refusal's place.
        if self.exchange.refusal().is_some() {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// Returns the whole response that takes the place of hyper's refusal.
pub(super) fn response(status: StatusCode) -> String {
    let body = serde_json::to_string(&problem(status)).expect("its keys are strings");
    format!(
        "HTTP/1.1 {status}\r\n\
         content-type: application/problem+json\r\n\
         content-length: {length}\r\n\
         cache-control: no-store\r\n\
         connection: close\r\n\
         {REQUEST_ID}: {id}\r\n\
         \r\n\
         {body}",
        length = body.len(),
        id = Uuid::now_v7(),
    )
}

/// The limits on the URL and on the number of headers are hyper's.
fn problem(status: StatusCode) -> Problem {
    match status {
        StatusCode::URI_TOO_LONG => {
            let detail = "A request's path and query may be at most 65,534 bytes";
            Problem::new(StatusCode::URI_TOO_LONG, "too_large", detail.into())
        }
        StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => {
            let detail = "A request's head, with its URL, may be at most 128 KiB and have at most \
                          100 headers";
            Problem::new(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "too_large",
                detail.into(),
            )
        }
        _ => {
            let detail = "The request's first line or one of its headers is not valid HTTP/1.1";
            Problem::new(StatusCode::BAD_REQUEST, "unreadable_request", detail.into())
        }
    }
}
