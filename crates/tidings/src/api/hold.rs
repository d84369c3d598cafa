//! The API while a restored store is held, and the route that resumes it.

use axum::{
    extract::{FromRequestParts, Request},
    middleware::Next,
    response::Response,
};

use super::prelude::*;
use crate::{
    error::Error,
    operations::hold::{self, Resumption},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(resume))
}

/// Resume a restored store
///
/// A store that came back from a backup sends and deletes nothing, and answers 503 `restored` to all but the
/// environment's operator key, until this is called. Every organization's `sequence` leaps past any that can have been
/// given out.
#[utoipa::path(
    post, path = "/api/operator/resume", tag = "Server",
    security(("bearer" = ["operator:manage"])),
    responses((status = 200, body = Resumption, description = "The store is not held")),
)]
async fn resume(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    _: Body<NoFields>,
) -> Result<Json<Resumption>> {
    hold::resume(&app, permit).await.map(Json)
}

/// Lets only `/healthz` and the environment's operator key through. Not even that key makes the node ready, or feeds
/// a source.
pub async fn refuse_while_held(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let path = request.uri().path();
    if !app.installation.is_held() || path == "/healthz" {
        return Ok(next.run(request).await);
    }
    if path == "/readyz" || path.starts_with("/ingest/") {
        return Err(Error::Restored);
    }
    let (mut head, body) = request.into_parts();
    match Caller::from_request_parts(&mut head, &app).await {
        Ok(Caller::Root) => Ok(next.run(Request::from_parts(head, body)).await),
        _ => Err(Error::Restored),
    }
}
