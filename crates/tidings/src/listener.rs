//! Accepting connections, with the bounds that hyper leaves to its user.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// For a request's head to arrive, which is also how long an idle connection stays open. Load balancers commonly
/// keep theirs for 60 s, and should be the ones to close them.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_BUFFER_BYTES: usize = 128 << 10;

/// In each request's extensions. Cancelling it closes the connection, whatever is still to be written.
#[derive(Clone, Default)]
pub struct Hangup(pub CancellationToken);

/// After `stop`, each connection in `tasks` ends when it has answered the request that it has.
pub async fn run(
    listener: TcpListener,
    router: Router,
    max_connections: usize,
    tasks: TaskTracker,
    stop: CancellationToken,
) {
    let places = Arc::new(Semaphore::new(max_connections));
    let accept = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let connection = serve(stream, router.clone(), stop.child_token());
                    tasks.spawn(async move { (connection.await, drop(place)) });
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

async fn serve(stream: TcpStream, router: Router, stop: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_BUFFER_BYTES);
    let (router, hangup) = (TowerToHyperService::new(router), Hangup::default());
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(hangup.clone());
        router.call(request)
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let whole = async {
        if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    };
    hangup.0.run_until_cancelled(whole).await;
}
