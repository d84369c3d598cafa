//! Where the console is as browsers see it, and the cookies that it gives them.

use axum::http::{HeaderMap, HeaderValue, header};
use cookie::{Cookie, SameSite, time::Duration};
use url::{Host, Url};

use crate::state::HttpSettings;

/// How long a browser keeps the visitor's theme and time zone.
const PREFERENCE_LIFETIME: Duration = Duration::days(365);

/// The cookies that the console sets.
#[derive(Clone, Copy)]
pub enum ConsoleCookie {
    /// The secret of a browser that is signed in.
    Pass,
    Theme,
    Zone,
}

impl ConsoleCookie {
    fn name(self) -> &'static str {
        match self {
            Self::Pass => "console_pass",
            Self::Theme => "console_theme",
            Self::Zone => "console_zone",
        }
    }

    /// Returns this cookie's value, if the request has it.
    pub fn read(self, headers: &HeaderMap) -> Option<String> {
        for header in headers.get_all(header::COOKIE) {
            // Another application's cookie on the same domain need not be ASCII.
            let text = String::from_utf8_lossy(header.as_bytes());
            for cookie in Cookie::split_parse(text).flatten() {
                if cookie.name() == self.name() {
                    return Some(cookie.value().into());
                }
            }
        }
        None
    }
}

/// The console's address and cookie settings, which follow from the node's public URL.
pub struct Site {
    /// The path of `/console` as browsers see it. It is longer behind a proxy that strips a prefix.
    pub root: String,
    /// The console's origin, as a browser's `Origin` header has it.
    pub origin: String,
    /// Whether cookies are marked `Secure`.
    is_secure: bool,
    /// Whether cookies are marked `Partitioned`. Where third-party cookies are blocked, a frame in
    /// another site gets only such cookies.
    is_partitioned: bool,
}

impl Site {
    pub fn new(http: &HttpSettings) -> anyhow::Result<Self> {
        let url = Url::parse(&format!("{}/console", http.public_url))?;
        let is_https = url.scheme() == "https";
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            Some(Host::Domain(name)) => name == "localhost",
            None => false,
        };

        // A partitioned cookie must be `Secure`, and without TLS browsers accept that only from
        // their own machine.
        let is_embedded = !http.embed_origins.is_empty();
        let is_partitioned = is_embedded && (is_https || is_loopback);
        if is_embedded && !is_partitioned {
            tracing::warn!(
                "other sites' frames cannot sign in to the console until --public-url is https://"
            );
        }

        Ok(Self {
            root: url.path().into(),
            origin: url.origin().ascii_serialization(),
            is_secure: is_https || is_partitioned,
            is_partitioned,
        })
    }

    /// Makes the value of a `Set-Cookie` header. An empty `value` removes the cookie.
    ///
    /// A pass lasts until the browser closes, and a preference outlasts that.
    pub fn cookie(&self, kind: ConsoleCookie, value: &str) -> Option<HeaderValue> {
        let same_site = if self.is_partitioned {
            SameSite::None
        } else {
            SameSite::Lax
        };
        let mut cookie = Cookie::build((kind.name(), value))
            .path(&self.root)
            .http_only(true)
            .secure(self.is_secure)
            .partitioned(self.is_partitioned)
            .same_site(same_site)
            .build();

        match kind {
            _ if value.is_empty() => cookie.make_removal(),
            ConsoleCookie::Theme | ConsoleCookie::Zone => cookie.set_max_age(PREFERENCE_LIFETIME),
            ConsoleCookie::Pass => {}
        }
        cookie.to_string().parse().ok()
    }
}
