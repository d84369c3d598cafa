//! The HTTP server that stands in for the customers' endpoints. It verifies each delivery's
//! signature, and records the delivery in the ledger of its load.
//!
//! An endpoint's path is `/<behavior>/<number>`, such as `/slow/3`. The [`Behavior`] says how to
//! respond, and the number tells an event's endpoints apart.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::value::RawValue;
use tidings_core::standard::{self, VerifyingKey};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::{credentials::SIGNING_SECRET, ledger::Ledger};

pub const SLOW_RESPONSE_TIME: Duration = Duration::from_millis(200);
pub const BUSY_RESPONSE_TIME: Duration = Duration::from_millis(50);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// How an endpoint responds to a delivery.
#[derive(Clone, Copy, PartialEq)]
pub enum Behavior {
    /// Responds with 204 at once.
    Ok,
    /// Responds with 204 after [`BUSY_RESPONSE_TIME`].
    Busy,
    /// Responds with 204 after [`SLOW_RESPONSE_TIME`].
    Slow,
    /// Acts as `Ok` while the receiver's gate is open, and as `Hang` while it is closed.
    Gate,
    /// Records the delivery, and responds with 500.
    Fail,
    /// Never reads the body and never responds.
    Hang,
}

impl Behavior {
    const ALL: [Self; 6] = [
        Self::Ok,
        Self::Busy,
        Self::Slow,
        Self::Gate,
        Self::Fail,
        Self::Hang,
    ];

    /// Returns the first segment of the endpoint's path.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Busy => "busy",
            Self::Slow => "slow",
            Self::Gate => "gate",
            Self::Fail => "fail",
            Self::Hang => "hang",
        }
    }

    fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|behavior| behavior.name() == name)
    }
}

pub struct Receiver {
    keys: [VerifyingKey; 1],
    /// The ledger of each load, by the load's id.
    ledgers: Mutex<HashMap<u32, Ledger>>,
    /// Whether [`Behavior::Gate`] endpoints respond. The gate is closed at first.
    is_gate_open: AtomicBool,
    connections_accepted: AtomicUsize,
    connections_open: AtomicUsize,
    requests_read: AtomicUsize,
    requests_hung: AtomicUsize,
}

impl Receiver {
    pub fn new() -> Result<Self> {
        Ok(Self {
            keys: [VerifyingKey::from_secret(SIGNING_SECRET)?],
            ledgers: Mutex::default(),
            is_gate_open: AtomicBool::new(false),
            connections_accepted: AtomicUsize::new(0),
            connections_open: AtomicUsize::new(0),
            requests_read: AtomicUsize::new(0),
            requests_hung: AtomicUsize::new(0),
        })
    }

    pub fn set_gate_open(&self, is_open: bool) {
        self.is_gate_open.store(is_open, Relaxed);
    }

    pub fn connections_accepted(&self) -> usize {
        self.connections_accepted.load(Relaxed)
    }

    pub fn connections_open(&self) -> usize {
        self.connections_open.load(Relaxed)
    }

    /// Returns how many requests have been read so far. A batch is one request.
    pub fn requests_read(&self) -> usize {
        self.requests_read.load(Relaxed)
    }

    /// Returns how many requests have been left without a response so far.
    pub fn requests_hung(&self) -> usize {
        self.requests_hung.load(Relaxed)
    }

    /// Adds the ledger of a new load, and returns the load's id.
    pub fn add_ledger(&self, ledger: Ledger) -> u32 {
        let mut ledgers = self.lock_ledgers();
        let load_id = ledgers.len() as u32;
        ledgers.insert(load_id, ledger);
        load_id
    }

    /// Returns the number of loads so far. Their ids ascend from 0.
    pub fn load_count(&self) -> u32 {
        self.lock_ledgers().len() as u32
    }

    /// Calls `work` with a load's ledger. All ledgers are locked meanwhile.
    pub fn with_ledger<T>(&self, load_id: u32, work: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledgers = self.lock_ledgers();
        let ledger = ledgers
            .get_mut(&load_id)
            .expect("a ledger is kept for as long as its harness");
        work(ledger)
    }

    fn lock_ledgers(&self) -> MutexGuard<'_, HashMap<u32, Ledger>> {
        self.ledgers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Accepts connections for ever. An error must not end that, as when a server is killed while
    /// it connects: every later delivery would seem to be lost.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    eprintln!("The receiver could not accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            self.connections_accepted.fetch_add(1, Relaxed);
            self.connections_open.fetch_add(1, Relaxed);

            let receiver = self.clone();
            let served = self.clone().serve_connection(stream, tls.clone());
            tokio::spawn(async move {
                served.await;
                receiver.connections_open.fetch_sub(1, Relaxed);
            });
        }
    }

    /// Serves one connection until it ends. Errors are ignored: a delivery that never arrives shows
    /// in its ledger.
    async fn serve_connection(self: Arc<Self>, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let http = http1::Builder::new();
        let service = service_fn(|request| self.respond(request));

        match tls {
            None => {
                let _ = http.serve_connection(TokioIo::new(stream), service).await;
            }
            Some(acceptor) => {
                let Ok(stream) = acceptor.accept(stream).await else {
                    return;
                };
                let _ = http.serve_connection(TokioIo::new(stream), service).await;
            }
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Empty<&'static [u8]>>> {
        let (head, body) = request.into_parts();
        let (behavior, endpoint) = parse_path(head.uri.path()).context("an unknown path")?;

        if self.should_hang(behavior) {
            self.requests_hung.fetch_add(1, Relaxed);
            // The body is not read either, which is the worst case for a sender's memory.
            return std::future::pending().await;
        }

        let body = body.collect().await?.to_bytes();
        let arrived_at = Instant::now();
        let verification = standard::verify(&self.keys, &head.headers, &body, SystemTime::now());
        self.requests_read.fetch_add(1, Relaxed);

        let record = |delivery: &[u8]| {
            let tag = Tag::find(delivery).context("no tag")?;
            self.with_ledger(tag.load_id, |ledger| {
                if verification.is_ok() {
                    ledger.check_payload(tag.event_number, delivery);
                    ledger.record_arrival(tag.event_number, endpoint, arrived_at);
                } else {
                    ledger.bad_signatures += 1;
                }
            });
            anyhow::Ok(())
        };
        let is_batch = body.starts_with(b"[");
        if is_batch {
            let members: Vec<&RawValue> = serde_json::from_slice(&body)?;
            for member in members {
                record(member.get().as_bytes())?;
            }
        } else {
            record(&body)?;
        }

        match behavior {
            Behavior::Busy => tokio::time::sleep(BUSY_RESPONSE_TIME).await,
            Behavior::Slow => tokio::time::sleep(SLOW_RESPONSE_TIME).await,
            _ => {}
        }
        let status = match behavior {
            Behavior::Fail => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::NO_CONTENT,
        };
        Ok(Response::builder().status(status).body(Empty::new())?)
    }

    fn should_hang(&self, behavior: Behavior) -> bool {
        match behavior {
            Behavior::Hang => true,
            Behavior::Gate => !self.is_gate_open.load(Relaxed),
            Behavior::Ok | Behavior::Busy | Behavior::Slow | Behavior::Fail => false,
        }
    }
}

/// Splits an endpoint's path into its behavior and its number.
fn parse_path(path: &str) -> Option<(Behavior, u32)> {
    let (name, number) = path.strip_prefix('/')?.split_once('/')?;
    let behavior = Behavior::from_name(name)?;
    let number = number.parse().ok()?;
    Some((behavior, number))
}

/// Identifies an event, as `<load id>/<event number>`. It is the last string in the event's data
/// or, where the data must stay as it is, the event's id.
pub struct Tag {
    pub load_id: u32,
    pub event_number: usize,
}

impl Tag {
    /// Finds the tag without parsing the body, which begins with the event's id if it has one.
    pub fn find(body: &[u8]) -> Option<Self> {
        let is_quote = |&byte: &u8| byte == b'"';
        let in_id = body
            .strip_prefix(br#"{"id":""#)
            .and_then(|rest| rest.split(is_quote).next())
            .and_then(Self::parse);
        in_id.or_else(|| body.rsplit(is_quote).nth(1).and_then(Self::parse))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        let (load_id, event_number) = text.split_once('/')?;
        Some(Self {
            load_id: load_id.parse().ok()?,
            event_number: event_number.parse().ok()?,
        })
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.load_id, self.event_number)
    }
}
