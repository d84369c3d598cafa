//! A stand-in for a customer's server. It records the requests that it gets, and replies as the
//! test tells it to.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tidings_core::standard::{self, VerifyingKey};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{CertificateAuthority, eventually};

#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    pub peer: SocketAddr,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl ReceivedRequest {
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .unwrap_or_else(|| panic!("no {name} header"))
            .to_str()
            .unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn timestamp(&self) -> u64 {
        self.header("webhook-timestamp").parse().unwrap()
    }

    /// Whether the request's standard signature was valid for this secret when it was sent.
    pub fn is_signed_with(&self, secret: &str) -> bool {
        let key = VerifyingKey::from_secret(secret).unwrap();
        let sent_at = UNIX_EPOCH + Duration::from_secs(self.timestamp());

        standard::verify(&[key], &self.headers, &self.body, sent_at).is_ok()
    }
}

/// How a receiver responds to each request. The number is the status.
#[derive(Clone)]
pub enum Reply {
    Status(u16),
    Body(u16, String),
    Redirect(u16, String),
    RetryAfter(u16, &'static str),
    /// Responds with 500 to events of this type, and with 204 to others.
    RefuseType(&'static str),
    /// Responds with 413 to a body of more than so many bytes, and with 204 to others.
    LimitBody(usize),
    /// Is `Hang` for events of this type, and tells others to wait for a minute.
    HangOn(&'static str),
    /// Holds the request open until the receiver is given another reply.
    Hang,
}

pub struct Receiver {
    pub address: SocketAddr,
    scheme: &'static str,
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

struct State {
    received: Mutex<Vec<ReceivedRequest>>,
    reply: watch::Sender<Reply>,
}

impl Receiver {
    pub async fn start(reply: Reply) -> Self {
        Self::bind(([127, 0, 0, 1], 0).into(), None, reply).await
    }

    /// Starts an HTTPS receiver that has a certificate for `name` and replies 204.
    pub async fn start_tls(authority: &CertificateAuthority, name: &str) -> Self {
        let tls = authority.acceptor(name);
        Self::bind(([127, 0, 0, 1], 0).into(), Some(tls), Reply::Status(204)).await
    }

    pub async fn bind(address: SocketAddr, tls: Option<TlsAcceptor>, reply: Reply) -> Self {
        Self::on_listener(TcpListener::bind(address).await.unwrap(), tls, reply)
    }

    pub fn on_listener(listener: TcpListener, tls: Option<TlsAcceptor>, reply: Reply) -> Self {
        let address = listener.local_addr().unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };

        let state = Arc::new(State {
            received: Mutex::default(),
            reply: watch::Sender::new(reply),
        });
        let task = tokio::spawn(accept(listener, tls, state.clone()));

        Self {
            address,
            scheme,
            state,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme, self.address)
    }

    /// Returns the receiver's URL with a host name in place of its IP address.
    pub fn url_with_host(&self, name: &str) -> String {
        format!("{}://{name}:{}/", self.scheme, self.address.port())
    }

    /// Serves a plain connection that another listener has accepted.
    pub fn adopt(&self, stream: TcpStream) {
        let peer = stream.peer_addr().unwrap();
        tokio::spawn(serve_connection(stream, peer, None, self.state.clone()));
    }

    pub fn set_reply(&self, reply: Reply) {
        self.state.reply.send_replace(reply);
    }

    pub fn received(&self) -> Vec<ReceivedRequest> {
        self.state.received.lock().unwrap().clone()
    }

    /// Returns the sequence of each request's event, in order of arrival.
    pub fn sequences(&self) -> Vec<i64> {
        self.received()
            .iter()
            .map(|request| request.header("x-tidings-sequence").parse().unwrap())
            .collect()
    }

    pub fn count(&self) -> usize {
        self.state.received.lock().unwrap().len()
    }

    /// Waits for at least `count` requests, and returns all that came.
    pub async fn wait_for_requests(&self, count: usize) -> Vec<ReceivedRequest> {
        eventually(&format!("{count} requests"), async || {
            let received = self.received();
            (received.len() >= count).then_some(received)
        })
        .await
    }

    /// Waits for the request with this number, counting from 1, and returns it.
    pub async fn nth_request(&self, number: usize) -> ReceivedRequest {
        self.wait_for_requests(number).await.swap_remove(number - 1)
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, peer)) = listener.accept().await {
        connections.spawn(serve_connection(stream, peer, tls.clone(), state.clone()));
    }
}

/// Serves one connection. Errors are ignored, because tests break connections on purpose.
async fn serve_connection(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    state: Arc<State>,
) {
    let server = http1::Builder::new();
    let service = service_fn(|request| respond(&state, peer, request));

    let Some(tls) = tls else {
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
        return;
    };
    if let Ok(stream) = tls.accept(stream).await {
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
    }
}

async fn respond(
    state: &State,
    peer: SocketAddr,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    assert_eq!(head.method, "POST");

    let event_type = head.headers.get("x-tidings-event").cloned();
    let is_of_type = |name: &str| {
        event_type
            .as_ref()
            .is_some_and(|event_type| event_type == name)
    };

    // The reply is chosen first, so that a test which has seen the request cannot change it.
    let mut replies = state.reply.subscribe();
    let mut reply = replies.borrow().clone();

    let body_bytes = body.size_hint().lower() as usize;
    // A sender that was killed leaves half a request, which is not recorded.
    if let Ok(body) = body.collect().await {
        let received = ReceivedRequest {
            peer,
            target: head.uri.to_string(),
            headers: head.headers,
            body: body.to_bytes(),
        };
        state.received.lock().unwrap().push(received);
    }

    loop {
        let response = match reply {
            Reply::Status(status) => Response::builder().status(status).body("".into()),
            Reply::Body(status, body) => Response::builder().status(status).body(body.into()),
            Reply::Redirect(status, location) => Response::builder()
                .status(status)
                .header("location", location)
                .body("".into()),
            Reply::RetryAfter(status, wait) => Response::builder()
                .status(status)
                .header("retry-after", wait)
                .body("".into()),
            Reply::RefuseType(name) => Response::builder()
                .status(if is_of_type(name) { 500 } else { 204 })
                .body("".into()),
            Reply::LimitBody(max_bytes) => Response::builder()
                .status(if body_bytes > max_bytes { 413 } else { 204 })
                .body("".into()),
            Reply::HangOn(name) => {
                reply = if is_of_type(name) {
                    Reply::Hang
                } else {
                    Reply::RetryAfter(429, "60")
                };
                continue;
            }
            Reply::Hang => {
                replies.changed().await.unwrap();
                reply = replies.borrow().clone();
                continue;
            }
        };
        return Ok(response.unwrap());
    }
}
