//! Tunnelling through an HTTP proxy.
//!
//! The proxy is given the checked address and never the name, so a second DNS look-up cannot lead
//! it elsewhere.

use std::{fmt::Display, io, net::SocketAddr, str::FromStr};

use anyhow::{Context, ensure};
use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderValue, Request, header};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use url::Url;

use crate::system_error;

const EXPECTED_URL: &str =
    "must be a URL such as http://proxy.internal:3128 or http://user:password@10.0.0.1:3128";
const DEFAULT_PORT: u16 = 80;

/// An HTTP proxy. No error names its address or password, since customers read the errors of their
/// attempts.
pub struct Proxy {
    /// The proxy's `host:port`.
    pub authority: String,
    /// The value of `Proxy-Authorization`, if the proxy's URL has credentials.
    authorization: Option<HeaderValue>,
}

impl FromStr for Proxy {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let url = Url::parse(text.trim()).ok().context(EXPECTED_URL)?;
        let after_port = &url[url::Position::BeforePath..];
        ensure!(url.scheme() == "http" && after_port == "/", EXPECTED_URL);

        let host = url.host_str().context(EXPECTED_URL)?;
        let port = url.port().unwrap_or(DEFAULT_PORT);
        Ok(Self {
            authority: format!("{host}:{port}"),
            authorization: basic_authorization(&url)?,
        })
    }
}

impl Proxy {
    /// Opens a stream to `target` through the proxy, with a `CONNECT` request.
    pub(crate) async fn tunnel(&self, target: SocketAddr) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(&self.authority)
            .await
            .map_err(connect_error)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(http_error)?;
        let request = self.connect_request(target)?;

        let upgrade = async {
            let response = sender.send_request(request).await.map_err(http_error)?;
            let status = response.status();
            if !status.is_success() {
                return Err(proxy_error(format_args!("answered {status}")));
            }
            hyper::upgrade::on(response).await.map_err(http_error)
        };
        let drive_connection = async { connection.with_upgrades().await.map_err(http_error) };
        let (tunnel, ()) = tokio::try_join!(upgrade, drive_connection)?;

        let parts = tunnel
            .downcast::<TokioIo<TcpStream>>()
            .expect("it was made from one");
        Ok(parts.io.into_inner())
    }

    fn connect_request(&self, target: SocketAddr) -> io::Result<Request<Empty<Bytes>>> {
        let mut request =
            Request::connect(target.to_string()).header(header::HOST, target.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header(header::PROXY_AUTHORIZATION, authorization.clone());
        }
        request.body(Empty::new()).map_err(io::Error::other)
    }
}

/// The header value for the credentials in a proxy's URL, if it has any.
fn basic_authorization(url: &Url) -> anyhow::Result<Option<HeaderValue>> {
    let username = url.username();
    let password = url.password().unwrap_or_default();
    if username.is_empty() && password.is_empty() {
        return Ok(None);
    }

    let credentials: Vec<u8> = percent_decode_str(&format!("{username}:{password}")).collect();
    let encoded = BASE64_STANDARD.encode(credentials);
    let mut value = HeaderValue::try_from(format!("Basic {encoded}"))?;
    value.set_sensitive(true);
    Ok(Some(value))
}

fn proxy_error(why: impl Display) -> io::Error {
    io::Error::other(format!("the sender's proxy {why}"))
}

/// Keeps the error for a lack of sockets, which is no fault of the proxy and spends no attempt.
fn connect_error(error: io::Error) -> io::Error {
    if system_error::is_shortage(&error) {
        error
    } else {
        proxy_error("cannot be reached")
    }
}

fn http_error(error: hyper::Error) -> io::Error {
    if error.is_parse() {
        proxy_error("gave an answer that is not valid HTTP")
    } else {
        proxy_error("closed the connection")
    }
}
