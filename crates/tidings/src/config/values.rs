//! Parses the values of settings as people write them: durations, networks and sites.

use std::{fmt, net::IpAddr, str::FromStr, time::Duration};

use ipnet::IpNet;
use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

/// The units in which a [`Period`] is written, largest first, each with its length in milliseconds.
const UNITS: [(&str, u128); 5] = [
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];

/// Parses a duration such as `500ms`, `90s`, `1h 30m` or `30d`. It cannot be negative.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let span: Span = text.trim().parse().ok()?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Duration::try_from(signed).ok()
}

/// A duration of at least a millisecond.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_duration(text) {
            Some(duration) if duration.as_millis() > 0 => Ok(Self(duration)),
            _ => Err(format!(
                r#"`{text}` is not a positive duration such as "30s", "2m" or "30d""#
            )),
        }
    }
}

/// Each duration is written in just one way, so that `24h` and `1d` are stored as the same value.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut remaining_ms = self.0.as_millis();
        let mut parts = Vec::new();
        for (unit, unit_ms) in UNITS {
            if remaining_ms >= unit_ms {
                parts.push(format!("{}{unit}", remaining_ms / unit_ms));
                remaining_ms %= unit_ms;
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
        match value.as_str() {
            Some(text) => text.parse(),
            // A value such as a bare number gets the same error as a wrong string.
            None => value.to_string().parse(),
        }
    }
}

/// A range of IP addresses, or a single address.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let trimmed = text.trim();
        if let Ok(range) = trimmed.parse::<IpNet>() {
            return Ok(Self(range));
        }
        if let Ok(address) = trimmed.parse::<IpAddr>() {
            return Ok(Self(address.into()));
        }
        Err(format!(
            "`{text}` is not an address or a range such as 10.1.0.0/16"
        ))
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
pub struct SiteOrigin(pub String);

impl FromStr for SiteOrigin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Url::parse(text) {
            Ok(url) if is_plain_origin(&url) => Ok(Self(url.origin().ascii_serialization())),
            _ => Err(format!(
                "`{text}` is not a site such as https://app.example.com, with no path and no *"
            )),
        }
    }
}

impl TryFrom<String> for SiteOrigin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Whether the URL is an HTTP or HTTPS origin and nothing more.
fn is_plain_origin(url: &Url) -> bool {
    // A `Content-Security-Policy` would read `*`, `;` or `,` in a host as its own syntax.
    let is_plain_byte = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
    let has_plain_host = url
        .host_str()
        .is_some_and(|host| host.bytes().all(is_plain_byte));
    let is_http = matches!(url.scheme(), "http" | "https");
    let is_only_origin = url.as_str() == url.origin().ascii_serialization() + "/";
    is_http && has_plain_host && is_only_origin
}
