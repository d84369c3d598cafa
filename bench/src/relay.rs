//! The relay is the baseline with which the server is compared. It does the minimum that a webhook
//! sender must do: it signs an event's data and posts it to each endpoint. It has no store,
//! credentials, envelope or retries.

use std::{sync::Arc, time::UNIX_EPOCH};

use anyhow::Result;
use axum::{Router, extract::State, routing::post, serve::ListenerExt};
use bytes::Bytes;
use http::{Request, StatusCode, Uri};
use http_body_util::Full;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tidings_core::standard::{self, SigningKey};
use tokio::{
    net::TcpListener,
    runtime::Runtime,
    sync::{Mutex, mpsc},
};

use crate::credentials::SIGNING_SECRET;

/// The number of tasks that send deliveries, each one at a time.
const SENDER_TASKS: usize = 128;
/// The number of deliveries that may be queued. When the queue is full, publishers have to wait.
const QUEUE_CAPACITY: usize = 4096;
/// The id that every delivery is sent with.
const MESSAGE_ID: &str = "relayed";

struct Relay {
    endpoints: Vec<Uri>,
    queue: mpsc::Sender<Delivery>,
}

struct Delivery {
    endpoint: Uri,
    data: Bytes,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    data: &'a RawValue,
}

pub fn run(endpoints: Vec<Uri>) -> Result<()> {
    let runtime = Runtime::new()?;
    runtime.block_on(serve(endpoints))
}

async fn serve(endpoints: Vec<Uri>) -> Result<()> {
    let (queue_tx, queue_rx) = mpsc::channel(QUEUE_CAPACITY);
    let queue_rx = Arc::new(Mutex::new(queue_rx));

    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    for _ in 0..SENDER_TASKS {
        tokio::spawn(send_deliveries(client.clone(), queue_rx.clone()));
    }

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| {
        let _ = stream.set_nodelay(true);
    });

    let relay = Arc::new(Relay {
        endpoints,
        queue: queue_tx,
    });
    let router = Router::new()
        .route("/api/events", post(accept_event))
        .with_state(relay);
    axum::serve(listener, router).await?;
    Ok(())
}

/// Queues a delivery of the event's data for each endpoint.
async fn accept_event(
    State(relay): State<Arc<Relay>>,
    body: Bytes,
) -> Result<StatusCode, StatusCode> {
    let event: Event = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let data = body.slice_ref(event.data.get().as_bytes());

    for endpoint in &relay.endpoints {
        let delivery = Delivery {
            endpoint: endpoint.clone(),
            data: data.clone(),
        };
        if relay.queue.send(delivery).await.is_err() {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
    }
    Ok(StatusCode::ACCEPTED)
}

/// Signs and sends deliveries from the queue. A failure ends this task, and shows in the ledger as
/// a lost delivery.
async fn send_deliveries(
    client: Client<HttpConnector, Full<Bytes>>,
    queue: Arc<Mutex<mpsc::Receiver<Delivery>>>,
) -> Result<()> {
    let keys = [SigningKey::from_secret(SIGNING_SECRET)?];
    loop {
        // The lock is released at the end of this statement. A `while let` would hold it during the
        // request.
        let next = queue.lock().await.recv().await;
        let Some(Delivery { endpoint, data }) = next else {
            return Ok(());
        };

        let timestamp = UNIX_EPOCH.elapsed()?.as_secs();
        let signature = standard::sign(&keys, MESSAGE_ID, timestamp, &data);
        let request = Request::post(endpoint)
            .header("content-type", "application/json")
            .header(standard::ID, MESSAGE_ID)
            .header(standard::TIMESTAMP, timestamp)
            .header(standard::SIGNATURE, signature)
            .body(data.into())?;
        client.request(request).await?;
    }
}
