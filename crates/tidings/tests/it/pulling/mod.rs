//! Pull endpoints, whose workers ask for deliveries.
//!
//! Creating the endpoint is itself an event, with sequence 1, so the first event that a test publishes has
//! sequence 2.

mod access;
mod controls;
mod leases;
mod waiting;

use serde_json::Value;

use crate::harness::{TestServer, Worker};

/// Starts a server whose retries come after 10 and 20 seconds, with the pull endpoint `a`.
async fn start(fields: Value) -> (TestServer, Worker) {
    let server = TestServer::start(SETTINGS).await;
    let worker = server.acme.create_pull_endpoint("a", fields).await;
    (server, worker)
}

const SETTINGS: &str = "retry_delays = ['10s', '20s']";
