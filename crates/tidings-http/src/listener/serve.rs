//! Serves the requests of one connection, and then closes it.
//!
//! A response is *unframed* if only the end of the connection marks its end. That is so for a
//! response of unknown length in HTTP/1.0, which has no chunks. If such a response is cut off, the
//! connection is reset, since the caller would take an ordinary close for the response's end.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, body::HttpBody};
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
    io::{self, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    bad_heads::{self, Exchange, MAX_HEAD_BYTES, RefusalFilter},
    connections::{CallerConnection, TrackedBody},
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

pub(super) async fn serve_connection(
    mut stream: TcpStream,
    router: Router,
    connection: CallerConnection,
    metrics: Arc<Metrics>,
    stop: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let router = TowerToHyperService::new(router);
    // This is set from when an unframed response begins until it is known to be complete.
    let is_unframed = AtomicBool::new(false);

    let serve_and_close = async {
        let exchange = Exchange::default();
        let socket = RefusalFilter {
            stream: &mut stream,
            exchange: &exchange,
        };
        let result = serve_requests(socket, &router, &connection, &is_unframed, &stop).await;
        if result.is_err() && is_unframed.load(Relaxed) {
            return;
        }
        is_unframed.store(false, Relaxed);

        connection.mark_waiting();
        if let Some(status) = exchange.refusal() {
            let responses = &metrics.http_responses;
            responses.with_label_values(&[status.as_str()]).inc();

            let response = bad_heads::response(status);
            let _ = timeout(LINGER, stream.write_all(response.as_bytes())).await;
        }
        close_gracefully(&mut stream, &stop).await;
    };
    connection.run_until_closed(serve_and_close).await;

    if is_unframed.load(Relaxed) {
        // An unframed response was cut off. With no linger, dropping the socket resets it.
        let _ = stream.set_zero_linger();
    }
}

/// Serves requests until the connection ends or, after `stop`, until the current one is answered.
async fn serve_requests(
    socket: RefusalFilter<'_>,
    router: &TowerToHyperService<Router>,
    connection: &CallerConnection,
    is_unframed: &AtomicBool,
    stop: &CancellationToken,
) -> hyper::Result<()> {
    let exchange = socket.exchange;
    let service = service_fn(|mut request: Request<Incoming>| {
        exchange.begin_response();
        let is_http_10 = request.version() == Version::HTTP_10;
        request.extensions_mut().insert(connection.clone());
        let request = request.map(|body| TrackedBody::new(body, connection.clone()));
        let handling = router.call(request);

        async move {
            let response = handling.await?;
            // A streamed response has no known length, and marks the connection as waiting itself
            // when it has ended.
            let has_known_length = response.body().size_hint().exact().is_some();
            if has_known_length {
                connection.mark_waiting();
            } else if is_http_10 {
                is_unframed.store(true, Relaxed);
            }
            Ok::<_, Infallible>(response.map(|body| exchange.watch(body)))
        }
    });

    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_BUFFER_BYTES);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(socket), service));

    if let Some(result) = stop.run_until_cancelled(serving.as_mut()).await {
        return result;
    }
    serving.as_mut().graceful_shutdown();
    serving.await
}

/// Ends the output, and discards what the caller still sends for up to [`LINGER`].
async fn close_gracefully(stream: &mut TcpStream, stop: &CancellationToken) {
    let _ = stream.shutdown().await;

    let mut sink = io::sink();
    let discard_input = timeout(LINGER, io::copy(stream, &mut sink));
    stop.run_until_cancelled(discard_input).await;
}
