//! The demo's agent. It has no URL, and asks for its deliveries with its endpoint's pull token.

use std::convert::Infallible;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::{sync::watch, task::JoinHandle};

use super::api::Api;
use crate::cli::output::say;

/// Creates the agent's pull endpoint and starts the agent, which adds each delivery that it has
/// acknowledged to `accepted`. Its task ends only with an error, as when the server stops.
pub async fn start(
    customer: &Api,
    accepted: watch::Sender<u64>,
) -> Result<JoinHandle<Result<Infallible>>> {
    let endpoint = json!({"id": "agent", "type": "pull", "eventTypes": ["email_received"]});
    let created = customer.post("/api/webhooks", endpoint).await?;
    let token = created["pullToken"].as_str().context("no pull token")?;
    Ok(tokio::spawn(pull(
        customer.with_key(token.into()),
        accepted,
    )))
}

async fn pull(api: Api, accepted: watch::Sender<u64>) -> Result<Infallible> {
    loop {
        let wait = json!({"waitSeconds": 30});
        let received = api.post("/api/webhooks/agent/receive", wait).await?;

        for delivery in received["data"].as_array().into_iter().flatten() {
            let receipts = json!({"receipts": [delivery["receipt"]]});
            api.post("/api/webhooks/agent/ack", receipts).await?;

            let sequence = delivery["sequence"].as_i64().context("no sequence")?;
            let event_type = delivery["type"].as_str().context("no type")?;
            say(format!(
                "  #{sequence:<2} {event_type:<26} to the agent      pulled with its token, acknowledged"
            ));
            accepted.send_modify(|count| *count += 1);
        }
    }
}
