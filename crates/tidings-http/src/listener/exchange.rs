//! Follows where a connection is in its requests and responses, which hyper does not tell.
//!
//! The [socket](super::socket) and the two bodies here report what hyper does with them. From that,
//! an [`Exchange`] knows whether hyper's buffers are still needed, and who is being waited for.

use std::{
    io::IoSlice,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{body::Body, http::StatusCode};
use bytes::Bytes;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use parking_lot::Mutex;

use super::{
    bad_heads,
    connections::{CallerConnection, MAX_SHORT_HEAD_BYTES},
    stalls::{Stall, StallKind},
};

/// About what hyper and a request's handler take for a connection, apart from what it has sent.
const ACTIVE_CONNECTION_BYTES: usize = 24 << 10;

/// hyper doubles its buffer of 8 KiB whenever one read fills it, so a read stays just below that.
const USUAL_READ_BYTES: usize = (8 << 10) - 1;
/// The reads of a large body may grow to this fraction of what has come of it.
const BODY_BYTES_PER_READ_BYTE: usize = 8;

/// Where a connection is between one request and the next.
#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    AwaitingHead,
    Responding,
    /// hyper has the whole response, and may have yet to write some of it.
    Flushing,
    /// hyper has refused a head with this status, which the caller has not been told.
    BadHead(StatusCode),
}

/// How far the latest request's body has been read.
#[derive(Clone, Copy, Default, PartialEq)]
enum BodyProgress {
    #[default]
    Complete,
    /// There may be more of it, for which the handler is not waiting.
    Incomplete,
    /// The handler is waiting for more of it.
    Awaited,
    /// The handler has dropped it before its end. hyper then skips the rest if that has come, and
    /// otherwise ends the connection.
    Abandoned,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// Whether the latest request came while the response before it had yet to be written.
    is_pipelined: bool,
    /// What was read since hyper last handed over a head or a part of a body.
    unparsed_bytes: usize,
    head_bytes: usize,
    body_bytes: usize,
    body: BodyProgress,
    /// The size of the latest response, unless it is streamed or counts against a quota.
    response_bytes: Option<usize>,
    /// Whether hyper has looked for more of a head, and found nothing.
    is_head_awaited: bool,
    /// Whether hyper's buffer may have grown beyond its first size.
    has_large_buffer: bool,
    is_write_blocked: bool,
    /// What hyper has written of a refusal that is [withheld](super::refusals).
    withheld: Option<Vec<u8>>,
}

/// What is known of one connection. Its clones share that.
#[derive(Clone, Default)]
pub(super) struct Exchange(Arc<Mutex<State>>);

/// What the connection's task asks and tells.
impl Exchange {
    /// Records that a request has reached the router, and wraps its body to follow that too.
    pub fn begin_request(&self, body: Incoming, connection: &CallerConnection) -> RequestBody {
        let has_body = !body.is_end_stream();

        let mut state = self.0.lock();
        state.is_pipelined = state.phase != Phase::AwaitingHead;
        state.phase = Phase::Responding;
        state.is_head_awaited = false;
        state.head_bytes = std::mem::take(&mut state.unparsed_bytes);
        state.body_bytes = 0;
        state.body = if has_body {
            BodyProgress::Incomplete
        } else {
            BodyProgress::Complete
        };
        connection.begin_request(state.head_bytes);
        connection.set_waiting(has_body);

        RequestBody {
            body,
            exchange: self.clone(),
            connection: connection.clone(),
        }
    }

    /// Records that the router has responded, and wraps the body so that its end is recorded.
    /// `uncounted_bytes` is its size, unless it is streamed or counts against a quota.
    pub fn begin_response(&self, body: Body, uncounted_bytes: Option<usize>) -> ResponseBody {
        self.0.lock().response_bytes = uncounted_bytes;
        ResponseBody {
            body,
            exchange: self.clone(),
        }
    }

    /// Keeps all that hyper writes from now on from the caller, unless some of it might belong to
    /// an earlier response.
    pub fn withhold_response(&self) {
        let mut state = self.0.lock();
        if !state.is_pipelined {
            state.withheld = Some(Vec::new());
        }
    }

    pub fn take_withheld_response(&self) -> Option<Vec<u8>> {
        self.0.lock().withheld.take()
    }

    /// Returns the status with which hyper has refused a head, if it has.
    pub fn bad_head_status(&self) -> Option<StatusCode> {
        match self.0.lock().phase {
            Phase::BadHead(status) => Some(status),
            _ => None,
        }
    }

    /// Whether hyper has finished with every request, and holds at most the start of a short head.
    ///
    /// The rest of an abandoned body is among the unparsed bytes, so their number says nothing then.
    pub fn is_between_requests(&self) -> bool {
        let state = self.0.lock();
        let is_short =
            state.unparsed_bytes <= MAX_SHORT_HEAD_BYTES || state.body == BodyProgress::Abandoned;
        state.phase == Phase::AwaitingHead && state.is_head_awaited && is_short
    }

    /// Whether hyper's buffer has its first size, and nothing has come since the last request.
    pub fn is_cheap_to_keep(&self) -> bool {
        let state = self.0.lock();
        !state.has_large_buffer && state.unparsed_bytes == 0
    }

    /// Forgets what was read, since hyper is dropped and its successor will read that again.
    pub fn forget_input(&self) {
        let mut state = self.0.lock();
        state.unparsed_bytes = 0;
        state.body = BodyProgress::Complete;
        state.is_head_awaited = false;
        state.has_large_buffer = false;
    }

    /// Says how the connection is stalled while hyper has it, if it is.
    pub fn stall(&self, connection: &CallerConnection) -> Option<Stall> {
        let state = self.0.lock();
        // hyper's buffer doubles as it grows, so it may be twice as large as what is in it.
        let input_bytes = 2 * (state.head_bytes + state.unparsed_bytes);
        let stall = |kind, more_bytes: usize| Stall {
            kind,
            bytes: ACTIVE_CONNECTION_BYTES + input_bytes + more_bytes,
        };

        if state.is_write_blocked {
            let response_bytes = state.response_bytes?;
            let kind = match connection.organization() {
                Some(_) => StallKind::OrganizationResponse,
                None => StallKind::PublicResponse,
            };
            return Some(stall(kind, response_bytes));
        }
        if state.phase == Phase::AwaitingHead {
            return Some(stall(StallKind::Request, 0));
        }
        if state.body != BodyProgress::Awaited {
            return None;
        }
        if connection.organization().is_none() {
            return Some(stall(StallKind::Request, 2 * state.body_bytes));
        }
        // An organization's quota counts the body's data, but not the trailers that may follow it.
        let has_large_trailers = state.unparsed_bytes > MAX_SHORT_HEAD_BYTES;
        has_large_trailers.then(|| stall(StallKind::Request, 0))
    }
}

/// What the socket asks and tells.
impl Exchange {
    pub fn max_read_bytes(&self) -> usize {
        let state = self.0.lock();
        if state.body == BodyProgress::Complete {
            return USUAL_READ_BYTES;
        }
        USUAL_READ_BYTES.max(state.body_bytes / BODY_BYTES_PER_READ_BYTE)
    }

    pub fn record_read(&self, bytes: usize) {
        let mut state = self.0.lock();
        state.unparsed_bytes += bytes;
        state.has_large_buffer |= state.unparsed_bytes > USUAL_READ_BYTES;
        state.is_head_awaited = false;
    }

    pub fn record_blocked_read(&self) {
        let mut state = self.0.lock();
        let is_body_over = matches!(state.body, BodyProgress::Complete | BodyProgress::Abandoned);
        state.is_head_awaited = state.phase == Phase::AwaitingHead && is_body_over;
    }

    pub fn record_write(&self, is_blocked: bool) {
        self.0.lock().is_write_blocked = is_blocked;
    }

    /// Records that hyper has written all that it had buffered.
    pub fn record_flush(&self) {
        self.advance(Phase::Flushing, Phase::AwaitingHead);
    }

    /// Returns whether this output is to be kept from the caller. That is so for a withheld
    /// refusal, and for hyper's own response to a [bad head](bad_heads).
    pub fn intercept(&self, slices: &[IoSlice<'_>]) -> bool {
        let mut state = self.0.lock();
        if let Some(withheld) = &mut state.withheld {
            for slice in slices {
                withheld.extend_from_slice(slice);
            }
            return true;
        }

        if state.phase == Phase::AwaitingHead
            && let Some(status) = slices.first().and_then(|first| bad_heads::status_of(first))
        {
            state.phase = Phase::BadHead(status);
        }
        matches!(state.phase, Phase::BadHead(_))
    }

    /// Whether output was intercepted, so that a response has yet to be written.
    pub fn has_intercepted(&self) -> bool {
        let state = self.0.lock();
        state.withheld.is_some() || matches!(state.phase, Phase::BadHead(_))
    }

    fn advance(&self, from: Phase, to: Phase) {
        let mut state = self.0.lock();
        if state.phase == from {
            state.phase = to;
        }
    }
}

/// A request's body, which tells its connection when it makes progress and when it is complete.
pub(super) struct RequestBody {
    body: Incoming,
    exchange: Exchange,
    connection: CallerConnection,
}

impl hyper::body::Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);

        let mut state = self.exchange.0.lock();
        let Poll::Ready(frame) = polled else {
            state.body = BodyProgress::Awaited;
            return Poll::Pending;
        };
        if let Some(Ok(frame)) = &frame {
            state.body_bytes += frame.data_ref().map_or(0, Bytes::len);
        }
        state.unparsed_bytes = 0;

        let may_have_more = frame.is_some();
        state.body = if may_have_more {
            BodyProgress::Incomplete
        } else {
            BodyProgress::Complete
        };
        self.connection.set_waiting(may_have_more);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let mut state = self.exchange.0.lock();
        if state.body != BodyProgress::Complete {
            state.body = BodyProgress::Abandoned;
        }
    }
}

/// A response's body. hyper drops it when it has taken all of it.
pub(super) struct ResponseBody {
    body: Body,
    exchange: Exchange,
}

impl hyper::body::Body for ResponseBody {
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

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.exchange.advance(Phase::Responding, Phase::Flushing);
    }
}
