//! An endpoint's URL, taken apart for sending.

pub mod masking;

use std::net::IpAddr;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::Url;

use crate::address::AddressPolicy;

const MAX_CHARACTERS: usize = 2048;

/// None of these quotes the URL, which may hold a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUrl {
    #[error("must be at most 2,048 characters")]
    TooLong,
    #[error("must begin with https://")]
    NotHttps,
    #[error("must not hold a user name or password; send credentials with authHeader")]
    Credentials,
    #[error("must not hold a backslash or a control character")]
    Character,
    #[error("is not a valid URL: {0}")]
    Malformed(#[from] url::ParseError),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// In ASCII: an international name is punycode.
    Name(String),
    Address(IpAddr),
}

/// Where connections go. Endpoints with the same origin share them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub origin: Origin,
    /// The value of the `Host` header.
    pub authority: String,
    /// The path and query as given, but for characters that a request line cannot hold.
    pub target: String,
}

impl Destination {
    pub fn parse(text: &str, policy: &AddressPolicy) -> Result<Self, InvalidUrl> {
        if text.chars().count() > MAX_CHARACTERS {
            return Err(InvalidUrl::TooLong);
        }
        // Parsers disagree on where the host ends in a URL with these.
        if text.contains(|c: char| c == '\\' || c.is_control()) {
            return Err(InvalidUrl::Character);
        }
        let (scheme, rest) = text.split_once("://").ok_or(InvalidUrl::NotHttps)?;
        let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err(InvalidUrl::Credentials);
        }
        let tls = scheme.eq_ignore_ascii_case("https");
        if !(tls || policy.allow_http && scheme.eq_ignore_ascii_case("http")) {
            return Err(InvalidUrl::NotHttps);
        }

        // At the end, `Url` would drop it.
        if authority.contains(' ') {
            return Err(url::ParseError::InvalidDomainCharacter.into());
        }
        // `Url` would also resolve dot segments and re-encode the query, so it sees only the
        // origin.
        let url = Url::parse(&format!("{scheme}://{authority}"))?;
        let host = match url.host().ok_or(url::ParseError::EmptyHost)? {
            url::Host::Domain(name) => Host::Name(name.to_owned()),
            url::Host::Ipv4(address) => Host::Address(address.into()),
            url::Host::Ipv6(address) => Host::Address(address.into()),
        };
        let port = url
            .port_or_known_default()
            .filter(|&port| port != 0)
            .ok_or(url::ParseError::InvalidPort)?;
        Ok(Self {
            origin: Origin { tls, host, port },
            authority: url.authority().to_owned(),
            target: encode(target),
        })
    }
}

/// Whether both URLs are valid and have the same scheme, host and port, however those are spelt.
pub fn have_same_origin(one: &str, other: &str) -> bool {
    let any_scheme = AddressPolicy {
        allow_http: true,
        ..AddressPolicy::default()
    };
    let origin = |url: &str| {
        Destination::parse(&url[..origin_end(url)], &any_scheme)
            .ok()
            .map(|it| it.origin)
    };
    origin(one).is_some_and(|one| Some(one) == origin(other))
}

/// The offset at which the path, the query or the fragment begins.
fn origin_end(url: &str) -> usize {
    let authority = url.find("://").map_or(0, |at| at + "://".len());
    url[authority..]
        .find(['/', '?', '#'])
        .map_or(url.len(), |length| authority + length)
}

fn encode(target: &str) -> String {
    const UNFIT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
    let target = target.split_once('#').map_or(target, |(before, _)| before);
    format!(
        "{}{}",
        if target.starts_with('/') { "" } else { "/" },
        utf8_percent_encode(target, UNFIT)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Destination, InvalidUrl> {
        Destination::parse(url, &AddressPolicy::default())
    }

    #[test]
    fn path_and_query_go_out_as_given() {
        for (url, target) in [
            ("https://a.example", "/"),
            ("https://a.example?x=1", "/?x=1"),
            (
                "https://a.example/a/../b//%2f%7E?q='1'&a[]=b+c&&#part",
                "/a/../b//%2f%7E?q='1'&a[]=b+c&&",
            ),
            (
                "https://a.example/ż b?to=me@a.example",
                "/%C5%BC%20b?to=me@a.example",
            ),
        ] {
            assert_eq!(parse(url).unwrap().target, target);
        }
    }

    #[test]
    fn hosts_are_read_as_a_browser_reads_them() {
        for (url, host) in [
            (
                "https://bücher.example/",
                Host::Name("xn--bcher-kva.example".into()),
            ),
            (
                "HTTPS://My_App.example/",
                Host::Name("my_app.example".into()),
            ),
            ("https://2130706433/", Host::Address([127, 0, 0, 1].into())),
            ("https://0x7f.1:8443/", Host::Address([127, 0, 0, 1].into())),
            ("https://[::1]/", Host::Address("::1".parse().unwrap())),
        ] {
            assert_eq!(parse(url).unwrap().origin.host, host);
        }
        assert_eq!(
            parse("https://a.example:443/").unwrap().authority,
            "a.example"
        );
        assert_eq!(
            parse("https://[::1]:8443/").unwrap().authority,
            "[::1]:8443"
        );
    }

    #[test]
    fn each_bad_url_has_its_reason() {
        for (url, reason) in [
            ("http://a.example/", InvalidUrl::NotHttps),
            ("a.example/hook", InvalidUrl::NotHttps),
            ("https://user:pw@a.example/", InvalidUrl::Credentials),
            ("https://a.example\\.b.example/", InvalidUrl::Character),
            ("https://a.example/\r\nx: y", InvalidUrl::Character),
            ("https:///a.example", url::ParseError::EmptyHost.into()),
            ("https://a.example:0/", url::ParseError::InvalidPort.into()),
            (
                &format!("https://a.example/{}", "a".repeat(2048)),
                InvalidUrl::TooLong,
            ),
        ] {
            assert_eq!(parse(url), Err(reason), "{url}");
        }
    }
}
