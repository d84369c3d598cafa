//! Serves the requests of one connection, and then closes it.
//!
//! hyper keeps its buffers for as long as it has a connection, and never shrinks them. So it has
//! the connection only while that is *active*. After a short [pause](super::pauses) between requests
//! the connection is *parked*, and holds nothing but what has come of the next head.
//!
//! A response is *unframed* if only the end of the connection marks its end. That is so for a
//! response of unknown length in HTTP/1.0, which has no chunks. If such a response is cut off, the
//! connection is reset, since the caller would take an ordinary close for the response's end.

use std::{
    convert::Infallible,
    future::poll_fn,
    mem::MaybeUninit,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    Router,
    body::HttpBody,
    http::{HeaderValue, header},
    response::Response,
};
use bytes::Bytes;
use hyper::{
    Request, Version,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tidings_pipeline::metrics::Metrics;
use tokio::{
    io::{AsyncRead, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    sync::Semaphore,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    bad_heads::{self, MAX_HEAD_BYTES},
    connections::CallerConnection,
    exchange::{Exchange, ResponseBody},
    large_responses::CountedResponse,
    pauses::{MAX_PAUSES, Pauses},
    refusals::RefusalPace,
    socket::Socket,
    stalls::{Stall, StallKind, StallTracker, Stalls},
};

/// How long a request's head may take to arrive, which is also how long an idle connection stays
/// open. Load balancers commonly keep their idle connections for 60 s, and should be the ones to
/// close them.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);

/// The size to which hyper's buffers for one connection may grow.
const MAX_BUFFER_BYTES: usize = 128 << 10;

/// How long input is still read and discarded before a socket is closed. Closing a socket that has
/// unread bytes resets it, and a caller who was rejected while sending would not learn why.
const LINGER: Duration = Duration::from_secs(5);
const DISCARD_BUFFER_BYTES: usize = 32 << 10;

/// What all connections share.
pub(super) struct Server {
    router: TowerToHyperService<Router>,
    metrics: Arc<Metrics>,
    stalls: Stalls,
    pause_capacity: Semaphore,
    refusal_pace: RefusalPace,
}

impl Server {
    pub fn new(router: Router, metrics: Arc<Metrics>) -> Self {
        Self {
            router: TowerToHyperService::new(router),
            stalls: Stalls::new(metrics.http_connections_displaced.clone()),
            pause_capacity: Semaphore::new(MAX_PAUSES),
            refusal_pace: RefusalPace::default(),
            metrics,
        }
    }
}

/// All that serving one connection takes, apart from its socket.
pub(super) struct ConnectionTask {
    server: Arc<Server>,
    connection: CallerConnection,
    stop: CancellationToken,
    exchange: Exchange,
    /// This is set from when an unframed response begins until it is known to be complete.
    is_unframed: AtomicBool,
    /// How many requests have come since the connection was last parked.
    new_requests: AtomicU64,
}

/// Why hyper is to give up a connection.
enum Inactive {
    Ended(hyper::Result<()>),
    Parked,
}

impl ConnectionTask {
    pub fn new(server: Arc<Server>, connection: CallerConnection, stop: CancellationToken) -> Self {
        Self {
            server,
            connection,
            stop,
            exchange: Exchange::default(),
            is_unframed: AtomicBool::new(false),
            new_requests: AtomicU64::new(0),
        }
    }

    pub async fn run(self, mut stream: TcpStream) {
        let _ = stream.set_nodelay(true);

        let serve_and_close = async {
            let result = self.serve_requests(&mut stream).await;
            if result.is_err() && self.is_unframed.load(Relaxed) {
                return;
            }
            self.is_unframed.store(false, Relaxed);
            // The future is boxed, so that a parked connection's task has no room for it.
            Box::pin(self.close(&mut stream)).await;
        };
        self.connection.run_until_closed(serve_and_close).await;

        if self.is_unframed.load(Relaxed) {
            // An unframed response was cut off. With no linger, dropping the socket resets it.
            let _ = stream.set_zero_linger();
        }
    }

    /// Serves requests until the connection ends or, after `stop`, until the current one is
    /// answered.
    async fn serve_requests(&self, stream: &mut TcpStream) -> hyper::Result<()> {
        let mut stall = StallTracker::new(&self.server.stalls, &self.connection);
        let mut head_start = Bytes::new();
        let mut deadline = Instant::now() + HEAD_TIMEOUT;
        loop {
            // Unlike `readable`, `poll_read_ready` yields once the task has had its share of time.
            let input = timeout_at(deadline, poll_fn(|context| stream.poll_read_ready(context)));
            let Some(Ok(Ok(()))) = self.stop.run_until_cancelled(input).await else {
                return Ok(());
            };

            let socket = Socket {
                stream: &mut *stream,
                exchange: &self.exchange,
                head_start,
            };
            let active = Box::pin(self.serve_while_active(socket, deadline, &mut stall));
            let Some(unparsed) = active.await? else {
                return Ok(());
            };

            head_start = unparsed;
            self.exchange.forget_input();
            self.connection.end_request();
            if self.new_requests.swap(0, Relaxed) > 0 {
                deadline = Instant::now() + HEAD_TIMEOUT;
                stall.set(None);
            }
            let short_head = Stall {
                kind: StallKind::ShortHead,
                bytes: head_start.len(),
            };
            stall.set((!head_start.is_empty()).then_some(short_head));
        }
    }

    /// Lets hyper serve the connection until it can be parked, and returns what has come of the
    /// next head. Returns `None` if the connection has ended instead.
    ///
    /// `head_deadline` is when the first head must have come.
    async fn serve_while_active(
        &self,
        socket: Socket<'_>,
        head_deadline: Instant,
        stall: &mut StallTracker<'_>,
    ) -> hyper::Result<Option<Bytes>> {
        let service = service_fn(|mut request: Request<Incoming>| {
            self.new_requests.fetch_add(1, Relaxed);
            let version = request.version();
            request.extensions_mut().insert(self.connection.clone());
            let request = request.map(|body| self.exchange.begin_request(body, &self.connection));
            let handling = self.server.router.call(request);

            async move {
                let response = handling.await?;
                Ok::<_, Infallible>(self.prepare_response(response, version))
            }
        });

        // Parking depends on `header_read_timeout`. Only with that does hyper always look for the
        // next head straight after a response, which is how the exchange learns that it is idle.
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(MAX_BUFFER_BYTES);
        let mut serving = builder.serve_connection(TokioIo::new(socket), service);

        // hyper has one timeout for all heads, so it cannot be given what is left of the first one's.
        let mut first_head_timeout = pin!(sleep_until(head_deadline));
        let mut pauses = Pauses::new(&self.server.pause_capacity);
        let until_inactive = poll_fn(|context| {
            if let Poll::Ready(result) = Pin::new(&mut serving).poll(context) {
                return Poll::Ready(Inactive::Ended(result));
            }

            let requests = self.new_requests.load(Relaxed);
            if self.exchange.is_between_requests() {
                if requests == 0 || !self.exchange.is_cheap_to_keep() {
                    return Poll::Ready(Inactive::Parked);
                }
                self.connection.end_request();
                stall.set(None);
                let expired = pauses.poll_expired(context, requests);
                return expired.map(|()| Inactive::Parked);
            }

            pauses.end();
            stall.set(self.exchange.stall(&self.connection));
            if requests == 0 && first_head_timeout.as_mut().poll(context).is_ready() {
                return Poll::Ready(Inactive::Ended(Ok(())));
            }
            Poll::Pending
        });
        let outcome = self.stop.run_until_cancelled(until_inactive).await;

        match outcome {
            Some(Inactive::Ended(result)) => result?,
            Some(Inactive::Parked) => {
                // The bytes are copied, because they would keep the whole buffer alive.
                let unparsed = serving.into_parts().read_buf;
                return Ok(Some(Bytes::copy_from_slice(&unparsed)));
            }
            None => {
                Pin::new(&mut serving).graceful_shutdown();
                serving.await?;
            }
        }
        Ok(None)
    }

    /// Records the router's response to a request of this HTTP version, and readies it for hyper.
    fn prepare_response(&self, mut response: Response, version: Version) -> Response<ResponseBody> {
        // A streamed response has no known length, and marks the connection as waiting itself when
        // it has ended.
        let length = response.body().size_hint().exact();
        if length.is_some() {
            self.connection.mark_waiting();
        } else if version == Version::HTTP_10 {
            self.is_unframed.store(true, Relaxed);
        }

        let organization = self.connection.organization();
        if !self.server.refusal_pace.allows(&response, organization) {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(header::CONNECTION, close);
            self.exchange.withhold_response();
        }

        let is_counted = response.extensions().get::<CountedResponse>().is_some();
        let uncounted_bytes = length.filter(|_| !is_counted).map(|length| length as usize);
        response.map(|body| self.exchange.begin_response(body, uncounted_bytes))
    }

    /// Writes the response that was kept from the caller, if there is one, and ends the output. It
    /// then discards what the caller still sends, for up to [`LINGER`].
    async fn close(&self, stream: &mut TcpStream) {
        let organization = self.connection.organization();
        self.connection.end_request();
        self.connection.mark_waiting();

        if let Some(response) = self.take_unsent_response() {
            let delay = self.server.refusal_pace.wait(organization);
            self.stop.run_until_cancelled(delay).await;
            let _ = timeout(LINGER, stream.write_all(&response)).await;
        }
        let _ = stream.shutdown().await;

        let discard = timeout(LINGER, poll_fn(|context| poll_discard(stream, context)));
        self.stop.run_until_cancelled(discard).await;
    }

    fn take_unsent_response(&self) -> Option<Vec<u8>> {
        let Some(status) = self.exchange.bad_head_status() else {
            return self.exchange.take_withheld_response();
        };
        let responses = &self.server.metrics.http_responses;
        responses.with_label_values(&[status.as_str()]).inc();
        Some(bad_heads::response(status).into_bytes())
    }
}

/// Discards input until it ends. The buffer is on the stack, so that waiting takes no memory.
fn poll_discard(stream: &mut TcpStream, context: &mut Context<'_>) -> Poll<()> {
    let mut storage = [MaybeUninit::<u8>::uninit(); DISCARD_BUFFER_BYTES];
    loop {
        let mut buffer = ReadBuf::uninit(&mut storage);
        let result = ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer));
        if result.is_err() || buffer.filled().is_empty() {
            return Poll::Ready(());
        }
    }
}
