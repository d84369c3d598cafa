//! What keeps other sites from using the console in a visitor's name, and text from running as a
//! script.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, header},
    middleware::Next,
    response::Response,
};
use tidings_events::error::{Error, Result};

use super::{site::Site, visit::LINK_PATH};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'";

/// A change must come from the console's own page. Browsers say where it comes from in headers that
/// no page can set: `Sec-Fetch-Site`, or over plain HTTP only `Origin`. A site that may frame the
/// console is another site too.
///
/// A request with neither header comes from no browser. It is let through only to a sign-in link,
/// whose token is its proof.
pub fn check_source(site: &Site, path: &str, headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let is_own = match (text("sec-fetch-site"), text("origin")) {
        (Some(relation), _) => relation == "same-origin",
        (None, Some(origin)) => {
            origin == site.origin
                || text("host").is_some_and(|host| origin.strip_prefix("http://") == Some(host))
        }
        (None, None) => path == LINK_PATH,
    };
    is_own.then_some(()).ok_or(Error::Forbidden(
        "This request did not come from a page of the console".into(),
    ))
}

pub async fn protect(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let (headers, origins) = (response.headers_mut(), &site.services.http.embed_origins);
    let ancestors = if origins.is_empty() {
        "'none'".into()
    } else {
        origins.join(" ")
    };
    let policy = format!("{POLICY}; frame-ancestors {ancestors}")
        .parse()
        .expect("origins are ASCII");
    headers.insert(header::CONTENT_SECURITY_POLICY, policy);
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    // With `no-referrer`, a form's `Origin` would be `null`.
    headers.insert(
        header::REFERRER_POLICY,
        HeaderValue::from_static("same-origin"),
    );
    response
}
