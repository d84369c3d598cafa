//! The demo's customer: it verifies each delivery, and fails once on purpose.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::SystemTime,
};

use anyhow::Result;
use axum::{
    Router,
    extract::{DefaultBodyLimit, Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use bytes::Bytes;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::standard::{self, VerifyingKey};
use tokio::{net::TcpListener, sync::watch};

use crate::cli::say;

/// The first delivery of this type is answered with 503.
const FAILS_ONCE: &str = "email_blocked";

struct Receiver {
    key: VerifyingKey,
    has_failed: AtomicBool,
    accepted: watch::Sender<u64>,
}

/// Returns its address, and the count of deliveries that it has accepted.
pub async fn start(secret: &SecretString) -> Result<(SocketAddr, watch::Receiver<u64>)> {
    let (accepted, count) = watch::channel(0);
    let receiver = Receiver {
        key: VerifyingKey::from_secret(secret.expose_secret())?,
        has_failed: false.into(),
        accepted,
    };
    let router = Router::new()
        .route("/{endpoint}", post(receive))
        .layer(DefaultBodyLimit::max(2 << 20));
    let listener = TcpListener::bind(("127.0.0.1", 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, router.with_state(Arc::new(receiver))).into_future());
    Ok((address, count))
}

async fn receive(
    State(receiver): State<Arc<Receiver>>,
    Path(endpoint): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    let header = |name| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or("?")
    };
    let (event_type, sequence) = (header("x-broodnet-event"), header("x-broodnet-sequence"));
    let (status, verdict) = match standard::verify(
        std::slice::from_ref(&receiver.key),
        &headers,
        &body,
        SystemTime::now(),
    ) {
        Err(why) => (StatusCode::UNAUTHORIZED, format!("REJECTED: {why}")),
        Ok(())
            if event_type == FAILS_ONCE && !receiver.has_failed.swap(true, Ordering::Relaxed) =>
        {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "signature verified, answered 503 on purpose".into(),
            )
        }
        Ok(()) => (
            StatusCode::NO_CONTENT,
            "signature verified, answered 204".into(),
        ),
    };
    say(format!(
        "  #{sequence:<2} {event_type:<26} to /{endpoint:<12}  {verdict}"
    ));
    receiver
        .accepted
        .send_modify(|count| *count += u64::from(status.is_success()));
    status
}
