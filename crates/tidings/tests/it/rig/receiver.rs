//! A customer's server, which records what it gets and answers as it is told.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tidings_core::standard::{self, VerifyingKey};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{Authority, eventually};

#[derive(Clone, Debug)]
pub struct Received {
    pub peer: SocketAddr,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Received {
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

    /// At the time that it was sent.
    pub fn is_signed_with(&self, secret: &str) -> bool {
        let then = UNIX_EPOCH + Duration::from_secs(self.timestamp());
        standard::verify(
            &[VerifyingKey::from_secret(secret).unwrap()],
            &self.headers,
            &self.body,
            then,
        )
        .is_ok()
    }
}

#[derive(Clone)]
pub enum Reply {
    Status(u16),
    Body(u16, String),
    Redirect(u16, String),
    RetryAfter(u16, &'static str),
    /// No answer until the receiver is given another reply.
    Hang,
}

pub struct Receiver {
    pub address: SocketAddr,
    scheme: &'static str,
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

struct State {
    received: Mutex<Vec<Received>>,
    reply: watch::Sender<Reply>,
}

impl Receiver {
    pub async fn start(reply: Reply) -> Self {
        Self::bind(([127, 0, 0, 1], 0).into(), None, reply).await
    }

    /// With a certificate for `name`. It answers 204.
    pub async fn start_tls(authority: &Authority, name: &str) -> Self {
        Self::bind(
            ([127, 0, 0, 1], 0).into(),
            Some(authority.acceptor(name)),
            Reply::Status(204),
        )
        .await
    }

    pub async fn bind(address: SocketAddr, tls: Option<TlsAcceptor>, reply: Reply) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let state = Arc::new(State {
            received: Mutex::default(),
            reply: watch::Sender::new(reply),
        });
        let (address, scheme) = (
            listener.local_addr().unwrap(),
            if tls.is_some() { "https" } else { "http" },
        );
        Self {
            address,
            scheme,
            _task: AbortOnDropHandle::new(tokio::spawn(accept(listener, tls, state.clone()))),
            state,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme, self.address)
    }

    pub fn url_named(&self, name: &str) -> String {
        format!("{}://{name}:{}/", self.scheme, self.address.port())
    }

    pub fn reply(&self, reply: Reply) {
        self.state.reply.send_replace(reply);
    }

    pub fn received(&self) -> Vec<Received> {
        self.state.received.lock().unwrap().clone()
    }

    /// Of the requests, as they came.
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
    pub async fn wait_for(&self, count: usize) -> Vec<Received> {
        eventually(&format!("{count} requests"), async || {
            (self.count() >= count).then(|| self.received())
        })
        .await
    }

    /// Waits for the request with this number, from 1.
    pub async fn request(&self, number: usize) -> Received {
        self.wait_for(number).await.swap_remove(number - 1)
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, peer)) = listener.accept().await {
        let (tls, state) = (tls.clone(), state.clone());
        connections.spawn(async move {
            let (server, service) = (
                http1::Builder::new(),
                service_fn(|request| answer(&state, peer, request)),
            );
            match tls {
                None => server
                    .serve_connection(TokioIo::new(stream), service)
                    .await
                    .ok(),
                Some(tls) => server
                    .serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service)
                    .await
                    .ok(),
            }
        });
    }
}

async fn answer(
    state: &State,
    peer: SocketAddr,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    assert_eq!(head.method, "POST");
    // The reply is chosen first, so that a test which has seen the request cannot change it.
    let mut replies = state.reply.subscribe();
    let mut reply = replies.borrow().clone();
    // A sender that was killed leaves half a request.
    if let Ok(body) = body.collect().await {
        let received = Received {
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
            Reply::Redirect(status, to) => Response::builder()
                .status(status)
                .header("location", to)
                .body("".into()),
            Reply::RetryAfter(status, wait) => Response::builder()
                .status(status)
                .header("retry-after", wait)
                .body("".into()),
            Reply::Hang => {
                replies.changed().await.unwrap();
                reply = replies.borrow().clone();
                continue;
            }
        };
        return Ok(response.unwrap());
    }
}
