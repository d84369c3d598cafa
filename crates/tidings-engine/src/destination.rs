//! An endpoint's URL, taken apart for sending.

pub mod masking;
mod token_detection;

use std::net::IpAddr;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::Url;

use crate::address::AddressPolicy;

const MAX_URL_CHARACTERS: usize = 2048;

/// Why a URL cannot be an endpoint's. No message quotes the URL, which may hold a secret.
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
    /// A domain name in ASCII. An international name is punycode.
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
        if text.chars().count() > MAX_URL_CHARACTERS {
            return Err(InvalidUrl::TooLong);
        }
        // Parsers disagree on where the host ends in a URL that has these characters.
        if text.contains(|c: char| c == '\\' || c.is_control()) {
            return Err(InvalidUrl::Character);
        }

        let (scheme, rest) = text.split_once("://").ok_or(InvalidUrl::NotHttps)?;
        let authority_length = rest.find(['/', '?', '#']).unwrap_or(rest.len());
        let (authority, target) = rest.split_at(authority_length);
        if authority.contains('@') {
            return Err(InvalidUrl::Credentials);
        }
        let tls = scheme.eq_ignore_ascii_case("https");
        let is_allowed_http = policy.allow_http && scheme.eq_ignore_ascii_case("http");
        if !tls && !is_allowed_http {
            return Err(InvalidUrl::NotHttps);
        }

        // `Url` would silently drop a space at the end of the authority.
        if authority.contains(' ') {
            return Err(url::ParseError::InvalidDomainCharacter.into());
        }
        // `Url` is given only the origin, since it would resolve dot segments and re-encode the
        // query.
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
            target: encode_target(target),
        })
    }
}

/// Whether both URLs are valid and have the same scheme, host and port, however those are spelt.
pub fn have_same_origin(first_url: &str, second_url: &str) -> bool {
    let any_scheme = AddressPolicy {
        allow_http: true,
        ..AddressPolicy::default()
    };
    let origin_of = |url: &str| {
        let destination = Destination::parse(&url[..origin_end(url)], &any_scheme).ok()?;
        Some(destination.origin)
    };
    match (origin_of(first_url), origin_of(second_url)) {
        (Some(first), Some(second)) => first == second,
        _ => false,
    }
}

/// Returns the offset at which the path, the query or the fragment begins.
fn origin_end(url: &str) -> usize {
    let authority_start = url.find("://").map_or(0, |offset| offset + "://".len());
    match url[authority_start..].find(['/', '?', '#']) {
        Some(length) => authority_start + length,
        None => url.len(),
    }
}

/// Makes a path and query fit for a request line. The fragment is dropped, and a missing path
/// becomes `/`.
fn encode_target(target: &str) -> String {
    const MUST_ESCAPE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

    let target = target.split_once('#').map_or(target, |(before, _)| before);
    let slash = if target.starts_with('/') { "" } else { "/" };
    format!("{slash}{}", utf8_percent_encode(target, MUST_ESCAPE))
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
