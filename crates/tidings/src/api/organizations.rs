use tidings_engine::OrganizationId;

use super::prelude::*;
use crate::operations::organizations::{self, OrganizationFields, OrganizationView};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_organizations))
        .routes(routes!(
            put_organization,
            get_organization,
            delete_organization
        ))
}

/// Create or update an organization
#[utoipa::path(
    put, path = "/api/organizations/{id}", tag = "Organizations",
    security(("bearer" = ["operator:manage"])),
    request_body = OrganizationFields,
    responses(
        (status = 200, body = OrganizationView, description = "Updated"),
        (status = 201, body = OrganizationView, description = "Created"),
    ),
)]
async fn put_organization(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    Path(id): Path<String>,
    Body(fields): Body<OrganizationFields>,
) -> Result<Put<OrganizationView>> {
    organizations::put(&app, permit, chosen("id", &id)?, fields).await
}

/// List organizations
#[utoipa::path(
    get, path = "/api/organizations", tag = "Organizations",
    security(("bearer" = ["operator:manage"])),
    params(Paging),
    responses((status = 200, body = List<OrganizationView>, description = "A page")),
)]
async fn list_organizations(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    Query(paging): Query<Paging>,
) -> Result<List<OrganizationView>> {
    organizations::list(&app, permit, None, paging.request()?)
        .await
        .map(List::from)
}

/// Get an organization
#[utoipa::path(
    get, path = "/api/organizations/{id}", tag = "Organizations",
    security(("bearer" = ["operator:manage"])),
    responses((status = 200, body = OrganizationView, description = "The organization")),
)]
async fn get_organization(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    Path(id): Path<OrganizationId>,
) -> Result<Json<OrganizationView>> {
    organizations::get(&app, permit, id).await.map(Json)
}

/// Delete an organization
///
/// Erases all that it owns.
#[utoipa::path(
    delete, path = "/api/organizations/{id}", tag = "Organizations",
    security(("bearer" = ["operator:manage"])),
    responses((status = 204, description = "It is gone")),
)]
async fn delete_organization(
    State(app): State<App>,
    permit: Operator<OperatorManage>,
    Path(id): Path<OrganizationId>,
) -> Result<StatusCode> {
    organizations::delete(&app, permit, id)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}
