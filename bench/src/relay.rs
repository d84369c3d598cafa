//! The baseline: the least that a sender must do. It signs an event's data and posts it on, and has
//! no store, credentials, envelope or retries.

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
    sync::{Mutex, mpsc},
};

use crate::SECRET;

const SENDERS: usize = 128;
/// A full queue holds publishers back.
const QUEUE: usize = 4096;

struct Intake {
    endpoints: Vec<Uri>,
    queue: mpsc::Sender<(Uri, Bytes)>,
}

pub fn run(endpoints: Vec<Uri>) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let ((queue, jobs), mut connector) = (mpsc::channel(QUEUE), HttpConnector::new());
        connector.set_nodelay(true);
        let (client, jobs) = (
            Client::builder(TokioExecutor::new()).build(connector),
            Arc::new(Mutex::new(jobs)),
        );
        for _ in 0..SENDERS {
            tokio::spawn(send_all(client.clone(), jobs.clone()));
        }
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("listening on http://{}", listener.local_addr()?);
        let router = Router::new()
            .route("/api/events", post(take))
            .with_state(Arc::new(Intake { endpoints, queue }));
        Ok(axum::serve(
            listener.tap_io(|stream| _ = stream.set_nodelay(true)),
            router,
        )
        .await?)
    })
}

async fn take(State(intake): State<Arc<Intake>>, body: Bytes) -> Result<StatusCode, StatusCode> {
    #[derive(Deserialize)]
    struct Event<'a> {
        #[serde(borrow)]
        data: &'a RawValue,
    }
    let Event { data } = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let data = body.slice_ref(data.get().as_bytes());
    for endpoint in &intake.endpoints {
        intake
            .queue
            .send((endpoint.clone(), data.clone()))
            .await
            .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    }
    Ok(StatusCode::ACCEPTED)
}

/// A failure ends this sender, and shows as a loss.
async fn send_all(
    client: Client<HttpConnector, Full<Bytes>>,
    jobs: Arc<Mutex<mpsc::Receiver<(Uri, Bytes)>>>,
) -> Result<()> {
    let key = [SigningKey::from_secret(SECRET)?];
    loop {
        let Some((endpoint, data)) = jobs.lock().await.recv().await else {
            return Ok(());
        };
        let now = UNIX_EPOCH.elapsed()?.as_secs();
        let request = Request::post(endpoint)
            .header("content-type", "application/json")
            .header(standard::ID, "relayed");
        let request = request.header(standard::TIMESTAMP, now).header(
            standard::SIGNATURE,
            standard::sign(&key, "relayed", now, &data),
        );
        client.request(request.body(data.into())?).await?;
    }
}
