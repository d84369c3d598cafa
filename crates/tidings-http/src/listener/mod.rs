//! Accepting connections, with the bounds that hyper leaves to its user.

mod answers;
mod caching;
mod lines;
mod requests;

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, body::HttpBody, middleware};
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
use lines::{Arriving, Lines};
use tidings_pipeline::metrics::Metrics;
use tokio::{
    io,
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use lines::Line;
pub use requests::REQUEST_ID;

/// For a request's head to arrive, which is also how long an idle connection stays open. Load
/// balancers commonly keep theirs for 60 s, and should be the ones to close them.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// Closing a socket that has unread bytes resets it, and a caller who was refused while sending
/// would not learn why.
const LINGER: Duration = Duration::from_secs(5);

/// After `stop`, each connection in `tasks` ends when it has answered the request that it has.
pub async fn run(
    metrics: Arc<Metrics>,
    listener: TcpListener,
    router: Router,
    max_connections: usize,
    tasks: TaskTracker,
    stop: CancellationToken,
) {
    let router = router
        .layer(middleware::from_fn_with_state(
            answers::quota(),
            answers::bound,
        ))
        .layer(middleware::from_fn_with_state(
            metrics.clone(),
            requests::track,
        ))
        .layer(middleware::map_response(caching::forbid_by_default));
    let lines = Arc::new(Lines::new(max_connections));
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let (line, place) = lines.open(|| metrics.displaced.inc()).await;
                    let (connection, open) = (
                        serve(stream, router.clone(), line, stop.child_token()),
                        metrics.connections.clone(),
                    );
                    open.inc();
                    tasks.spawn(async move { (connection.await, drop(place), open.dec()) });
                }
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    stop.run_until_cancelled(accept).await;
}

async fn serve(mut stream: TcpStream, router: Router, line: Line, stop: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES);
    let router = TowerToHyperService::new(router);
    // HTTP/1.0 has no chunks, so the end of the connection is all that ends an answer of unknown
    // length.
    let is_unframed = AtomicBool::new(false);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(line.clone());
        let is_unframed = (request.version() == Version::HTTP_10).then_some(&is_unframed);
        let (answer, line) = (
            router.call(request.map(|body| Arriving::new(body, line.clone()))),
            line.clone(),
        );
        async move {
            let response = answer.await?;
            // One that is written as it is made says when it has ended.
            if response.body().size_hint().exact().is_some() {
                line.await_caller();
            } else if let Some(is_unframed) = is_unframed {
                is_unframed.store(true, Relaxed);
            }
            Ok::<_, Infallible>(response)
        }
    });
    let whole = async {
        {
            let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
            let ended = match stop.run_until_cancelled(connection.as_mut()).await {
                Some(ended) => ended,
                None => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            };
            if ended.is_err() && is_unframed.load(Relaxed) {
                return;
            }
        }
        is_unframed.store(false, Relaxed);
        line.await_caller();
        let _ = io::AsyncWriteExt::shutdown(&mut stream).await;
        stop.run_until_cancelled(timeout(LINGER, io::copy(&mut stream, &mut io::sink())))
            .await;
    };
    line.until_closed(whole).await;
    // Such an answer was cut off. A reset tells its caller so, where a close would pass for its
    // end.
    if is_unframed.load(Relaxed) {
        let _ = stream.set_zero_linger();
    }
}
