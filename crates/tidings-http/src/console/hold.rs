//! The console while a restored store is held. The layout says what to do, and the operator can
//! sign in and resume.

use tidings_operations::hold::HoldControl;

use super::{context::ContextData, prelude::*, visit::LINK_PATH};

/// The paths that stay open during the hold, so that the operator can sign in.
const OPEN_PATHS: [&str; 3] = ["/sign-in", LINK_PATH, "/preferences"];

pub fn routes() -> Routes {
    Routes::new().route("/operator/resume", post(resume))
}

async fn resume(
    State(hold_control): State<Arc<HoldControl>>,
    context: PageContext,
) -> HttpResult<Response> {
    let permit = context.operator()?;
    hold_control.resume(permit).await?;
    Ok(context.redirect_in_section("overview", None))
}

/// Whether this request is rejected because of the hold. While the store is held, only a browser
/// that is signed in with the root key has a `caller`.
pub fn rejects(context: &ContextData) -> bool {
    context.hold.is_held()
        && context.caller.is_none()
        && !OPEN_PATHS.contains(&context.path.as_str())
}
