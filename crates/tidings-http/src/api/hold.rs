//! The API while a restored store is held, and the route that resumes it.

use axum::{extract::FromRequestParts, http::request::Parts};
use tidings_events::error::Error;
use tidings_operations::hold::{HoldControl, Resumption};

use super::prelude::*;
use crate::state::HttpState;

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
    State(hold_control): State<Arc<HoldControl>>,
    permit: Operator<OperatorManage>,
    _: Body<NoFields>,
) -> HttpResult<Json<Resumption>> {
    let resumption = hold_control.resume(permit).await?;
    Ok(Json(resumption))
}

/// While the store is held, rejects every request but those for `/healthz` and those with the root
/// key. Not even that key gets through to `/readyz`, or to a source.
pub async fn reject_while_held(state: &HttpState, head: &mut Parts) -> Result<()> {
    let path = head.uri.path();
    if !state.0.hold.is_held() || path == "/healthz" {
        return Ok(());
    }
    if path == "/readyz" || path.starts_with("/ingest/") {
        return Err(Error::HeldAfterRestore);
    }

    // The future is boxed so that it adds nothing to every other request's.
    match Box::pin(Caller::from_request_parts(head, state)).await {
        Ok(Caller::Root) => Ok(()),
        _ => Err(Error::HeldAfterRestore),
    }
}
