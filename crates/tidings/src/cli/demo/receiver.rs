//! The demo's receiver. It verifies each delivery, and fails once on purpose to show a retry.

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

use crate::cli::output::say;

/// The first delivery of this type gets a 503 response.
const TYPE_THAT_FAILS_ONCE: &str = "email_blocked";
const MAX_BODY_BYTES: usize = 2 << 20;

struct Receiver {
    key: VerifyingKey,
    has_failed: AtomicBool,
    accepted: watch::Sender<u64>,
}

/// Starts the receiver, and returns its address. It adds each delivery that it accepts to `accepted`.
pub async fn start(secret: &SecretString, accepted: watch::Sender<u64>) -> Result<SocketAddr> {
    let receiver = Receiver {
        key: VerifyingKey::from_secret(secret.expose_secret())?,
        has_failed: false.into(),
        accepted,
    };
    let router = Router::new()
        .route("/{endpoint}", post(receive))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(receiver));

    let listener = TcpListener::bind(("127.0.0.1", 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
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
    let event_type = header("x-broodnet-event");
    let sequence = header("x-broodnet-sequence");

    let keys = std::slice::from_ref(&receiver.key);
    let (status, verdict) = match standard::verify(keys, &headers, &body, SystemTime::now()) {
        Err(why) => (StatusCode::UNAUTHORIZED, format!("REJECTED: {why}")),
        Ok(()) => {
            if receiver.take_planned_failure(event_type) {
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "signature verified, answered 503 on purpose".into(),
                )
            } else {
                (
                    StatusCode::NO_CONTENT,
                    "signature verified, answered 204".into(),
                )
            }
        }
    };

    say(format!(
        "  #{sequence:<2} {event_type:<26} to /{endpoint:<12}  {verdict}"
    ));
    if status.is_success() {
        receiver.accepted.send_modify(|count| *count += 1);
    }
    status
}

impl Receiver {
    /// Returns true only once: for the first delivery of [`TYPE_THAT_FAILS_ONCE`].
    fn take_planned_failure(&self, event_type: &str) -> bool {
        if event_type != TYPE_THAT_FAILS_ONCE {
            return false;
        }
        let had_failed = self.has_failed.swap(true, Ordering::Relaxed);
        !had_failed
    }
}
