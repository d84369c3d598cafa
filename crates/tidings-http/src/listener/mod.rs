//! Accepts connections and serves HTTP/1 on them.
//!
//! hyper leaves it to its user to limit connections, time and memory, so those limits are here,
//! together with the middleware that every request passes through.

mod bad_heads;
mod caching;
mod connections;
mod exchange;
mod large_responses;
mod pauses;
mod refusals;
mod requests;
mod serve;
mod socket;
mod stalls;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use tidings_pipeline::{metrics::Metrics, quota::Quota};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use connections::CallerConnection;
use connections::Connections;
pub(crate) use requests::REQUEST_ID;
use serve::{ConnectionTask, Server};

/// The pause after a failure to accept, so that a lasting cause does not make a busy loop.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The listener lets other tasks run after this many connections. A burst of new connections then
/// waits in the system's queue, and not in the runtime's, ahead of those that are already open.
const ACCEPTS_PER_TURN: u64 = 4;

/// Accepts connections until `stop` is cancelled, and serves each in a task of `tasks`.
///
/// After `stop`, each connection ends once it has responded to its current request.
pub async fn run(
    metrics: Arc<Metrics>,
    listener: TcpListener,
    router: Router,
    max_connections: usize,
    tasks: TaskTracker,
    stop: CancellationToken,
) {
    let router = with_middleware(router, metrics.clone());
    let server = Arc::new(Server::new(router, metrics.clone()));
    let connections = Arc::new(Connections::new(max_connections));

    let accept_forever = async {
        for count in 1_u64.. {
            if count.is_multiple_of(ACCEPTS_PER_TURN) {
                tokio::task::yield_now().await;
            }

            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::error!(%error, "a connection could not be accepted");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            let (connection, permit) = connections
                .admit(|| metrics.http_connections_displaced.inc())
                .await;
            let task = ConnectionTask::new(server.clone(), connection, stop.child_token());

            let open_connections = metrics.http_connections.clone();
            open_connections.inc();
            tasks.spawn(async move {
                task.run(stream).await;
                drop(permit);
                open_connections.dec();
            });
        }
    };
    stop.run_until_cancelled(accept_forever).await;
}

/// What the middleware keeps for all requests.
struct MiddlewareState {
    metrics: Arc<Metrics>,
    large_responses: Quota,
}

/// Adds all of the listener's middleware as one layer. For each request, every layer of a router
/// clones all those within it, so each further layer is costly.
fn with_middleware(router: Router, metrics: Arc<Metrics>) -> Router {
    let state = MiddlewareState {
        metrics,
        large_responses: large_responses::new_quota(),
    };
    router.layer(middleware::from_fn_with_state(
        Arc::new(state),
        run_middleware,
    ))
}

async fn run_middleware(
    State(state): State<Arc<MiddlewareState>>,
    request: Request,
    next: Next,
) -> Response {
    let respond = async |request: Request| {
        let limited = large_responses::limit(&state.large_responses, request, next).await;
        limited.into_response()
    };
    let mut response = requests::track(&state.metrics, request, respond).await;
    caching::forbid_by_default(&mut response);
    response
}
