//! A client for the routes of a pull endpoint. A *worker* is whoever calls them: it receives
//! deliveries under leases, and then acknowledges or rejects them.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::{
    api::{Api, Call, is_throttled},
    client::Client,
    process::Process,
    receiver::Tag,
};

/// How long a worker waits before it repeats a request that was not served.
const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
pub struct PullEndpoint {
    pub id: String,
    organization: String,
    token: String,
}

impl PullEndpoint {
    /// Creates an endpoint for the events of a load. `settings` is an object of further fields.
    pub fn create(
        server: &Process,
        organization: &str,
        id: &str,
        mut settings: Value,
    ) -> Result<Self> {
        settings["id"] = json!(id);
        settings["type"] = json!("pull");
        settings["eventTypes"] = json!(["all"]);
        let created = Api::of(server).call(Call::post(organization, "/api/webhooks", &settings))?;
        let token = created["pullToken"].as_str().context("no pull token")?;
        Ok(Self {
            id: id.into(),
            organization: organization.into(),
            token: token.into(),
        })
    }
}

/// The body of a `receive`.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receive {
    pub max: u32,
    pub wait_seconds: u64,
    pub lease_seconds: u64,
}

/// The answer to a `receive`. It is borrowed from, so that a worker takes little of the server's
/// processor.
pub struct Handout(Bytes);

impl Handout {
    pub fn deliveries(&self) -> Result<Vec<Leased<'_>>> {
        #[derive(Deserialize)]
        struct Answer<'a> {
            #[serde(borrow)]
            data: Vec<Leased<'a>>,
        }
        let answer: Answer = serde_json::from_slice(&self.0)?;
        Ok(answer.data)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leased<'a> {
    pub receipt: &'a str,
    pub delivery_id: &'a str,
    pub sequence: i64,
    pub attempt: usize,
    pub lease_ends_at: &'a str,
    #[serde(borrow)]
    payload: &'a RawValue,
}

impl Leased<'_> {
    pub fn tag(&self) -> Result<Tag> {
        Tag::find(self.payload.get().as_bytes()).context("a payload has no tag")
    }
}

/// One worker's connection to one endpoint. It repeats a request that is answered with 429 or 503.
pub struct Puller<'a> {
    endpoint: &'a PullEndpoint,
    client: Client,
    /// The nodes to move through when a connection fails, starting with the present one. If there is
    /// none, such a failure is an error.
    failover_nodes: Vec<SocketAddr>,
    /// The number of requests that were answered with 429 or 503.
    pub throttled_requests: usize,
}

impl<'a> Puller<'a> {
    pub fn new(endpoint: &'a PullEndpoint, node: SocketAddr) -> Self {
        Self {
            endpoint,
            client: Client::with_key(node, &endpoint.token),
            failover_nodes: Vec::new(),
            throttled_requests: 0,
        }
    }

    /// Returns a puller that starts on the first of `nodes`, and moves to the next whenever its
    /// connection fails.
    pub fn with_failover(endpoint: &'a PullEndpoint, nodes: &[SocketAddr]) -> Self {
        Self {
            failover_nodes: nodes.to_vec(),
            ..Self::new(endpoint, nodes[0])
        }
    }

    /// Returns the node that a puller with failover is on.
    pub fn node(&self) -> Option<SocketAddr> {
        self.failover_nodes.first().copied()
    }

    pub async fn receive(&mut self, receive: Receive) -> Result<Handout> {
        self.post("receive", &receive).await.map(Handout)
    }

    /// Returns the receipts that were stale.
    pub async fn ack(&mut self, deliveries: &[Leased<'_>]) -> Result<Vec<String>> {
        self.settle("ack", deliveries, None).await
    }

    /// Returns the receipts that were stale.
    pub async fn nack(&mut self, deliveries: &[Leased<'_>], error: &str) -> Result<Vec<String>> {
        self.settle("nack", deliveries, Some(error)).await
    }

    async fn settle(
        &mut self,
        route: &str,
        deliveries: &[Leased<'_>],
        error: Option<&str>,
    ) -> Result<Vec<String>> {
        #[derive(Serialize)]
        struct Request<'a> {
            receipts: Vec<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<&'a str>,
        }
        #[derive(Deserialize)]
        struct Answer {
            stale: Vec<String>,
        }

        if deliveries.is_empty() {
            return Ok(Vec::new());
        }
        let receipts = deliveries.iter().map(|leased| leased.receipt).collect();
        let body = self.post(route, &Request { receipts, error }).await?;
        let answer: Answer = serde_json::from_slice(&body)?;
        Ok(answer.stale)
    }

    async fn post(&mut self, route: &str, request: &impl Serialize) -> Result<Bytes> {
        let endpoint = self.endpoint;
        let path = format!("/api/webhooks/{}/{route}", endpoint.id);
        loop {
            let body = serde_json::to_vec(request)?;
            let outcome = self
                .client
                .send_with_key(Method::POST, &path, &endpoint.organization, body)
                .await;
            match outcome {
                Ok((status, body)) if status.is_success() => return Ok(body),
                Ok((status, _)) if is_throttled(status) => self.throttled_requests += 1,
                Ok((_, body)) => bail!("{path} answered {}", String::from_utf8_lossy(&body)),
                Err(error) if self.failover_nodes.is_empty() => return Err(error.context(path)),
                Err(_) => {
                    self.failover_nodes.rotate_left(1);
                    self.client = Client::with_key(self.failover_nodes[0], &endpoint.token);
                }
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}
