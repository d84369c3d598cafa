//! An HTTP client with one connection to a server. It connects on first use, and again after a
//! failure or a response that closes the connection.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, request, response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::credentials::OPERATOR_KEY;

type Sender = http1::SendRequest<Full<Bytes>>;

pub struct Client {
    address: SocketAddr,
    authorization: HeaderValue,
    /// The open connection. It is `None` before the first request and once it has ended.
    sender: Option<Sender>,
}

impl Client {
    /// Returns a client that calls the API with the operator's key.
    pub fn new(address: SocketAddr) -> Self {
        Self::with_key(address, OPERATOR_KEY)
    }

    pub fn with_key(address: SocketAddr, key: &str) -> Self {
        let authorization = format!("Bearer {key}");
        Self {
            address,
            authorization: authorization.parse().expect("it is ASCII"),
            sender: None,
        }
    }

    /// Makes an API request that must succeed, and parses the response.
    pub async fn call(
        &mut self,
        method: Method,
        path: &str,
        organization: &str,
        body: Value,
    ) -> Result<Value> {
        let body = body.to_string().into_bytes();
        let (status, response) = self.send_with_key(method, path, organization, body).await?;
        ensure!(
            status.is_success(),
            "{path} answered {}",
            String::from_utf8_lossy(&response)
        );
        Ok(serde_json::from_slice(&response)?)
    }

    /// Makes an API request with the client's key, and returns the response whatever its status.
    pub async fn send_with_key(
        &mut self,
        method: Method,
        path: &str,
        organization: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Bytes)> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", "application/json")
            .header("authorization", &self.authorization)
            .header("x-organization-id", organization);
        let (head, body) = self.send(request, body).await?;
        Ok((head.status, body))
    }

    /// Sends any request, adding only a `Host` header, and reads the whole response.
    pub async fn send(
        &mut self,
        request: request::Builder,
        body: impl Into<Bytes>,
    ) -> Result<(response::Parts, Bytes)> {
        // The connection is put back only on success, so that the request after a failure opens a
        // new one.
        let mut sender = match self.sender.take() {
            Some(sender) => sender,
            None => connect(self.address).await?,
        };
        sender.ready().await?;

        let body = Full::new(body.into());
        let request = request.header("host", "tidings").body(body)?;
        let response = sender.send_request(request).await?;
        let (head, body) = response.into_parts();
        let body = body.collect().await?.to_bytes();

        let is_closing = head
            .headers
            .get("connection")
            .is_some_and(|value| value == "close");
        if !is_closing {
            self.sender = Some(sender);
        }
        Ok((head, body))
    }
}

async fn connect(address: SocketAddr) -> Result<Sender> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
