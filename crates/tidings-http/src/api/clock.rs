use tidings_operations::clock::{ClockConfirmation, ClockControl};

use super::prelude::*;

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
    State(clock_control): State<Arc<ClockControl>>,
    permit: Operator<OperatorManage>,
    Body(confirmation): Body<ClockConfirmation>,
) -> HttpResult<StatusCode> {
    clock_control.confirm(permit, confirmation).await?;
    Ok(StatusCode::NO_CONTENT)
}
