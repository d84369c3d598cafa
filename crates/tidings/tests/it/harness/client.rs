//! An HTTP client for the API. Its methods for particular routes are in `shortcuts.rs`.

use std::net::SocketAddr;

use http::{HeaderMap, HeaderName, Method};
use serde_json::Value;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpSocket, TcpStream},
};

use super::{ApiResponse, OPERATOR_KEY};

/// A server's address, with the headers (credentials among them) to send with every request.
#[derive(Clone)]
pub struct ApiClient {
    client: reqwest::Client,
    pub base_url: String,
    headers: HeaderMap,
}

impl ApiClient {
    /// Returns a client that has the operator key and follows no redirect.
    pub fn operator(address: SocketAddr) -> Self {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        let anonymous = Self {
            client,
            base_url: format!("http://{address}"),
            headers: HeaderMap::new(),
        };

        anonymous.with_bearer(OPERATOR_KEY)
    }

    /// Returns a client of the same server with no headers, and so with no credentials.
    pub fn anonymous(&self) -> Self {
        Self {
            headers: HeaderMap::new(),
            ..self.clone()
        }
    }

    /// Returns a copy that also sends this header.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let name: HeaderName = name.parse().unwrap();
        let mut api = self.clone();
        api.headers.insert(name, value.parse().unwrap());
        api
    }

    /// Returns a client that sends this bearer token and none of this client's other headers.
    pub fn with_bearer(&self, token: &str) -> Self {
        self.anonymous()
            .with_header("authorization", &format!("Bearer {token}"))
    }

    /// Sends a request, and fails only if the server cannot be reached or drops the connection. The
    /// body is labelled as JSON unless [`ApiClient::with_header`] set another content type.
    pub async fn try_send(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Vec<u8>>,
    ) -> reqwest::Result<ApiResponse> {
        let response = self
            .client
            .request(method, format!("{}{path}", self.base_url))
            .header("content-type", "application/json")
            .headers(self.headers.clone())
            .body(body.into())
            .send()
            .await?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();

        // An event stream never ends, so its body is left unread.
        let is_stream = headers
            .get("content-type")
            .is_some_and(|content_type| content_type == "text/event-stream");
        let text = if is_stream {
            String::new()
        } else {
            response.text().await?
        };
        let json = serde_json::from_str(&text).unwrap_or_default();

        Ok(ApiResponse {
            status,
            headers,
            text,
            json,
        })
    }

    pub async fn send(&self, method: Method, path: &str, body: impl Into<Vec<u8>>) -> ApiResponse {
        self.try_send(method, path, body).await.unwrap()
    }

    pub async fn get(&self, path: &str) -> ApiResponse {
        self.send(Method::GET, path, "").await
    }

    pub async fn delete(&self, path: &str) -> ApiResponse {
        self.send(Method::DELETE, path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> ApiResponse {
        self.send(Method::POST, path, body.to_string()).await
    }

    pub async fn put(&self, path: &str, body: Value) -> ApiResponse {
        self.send(Method::PUT, path, body.to_string()).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> ApiResponse {
        self.send(Method::PATCH, path, body.to_string()).await
    }

    /// Sends a GET request, and returns the response with its body still to be read.
    pub async fn get_streaming(&self, path: &str) -> reqwest::Response {
        self.client
            .get(format!("{}{path}", self.base_url))
            .headers(self.headers.clone())
            .send()
            .await
            .unwrap()
    }

    /// Returns the items on one page of a list.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let mut page = self.get(path).await.expect_status(200);
        serde_json::from_value(page["data"].take()).unwrap()
    }

    /// Returns every item of a list, by following its cursors. `path` must already have a query.
    pub async fn list_all(&self, path: &str) -> Vec<Value> {
        let mut items = Vec::new();
        let mut page = self.get(path).await.expect_status(200);
        loop {
            items.append(page["data"].as_array_mut().unwrap());
            assert_eq!(page["hasMore"], page["nextCursor"].is_string());

            let Some(cursor) = page["nextCursor"].as_str() else {
                return items;
            };
            page = self
                .get(&format!("{path}&cursor={cursor}"))
                .await
                .expect_status(200);
        }
    }

    /// Writes the start of a request on a new connection, and returns the connection. `rest`
    /// follows this client's headers. The connection's receive buffer is small, so that a response
    /// which the test does not read soon blocks the server's writes.
    pub async fn begin_request(&self, request_line: &str, rest: &str) -> TcpStream {
        let address = self.base_url["http://".len()..].parse().unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut stream = socket.connect(address).await.unwrap();

        let headers: String = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()))
            .collect();
        let start =
            format!("{request_line} HTTP/1.1\r\ncontent-type: application/json\r\n{headers}{rest}");
        stream.write_all(start.as_bytes()).await.unwrap();

        stream
    }
}
