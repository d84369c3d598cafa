//! The customers' side: `/ok/N`, `/slow/N`, `/gate/N`, `/fail/N` and `/hang/N`, where N tells an
//! event's endpoints apart.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tidings_core::standard::{self, VerifyingKey};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::{SECRET, ledger::Ledger};

pub const SLOW: Duration = Duration::from_millis(200);

pub struct Receiver {
    key: [VerifyingKey; 1],
    /// By the load's number.
    ledgers: Mutex<HashMap<u32, Ledger>>,
    /// Until then, `/gate` hangs.
    pub gate_is_open: AtomicBool,
    pub connections: AtomicUsize,
    pub hung: AtomicUsize,
}

impl Receiver {
    pub fn new() -> Result<Self> {
        let (ledgers, gate_is_open, connections, hung) = Default::default();
        Ok(Self {
            key: [VerifyingKey::from_secret(SECRET)?],
            ledgers,
            gate_is_open,
            connections,
            hung,
        })
    }

    pub fn ledgers(&self) -> MutexGuard<'_, HashMap<u32, Ledger>> {
        self.ledgers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ledger<T>(&self, load: u32, work: impl FnOnce(&mut Ledger) -> T) -> T {
        work(
            self.ledgers()
                .get_mut(&load)
                .expect("a ledger is kept for as long as its station"),
        )
    }

    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        tls: Option<TlsAcceptor>,
    ) -> Result<()> {
        loop {
            let ((stream, _), this, tls) = (listener.accept().await?, self.clone(), tls.clone());
            stream.set_nodelay(true)?;
            self.connections.fetch_add(1, Relaxed);
            tokio::spawn(async move {
                let (server, service) = (
                    http1::Builder::new(),
                    service_fn(|request| this.answer(request)),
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

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Empty<&'static [u8]>>> {
        let (head, body) = request.into_parts();
        let (kind, endpoint) = head.uri.path()[1..]
            .split_once('/')
            .context("an unknown path")?;
        if kind == "hang" || kind == "gate" && !self.gate_is_open.load(Relaxed) {
            self.hung.fetch_add(1, Relaxed);
            // The body is not read either, which is the worst case for a sender's memory.
            return std::future::pending().await;
        }
        let body = body.collect().await?.to_bytes();
        let (now, is_signed) = (
            Instant::now(),
            standard::verify(&self.key, &head.headers, &body, SystemTime::now()).is_ok(),
        );
        let ((load, number), endpoint) = (tag(&body).context("no tag")?, endpoint.parse()?);
        self.ledger(load, |ledger| {
            if is_signed {
                ledger.arrive(number, endpoint, now)
            } else {
                ledger.bad_signatures += 1
            }
        });
        if kind == "slow" {
            tokio::time::sleep(SLOW).await;
        }
        Ok(Response::builder()
            .status(if kind == "fail" { 500 } else { 204 })
            .body(Empty::new())?)
    }
}

/// An event's data ends with `"tag":"<load>/<number>"`, which is found without parsing the body.
fn tag(body: &[u8]) -> Option<(u32, usize)> {
    let (load, number) = str::from_utf8(body.rsplit(|&byte| byte == b'"').nth(1)?)
        .ok()?
        .split_once('/')?;
    Some((load.parse().ok()?, number.parse().ok()?))
}
