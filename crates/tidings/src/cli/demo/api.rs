//! The demo's client of its own server.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

/// Calls the API with one key. Any response other than a success is an error.
#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    pub base_url: String,
    pub key: SecretString,
}

impl Api {
    pub fn new(server: SocketAddr, key: SecretString) -> Result<Self> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        Ok(Self {
            client,
            base_url: format!("http://{server}"),
            key,
        })
    }

    /// Returns a client of the same server that uses another key.
    pub fn with_key(&self, key: SecretString) -> Self {
        Self {
            key,
            ..self.clone()
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, Some(body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::PUT, path, Some(body)).await
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let url = format!("{}{path}", self.base_url);
        let mut request = self
            .client
            .request(method, url)
            .bearer_auth(self.key.expose_secret());
        if let Some(body) = &body {
            request = request.json(body);
        }

        let response = request.send().await?;
        ensure!(
            response.status().is_success(),
            "{path} answered {}",
            response.text().await?
        );
        Ok(response.json().await?)
    }
}
