use super::prelude::*;
use crate::operations::clock::{self, ClockConfirmation};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(confirm_clock))
}

/// Confirm the time
///
/// After the wall clock has leapt, nothing is deleted until the time is trusted again. This says that the new time is
/// right, so that deleting goes on. It is 409 if the node's clock says another time.
#[utoipa::path(
    post, path = "/api/operator/clock", tag = "Server",
    security(("bearer" = ["operator:manage"])),
    request_body = ClockConfirmation,
    responses((status = 204, description = "Confirmed")),
)]
async fn confirm_clock(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    Body(confirmation): Body<ClockConfirmation>,
) -> Result<StatusCode> {
    clock::confirm(&app, permit, confirmation).await?;
    Ok(StatusCode::NO_CONTENT)
}
