//! The route by which the operator confirms the time after the wall clock has jumped.

use serde::Deserialize;
use tidings_events::input::QueryTime;
use tidings_operations::clock::ClockControl;
use utoipa::ToSchema;

use super::prelude::*;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClockConfirmation {
    /// The present time by a clock that you trust. It must be within a minute of the node's wall clock.
    #[schema(value_type = String, format = DateTime)]
    now: QueryTime,
}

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
    let QueryTime(now) = confirmation.now;
    clock_control.confirm(permit, now).await?;
    Ok(StatusCode::NO_CONTENT)
}
