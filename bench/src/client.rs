//! One connection to the API.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Method, Request, StatusCode, request, response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::OPERATOR_KEY;

pub struct Client {
    address: SocketAddr,
    authorization: http::HeaderValue,
    /// `None` until it is used, and after a failure.
    sender: Option<http1::SendRequest<Full<Bytes>>>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            authorization: format!("Bearer {OPERATOR_KEY}")
                .parse()
                .expect("it is ASCII"),
            sender: None,
        }
    }

    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        organization: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Bytes)> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", "application/json");
        let request = request
            .header("authorization", &self.authorization)
            .header("x-organization-id", organization);
        self.exchange(request, body)
            .await
            .map(|(head, body)| (head.status, body))
    }

    pub async fn exchange(
        &mut self,
        request: request::Builder,
        body: Vec<u8>,
    ) -> Result<(response::Parts, Bytes)> {
        let mut sender = match self.sender.take() {
            Some(sender) => sender,
            None => {
                let stream = TcpStream::connect(self.address).await?;
                stream.set_nodelay(true)?;
                let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
                tokio::spawn(connection);
                sender
            }
        };
        sender.ready().await?;
        let (head, body) = sender
            .send_request(request.header("host", "tidings").body(body.into())?)
            .await?
            .into_parts();
        let body = body.collect().await?.to_bytes();
        self.sender = Some(sender);
        Ok((head, body))
    }

    /// A request that must succeed.
    pub async fn call(
        &mut self,
        method: Method,
        path: &str,
        organization: &str,
        body: Value,
    ) -> Result<Value> {
        let (status, answer) = self
            .send(method, path, organization, body.to_string().into())
            .await?;
        ensure!(
            status.is_success(),
            "{path} answered {}",
            String::from_utf8_lossy(&answer)
        );
        Ok(serde_json::from_slice(&answer)?)
    }
}
