//! A large answer stays in memory until its caller has read it, so it counts against the
//! organization until then.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    body::{self, Body, HttpBody},
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use tidings_events::error::Error;
use tidings_pipeline::quota::Quota;
use tidings_transport::with_guard;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Line;
use crate::problem::HttpResult;

/// The limit on connections bounds the smaller ones.
const SMALL_BYTES: u64 = 64 << 10;
const READING_TIME: Duration = Duration::from_secs(120);

pub fn quota() -> Arc<Quota> {
    Quota::new(
        "large answers that have yet to be read",
        32 << 20,
        128 << 20,
    )
    .into()
}

pub async fn bound(
    State(quota): State<Arc<Quota>>,
    Extension(line): Extension<Line>,
    request: Request,
    next: Next,
) -> HttpResult<Response> {
    // The answer to a change must not be withheld.
    let is_read = request.method().is_safe();
    let response = next.run(request).await;
    let (Some(organization), Some(size @ SMALL_BYTES..), true) = (
        line.take_organization(),
        response.body().size_hint().exact(),
        is_read,
    ) else {
        return Ok(response);
    };
    let (portion, written) = (
        quota.try_acquire(organization, size as usize)?,
        CancellationToken::new(),
    );
    let (head, body) = response.into_parts();
    let bytes = body::to_bytes(body, usize::MAX)
        .await
        .or(Err(Error::Stopping))?;
    let body = Body::from(with_guard(bytes, (portion, written.clone().drop_guard())));
    tokio::spawn(async move {
        timeout(READING_TIME, written.cancelled())
            .await
            .map_err(|_| line.close())
    });
    Ok(Response::from_parts(head, body))
}
