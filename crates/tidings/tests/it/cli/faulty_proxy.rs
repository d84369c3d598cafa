//! A reverse proxy in front of the server, which goes wrong in the ways that a test chooses.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{ApiClient, TestServer};

/// What the proxy does with one request.
pub enum Action {
    Forward,
    /// Forwards the request, and closes the connection instead of responding.
    LoseResponse,
    /// Forwards the request, and never responds.
    HoldResponse,
    /// Forwards nothing, and responds with an HTML page that has this status and `Retry-After`.
    Reject(u16, &'static str),
}

/// Chooses the action for a request from its number, counting from 1, and its body.
type Policy = fn(usize, &[u8]) -> Action;

pub struct FaultyProxy {
    pub url: String,
    _task: AbortOnDropHandle<()>,
}

impl FaultyProxy {
    pub async fn start(server: &TestServer, policy: Policy) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let task = tokio::spawn(accept(listener, server.acme.clone(), policy));

        Self {
            url,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

async fn accept(listener: TcpListener, upstream: ApiClient, policy: Policy) {
    let mut connections = JoinSet::new();
    let next_number = Arc::new(AtomicUsize::new(1));

    while let Ok((stream, _)) = listener.accept().await {
        let upstream = upstream.clone();
        let next_number = next_number.clone();
        let service = service_fn(move |request| {
            let number = next_number.fetch_add(1, Ordering::Relaxed);
            respond(upstream.clone(), policy, number, request)
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(
    upstream: ApiClient,
    policy: Policy,
    number: usize,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, &'static str> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();

    let action = policy(number, &body);
    if let Action::Reject(status, retry_after) = action {
        let response = Response::builder()
            .status(status)
            .header("retry-after", retry_after)
            .body("<html>".into());
        return Ok(response.unwrap());
    }

    let from_server = upstream
        .send(head.method, &head.uri.to_string(), body)
        .await;
    match action {
        Action::LoseResponse => Err("lost"),
        Action::HoldResponse => std::future::pending().await,
        _ => {
            let response = Response::builder()
                .status(from_server.status)
                .body(from_server.text.into());
            Ok(response.unwrap())
        }
    }
}
