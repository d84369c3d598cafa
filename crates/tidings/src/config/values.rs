//! Settings as people write them.

use std::{fmt, net::IpAddr, str::FromStr, time::Duration};

use ipnet::IpNet;
use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

/// `500ms`, `90s`, `1h 30m`, `30d`.
pub fn duration(text: &str) -> Option<Duration> {
    let signed = text
        .trim()
        .parse()
        .and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    signed.and_then(Duration::try_from).ok()
}

/// A [`duration`] that is not zero.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let positive = duration(text).filter(|duration| duration.as_millis() > 0);
        positive.map(Self).ok_or_else(|| {
            format!(r#"`{text}` is not a positive duration such as "30s", "2m" or "30d""#)
        })
    }
}

/// In one way for each duration, so that `24h` and `1d` are the same setting.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.0.as_millis();
        let mut parts = Vec::new();
        for (unit, milliseconds) in [
            ("d", 86_400_000),
            ("h", 3_600_000),
            ("m", 60_000),
            ("s", 1000),
            ("ms", 1),
        ] {
            if left >= milliseconds {
                parts.push(format!("{}{unit}", left / milliseconds));
                left %= milliseconds;
            }
        }
        f.write_str(&parts.join(" "))
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl TryFrom<toml::Value> for Period {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value
            .as_str()
            .map_or_else(|| value.to_string().parse(), str::parse)
    }
}

/// A range, or one address.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = text
            .trim()
            .parse()
            .or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        range
            .map(Self)
            .map_err(|_| format!("`{text}` is not an address or a range such as 10.1.0.0/16"))
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A site, as a browser's `Origin` header writes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(pub String);

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_site = |url: &Url| {
            // A policy would read `*`, `;` or `,` in a name as its own syntax.
            let is_plain = |host: &str| {
                host.bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
            };
            ["http", "https"].contains(&url.scheme())
                && url.host_str().is_some_and(is_plain)
                && url.as_str() == url.origin().ascii_serialization() + "/"
        };
        let site = Url::parse(text)
            .ok()
            .filter(is_site)
            .map(|url| Self(url.origin().ascii_serialization()));
        site.ok_or_else(|| {
            format!("`{text}` is not a site such as https://app.example.com, with no path and no *")
        })
    }
}

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
