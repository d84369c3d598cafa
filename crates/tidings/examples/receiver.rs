//! Receives webhooks over HTTPS, verifies them with `tidings-core`, and prints each as a
//! CloudEvent, whichever format its endpoint has.
//!
//! ```sh
//! WEBHOOK_SECRET=whsec_… TLS_PEM=key-and-certificate.pem PORT=8443 cargo run --example receiver
//! ```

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
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tidings_core::{standard, webhooks};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

struct Receiver {
    keys: Vec<standard::VerifyingKey>,
    /// The ids of deliveries that were handled. A real receiver keeps them in its database.
    handled: Mutex<HashSet<Vec<u8>>>,
}

impl Receiver {
    /// Records a delivery's id, and returns whether it is new.
    fn mark_handled(&self, id: &[u8]) -> bool {
        let mut handled = self.handled.lock().unwrap_or_else(PoisonError::into_inner);
        handled.insert(id.to_vec())
    }
}

/// Handles one delivery. `body` is the bytes as they arrived, because the signature would not match
/// JSON that was parsed and written again.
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

    // A delivery can arrive more than once, and has the same id each time.
    let is_new = receiver.mark_handled(headers[standard::ID].as_bytes());
    if is_new {
        println!("{}", String::from_utf8_lossy(&event.to_json()));
    }
    StatusCode::NO_CONTENT
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let secret = env::var("WEBHOOK_SECRET")?;
    let receiver = Receiver {
        keys: vec![standard::VerifyingKey::from_secret(&secret)?],
        handled: Mutex::default(),
    };
    let router = Router::new()
        .fallback(post(receive))
        .with_state(Arc::new(receiver));

    let tls = tls_acceptor(&env::var("TLS_PEM")?)?;
    let port = match env::var("PORT") {
        Ok(port) => port.parse()?,
        Err(_) => 0,
    };
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on https://{}", listener.local_addr()?);

    loop {
        let (connection, _peer) = listener.accept().await?;
        let handshake = tls.accept(connection);
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async {
            let stream = TokioIo::new(handshake.await?);
            http1::Builder::new()
                .serve_connection(stream, service)
                .await?;
            anyhow::Ok(())
        });
    }
}

/// Sets up TLS from a PEM file that holds both the private key and the certificate chain.
fn tls_acceptor(pem_path: &str) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(pem_path)?.collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_file(pem_path)?;

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
