//! Limits the memory that large responses take.
//!
//! A response stays in memory until its caller has read it, so a large one counts against the
//! organization's quota until then. A caller who is too slow to read it is disconnected.

use std::time::Duration;

use axum::{
    body::{self, Body, HttpBody},
    extract::Request,
    middleware::Next,
    response::Response,
};
use tidings_events::error::Error;
use tidings_pipeline::quota::Quota;
use tidings_transport::with_guard;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connections::CallerConnection;
use crate::problem::HttpResult;

/// A response counts as large from this size. Smaller ones are bounded as
/// [stalls](super::stalls).
const MIN_LARGE_BYTES: u64 = 64 << 10;

/// How long a caller has to read a large response.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

const QUOTA_BYTES_PER_ORGANIZATION: usize = 16 << 20;
const QUOTA_BYTES_IN_TOTAL: usize = 64 << 20;

/// Marks a response that counts against the quota, among its extensions.
#[derive(Clone)]
pub(super) struct CountedResponse;

pub(super) fn new_quota() -> Quota {
    Quota::new(
        "large answers that have yet to be read",
        QUOTA_BYTES_PER_ORGANIZATION,
        QUOTA_BYTES_IN_TOTAL,
    )
}

/// Runs a request, and takes a permit for a large response, or replaces the response with an error if
/// the quota is used up.
pub(super) async fn limit(quota: &Quota, request: Request, next: Next) -> HttpResult<Response> {
    let is_read_only = request.method().is_safe();
    // Only reads are limited. A change has been made by the time of its response, which therefore
    // must not be withheld.
    let connection = request.extensions().get::<CallerConnection>();
    let connection = connection.filter(|_| is_read_only).cloned();
    let response = next.run(request).await;

    let Some(connection) = connection else {
        return Ok(response);
    };
    let Some(organization) = connection.organization() else {
        return Ok(response);
    };
    let Some(size) = response.body().size_hint().exact() else {
        return Ok(response);
    };
    if size < MIN_LARGE_BYTES {
        return Ok(response);
    }

    let permit = quota.try_acquire(organization, size as usize)?;
    let written = CancellationToken::new();
    let (mut head, body) = response.into_parts();
    head.extensions.insert(CountedResponse);
    let bytes = body::to_bytes(body, usize::MAX)
        .await
        .map_err(|_| Error::Stopping)?;
    // Once the bytes are written they are dropped, which returns the permit and cancels `written`.
    let guard = (permit, written.clone().drop_guard());
    let body = Body::from(with_guard(bytes, guard));

    tokio::spawn(async move {
        if timeout(READ_TIMEOUT, written.cancelled()).await.is_err() {
            connection.close();
        }
    });
    Ok(Response::from_parts(head, body))
}
