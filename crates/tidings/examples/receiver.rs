//! Receives webhooks over HTTPS, verifies them with `tidings-core`, and prints each as a
//! CloudEvent, whichever format its endpoint has.
//!
//! `WEBHOOK_SECRET=whsec_… TLS_PEM=key-and-certificate.pem PORT=8443 cargo run --example receiver`

use std::{
    collections::HashSet,
    env,
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tidings_core::{standard, webhooks};
use tokio_rustls::TlsAcceptor;

struct Receiver {
    keys: Vec<standard::VerifyingKey>,
    /// The ids of deliveries that were handled. A real receiver keeps them in its database.
    handled: Mutex<HashSet<Vec<u8>>>,
}

/// `body` is the bytes as they arrived: parsing and writing them again would change the signature.
async fn receive(
    State(receiver): State<Arc<Receiver>>,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    if standard::verify(&receiver.keys, &headers, &body, SystemTime::now()).is_err() {
        return StatusCode::UNAUTHORIZED;
    }
    let Ok(event) = webhooks::parse_any_webhook_body(&body, "urn:tidings") else {
        return StatusCode::UNPROCESSABLE_ENTITY;
    };
    if receiver
        .handled
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(headers[standard::ID].as_bytes().into())
    {
        println!("{}", String::from_utf8_lossy(&event.to_json()));
    }
    StatusCode::NO_CONTENT
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let keys = vec![standard::VerifyingKey::from_secret(&env::var(
        "WEBHOOK_SECRET",
    )?)?];
    let router = Router::new()
        .fallback(post(receive))
        .with_state(Arc::new(Receiver {
            keys,
            handled: Mutex::default(),
        }));

    let (tls, port) = (
        acceptor(&env::var("TLS_PEM")?)?,
        env::var("PORT").map_or(Ok(0), |port| port.parse())?,
    );
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on https://{}", listener.local_addr()?);
    loop {
        let (handshake, service) = (
            tls.accept(listener.accept().await?.0),
            TowerToHyperService::new(router.clone()),
        );
        tokio::spawn(async {
            let stream = TokioIo::new(handshake.await?);
            anyhow::Ok(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(stream, service)
                    .await?,
            )
        });
    }
}

fn acceptor(pem: &str) -> anyhow::Result<TlsAcceptor> {
    let (chain, key) = (
        CertificateDer::pem_file_iter(pem)?.collect::<Result<_, _>>()?,
        PrivateKeyDer::from_pem_file(pem)?,
    );
    let builder = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    Ok(Arc::new(
        builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?,
    )
    .into())
}
