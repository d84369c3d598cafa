//! Where the console is as browsers see it, and the cookies that it gives them.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue, header};
use cookie::{Cookie, SameSite, time::Duration};
use url::{Host, Url};

use crate::state::Services;

#[derive(Clone, Copy)]
pub enum Kept {
    Pass,
    Theme,
    Zone,
}

impl Kept {
    fn name(self) -> &'static str {
        match self {
            Self::Pass => "console_pass",
            Self::Theme => "console_theme",
            Self::Zone => "console_zone",
        }
    }

    pub fn read(self, headers: &HeaderMap) -> Option<String> {
        // Another application's cookie on the same domain need not be ASCII.
        let lines = headers
            .get_all(header::COOKIE)
            .iter()
            .map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut all = lines.flat_map(Cookie::split_parse).flatten();
        all.find(|cookie| cookie.name() == self.name())
            .map(|cookie| cookie.value().into())
    }
}

pub struct Site {
    pub services: Arc<Services>,
    /// The path of `/console`, which is longer behind a proxy that strips a prefix.
    pub root: String,
    pub origin: String,
    is_secure: bool,
    /// Another site's frame gets only a partitioned cookie, where third-party ones are blocked.
    is_partitioned: bool,
}

impl Site {
    pub fn new(services: Arc<Services>) -> anyhow::Result<Self> {
        let url = Url::parse(&format!("{}/console", services.http.public_url))?;
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };
        // Such a cookie must be `Secure`, which browsers take without TLS only from this machine.
        let (is_https, is_embedded) = (
            url.scheme() == "https",
            !services.http.embed_origins.is_empty(),
        );
        let is_partitioned = is_embedded && (is_https || is_loopback);
        if is_embedded && !is_partitioned {
            tracing::warn!(
                "other sites' frames cannot sign in to the console until --public-url is https://"
            );
        }
        let (root, origin) = (url.path().into(), url.origin().ascii_serialization());
        Ok(Self {
            services,
            root,
            origin,
            is_secure: is_https || is_partitioned,
            is_partitioned,
        })
    }

    /// For `Set-Cookie`. An empty value removes it. A pass goes when the browser closes, and a
    /// preference stays.
    pub fn cookie(&self, kept: Kept, value: &str) -> Option<HeaderValue> {
        let mut cookie = Cookie::build((kept.name(), value))
            .path(&self.root)
            .http_only(true)
            .secure(self.is_secure)
            .partitioned(self.is_partitioned)
            .same_site(if self.is_partitioned {
                SameSite::None
            } else {
                SameSite::Lax
            })
            .build();
        match kept {
            _ if value.is_empty() => cookie.make_removal(),
            Kept::Theme | Kept::Zone => cookie.set_max_age(Duration::days(365)),
            Kept::Pass => {}
        }
        cookie.to_string().parse().ok()
    }
}
