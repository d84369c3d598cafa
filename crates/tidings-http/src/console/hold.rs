//! The console while a restored store is held. The layout says what to do, and the operator can
//! sign in and resume.

use super::{frame::RequestContext, prelude::*, visit::LINK_PATH};

/// The paths that stay open during the hold, so that the operator can sign in.
const OPEN_PATHS: [&str; 3] = ["/sign-in", LINK_PATH, "/preferences"];

pub fn routes() -> Routes {
    Routes::new().route("/operator/resume", post(resume))
}

async fn resume(frame: Frame) -> HttpResult<Response> {
    let permit = frame.operator()?;
    frame.services.hold_control.resume(permit).await?;
    Ok(frame.redirect_in_section("overview", None))
}

/// Whether this request is rejected because of the hold. While the store is held, only a browser
/// that is signed in with the root key has a `caller`.
pub fn rejects(state: &RequestContext) -> bool {
    state.services.hold.is_held()
        && state.caller.is_none()
        && !OPEN_PATHS.contains(&state.path.as_str())
}
