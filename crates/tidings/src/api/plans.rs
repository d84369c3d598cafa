use tidings_engine::PlanId;

use super::prelude::*;
use crate::operations::plans::{self, PlanFields, PlanView};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_plans))
        .routes(routes!(put_plan, get_plan, delete_plan))
}

/// Create or update a plan
#[utoipa::path(
    put, path = "/api/plans/{id}", tag = "Plans",
    security(("bearer" = ["operator:manage"])),
    request_body = PlanFields,
    responses(
        (status = 200, body = PlanView, description = "Updated"),
        (status = 201, body = PlanView, description = "Created"),
    ),
)]
async fn put_plan(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    Path(id): Path<String>,
    Body(fields): Body<PlanFields>,
) -> Result<Put<PlanView>> {
    plans::put(&app, permit, chosen("id", &id)?, fields).await
}

/// List plans
#[utoipa::path(
    get, path = "/api/plans", tag = "Plans",
    security(("bearer" = ["operator:manage"])),
    params(Paging),
    responses((status = 200, body = List<PlanView>, description = "A page")),
)]
async fn list_plans(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    Query(paging): Query<Paging>,
) -> Result<List<PlanView>> {
    plans::list(&app, permit, paging.request()?)
        .await
        .map(List::from)
}

/// Get a plan
#[utoipa::path(
    get, path = "/api/plans/{id}", tag = "Plans",
    security(("bearer" = ["operator:manage"])),
    responses((status = 200, body = PlanView, description = "The plan")),
)]
async fn get_plan(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    Path(id): Path<PlanId>,
) -> Result<Json<PlanView>> {
    plans::get(&app, permit, id).await.map(Json)
}

/// Delete a plan
///
/// 409 while it is in use.
#[utoipa::path(
    delete, path = "/api/plans/{id}", tag = "Plans",
    security(("bearer" = ["operator:manage"])),
    responses((status = 204, description = "It is gone")),
)]
async fn delete_plan(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    Path(id): Path<PlanId>,
) -> Result<StatusCode> {
    plans::delete(&app, permit, id)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}
