//! A reverse proxy in front of the server, which goes wrong as it is told.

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

use crate::rig::{Api, Rig};

pub enum Act {
    Pass,
    /// Passes the request on, and closes the connection in place of the answer.
    LoseAnswer,
    /// Passes the request on, and never answers.
    HoldAnswer,
    /// With this status and `Retry-After`.
    Refuse(u16, &'static str),
}

pub struct Relay {
    pub url: String,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// `choose` gets a request's number, from 1, and its body.
    pub async fn start(rig: &Rig, choose: fn(usize, &[u8]) -> Act) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, api) = (
            format!("http://{}", listener.local_addr().unwrap()),
            rig.acme.clone(),
        );
        let accept = async move {
            let (mut connections, count) = (JoinSet::new(), Arc::new(AtomicUsize::new(1)));
            while let Ok((stream, _)) = listener.accept().await {
                let (api, count) = (api.clone(), count.clone());
                let service = service_fn(move |request| {
                    let number = count.fetch_add(1, Ordering::Relaxed);
                    answer(api.clone(), request, move |body| choose(number, body))
                });
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        };
        Self {
            url,
            _task: AbortOnDropHandle::new(tokio::spawn(accept)),
        }
    }
}

async fn answer(
    api: Api,
    request: Request<Incoming>,
    choose: impl Fn(&[u8]) -> Act,
) -> Result<Response<Full<Bytes>>, &'static str> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let act = choose(&body);
    if let Act::Refuse(status, wait) = act {
        return Ok(Response::builder()
            .status(status)
            .header("retry-after", wait)
            .body("<html>".into())
            .unwrap());
    }
    let answer = api.send(head.method, &head.uri.to_string(), body).await;
    match act {
        Act::LoseAnswer => Err("lost"),
        Act::HoldAnswer => std::future::pending().await,
        _ => Ok(Response::builder()
            .status(answer.status)
            .body(answer.text.into())
            .unwrap()),
    }
}
