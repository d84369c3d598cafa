//! Tunnelling through an HTTP proxy. It is given the checked address and never the name, so it
//! cannot be led elsewhere.

use std::{io, net::SocketAddr, str::FromStr};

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

/// No error names its address or password, since customers read them.
pub struct Proxy {
    pub authority: String,
    authorization: Option<HeaderValue>,
}

impl FromStr for Proxy {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let form = "must be a URL such as http://proxy.internal:3128 or http://user:password@10.0.0.1:3128";
        let url = Url::parse(text.trim()).ok().context(form)?;
        ensure!(
            url.scheme() == "http" && url[url::Position::BeforePath..] == *"/",
            form
        );
        let authority = format!(
            "{}:{}",
            url.host_str().context(form)?,
            url.port().unwrap_or(80)
        );
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&credentials)));
        let mut value = HeaderValue::try_from(format!("Basic {encoded}"))?;
        value.set_sensitive(true);
        Ok(Self {
            authority,
            authorization: (credentials != ":").then_some(value),
        })
    }
}

impl Proxy {
    pub(crate) async fn tunnel(&self, to: SocketAddr) -> io::Result<TcpStream> {
        let failed =
            |why: &dyn std::fmt::Display| io::Error::other(format!("the sender's proxy {why}"));
        let unreachable =
            |error: io::Error| failed(&format_args!("cannot be reached ({})", error.kind()));
        let broken = |error: hyper::Error| failed(&format_args!("failed ({error})"));

        let stream = TcpStream::connect(&self.authority)
            .await
            .map_err(unreachable)?;
        let (mut sender, driver) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(broken)?;
        let request = Request::connect(to.to_string()).header(header::HOST, to.to_string());
        let mut request = request
            .body(Empty::<Bytes>::new())
            .map_err(io::Error::other)?;
        request.headers_mut().extend(
            self.authorization
                .clone()
                .map(|value| (header::PROXY_AUTHORIZATION, value)),
        );

        let ask = async {
            match sender.send_request(request).await.map_err(broken)? {
                answer if answer.status().is_success() => {
                    hyper::upgrade::on(answer).await.map_err(broken)
                }
                answer => Err(failed(&format_args!("answered {}", answer.status()))),
            }
        };
        let (tunnel, ()) =
            tokio::try_join!(ask, async { driver.with_upgrades().await.map_err(broken) })?;
        Ok(tunnel
            .downcast::<TokioIo<TcpStream>>()
            .expect("it was made from one")
            .io
            .into_inner())
    }
}
