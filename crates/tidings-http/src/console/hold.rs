//! The console while a restored store is held. The layout says what to do, and the operator can
//! sign in and resume.

use super::prelude::*;

/// The pages by which the operator comes in.
const ENTRANCES: [&str; 3] = ["/sign-in", "/enter", "/preferences"];

pub fn routes() -> Routes {
    Routes::new().route("/operator/resume", post(resume))
}

async fn resume(frame: Frame) -> HttpResult<Response> {
    frame
        .services
        .hold_control
        .resume(frame.operator()?)
        .await?;
    Ok(frame.go("overview", None))
}

/// Whether this page is refused because of the hold. Only the environment's operator key has a
/// `caller` meanwhile.
pub fn refuses(facts: &super::frame::Facts) -> bool {
    facts.services.hold.is_held()
        && facts.caller.is_none()
        && !ENTRANCES.contains(&facts.path.as_str())
}
