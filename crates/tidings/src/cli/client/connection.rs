//! What the API client and `listen` share in making HTTP requests: checking a URL, and setting up
//! connections to it.

use std::time::Duration;

use anyhow::Result;
use url::Url;

use crate::cli::exit::usage_error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit of a whole request. It is longer than the server allows for receiving a request's
/// body, or for testing an endpoint.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

/// Parses the value of `flag` as an HTTP or HTTPS URL. An error does not quote the value, because
/// it may hold a password.
pub fn parse_http_url(flag: &str, text: &str) -> Result<Url> {
    let url = match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        _ => {
            return Err(usage_error(format!(
                "{flag} must be an http:// or https:// URL"
            )));
        }
    };
    if !url.username().is_empty() || url.password().is_some() {
        return Err(usage_error(format!(
            "{flag} must not hold a user or a password"
        )));
    }
    Ok(url)
}

/// Returns a builder for a client of `url` that has time limits and follows no redirects.
pub fn http_client_builder(url: &Url) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT);

    // Plain HTTP bypasses any proxy, which could read it. It also loads no trusted roots, so that
    // it works on a system that has none.
    if url.scheme() == "http" {
        builder.no_proxy().tls_certs_only([])
    } else {
        builder
    }
}
