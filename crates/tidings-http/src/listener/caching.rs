//! Keeps responses out of caches.
//!
//! A shared cache knows that `Authorization` and `Cookie` make a response private, but not that
//! `x-organization-key` does. It would serve one organization's response to the next caller. So
//! every response forbids caching, unless its handler has set `Cache-Control` itself, as the
//! handlers of the console's static files do.

use axum::{
    http::{HeaderValue, header},
    response::Response,
};

pub(super) fn forbid_by_default(response: &mut Response) {
    response
        .headers_mut()
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("no-store"));
}
