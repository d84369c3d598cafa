//! A stand-in for an agent that pulls an endpoint's deliveries.

use serde_json::{Value, json};

use super::{ApiClient, ApiResponse, as_str, field_values};

#[derive(Clone)]
pub struct Worker {
    pub api: ApiClient,
    pub token: String,
    endpoint: String,
}

impl ApiClient {
    /// Creates a pull endpoint that takes every type, unless `fields` says otherwise, and returns a worker with
    /// its token.
    pub async fn create_pull_endpoint(&self, id: &str, mut fields: Value) -> Worker {
        fields["type"] = "pull".into();
        fields["url"] = Value::Null;
        let endpoint = self.create_endpoint(id, "", fields).await;
        Worker::new(self, id, as_str(&endpoint["pullToken"]))
    }
}

impl Worker {
    /// Makes a worker that calls the same server as `api`.
    pub fn new(api: &ApiClient, endpoint: &str, token: &str) -> Self {
        Self {
            api: api.with_bearer(token),
            token: token.into(),
            endpoint: endpoint.into(),
        }
    }

    /// Returns the same worker, calling another server.
    pub fn at(&self, api: &ApiClient) -> Self {
        Self::new(api, &self.endpoint, &self.token)
    }

    /// Calls `receive`, `ack`, `nack` or `extend`.
    pub async fn call(&self, route: &str, body: Value) -> ApiResponse {
        self.api
            .post(&format!("/api/webhooks/{}/{route}", self.endpoint), body)
            .await
    }

    pub async fn receive(&self, fields: Value) -> Vec<Value> {
        let mut received = self.call("receive", fields).await.expect_status(200);
        serde_json::from_value(received["data"].take()).unwrap()
    }

    /// Takes what is due now, up to 100 deliveries.
    pub async fn take(&self) -> Vec<Value> {
        self.receive(json!({"max": 100})).await
    }

    /// Begins a request that waits as long as it may.
    pub fn wait(&self) -> tokio::task::JoinHandle<Vec<Value>> {
        let worker = self.clone();
        tokio::spawn(async move { worker.receive(json!({"waitSeconds": 30})).await })
    }

    /// Calls `ack`, `nack` or `extend` for these deliveries, and returns how many receipts were stale.
    pub async fn settle(&self, route: &str, deliveries: &[Value], mut fields: Value) -> usize {
        fields["receipts"] = field_values(deliveries, "receipt");
        let settled = self.call(route, fields).await.expect_status(200);
        settled["stale"].as_array().unwrap().len()
    }

    /// Acknowledges deliveries, and asserts that no receipt was stale.
    pub async fn ack(&self, deliveries: &[Value]) {
        assert_eq!(self.settle("ack", deliveries, json!({})).await, 0);
    }
}
