use tidings_engine::OrganizationId;
use tidings_operations::organizations::{OrganizationFields, OrganizationView, Organizations};

use super::prelude::*;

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
    State(organizations): State<Arc<Organizations>>,
    permit: Operator<OperatorManage>,
    Path(id): Path<String>,
    Body(fields): Body<OrganizationFields>,
) -> HttpResult<Saved<OrganizationView>> {
    Ok(organizations
        .put(permit, chosen("id", &id)?, fields)
        .await
        .map(Saved)?)
}

/// List organizations
#[utoipa::path(
    get, path = "/api/organizations", tag = "Organizations",
    security(("bearer" = ["operator:manage"])),
    params(Paging),
    responses((status = 200, body = List<OrganizationView>, description = "A page")),
)]
async fn list_organizations(
    State(organizations): State<Arc<Organizations>>,
    permit: Operator<OperatorManage>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<OrganizationView>> {
    Ok(organizations
        .list(permit, None, paging.request()?)
        .await
        .map(List::from)?)
}

/// Get an organization
#[utoipa::path(
    get, path = "/api/organizations/{id}", tag = "Organizations",
    security(("bearer" = ["operator:manage"])),
    responses((status = 200, body = OrganizationView, description = "The organization")),
)]
async fn get_organization(
    State(organizations): State<Arc<Organizations>>,
    permit: Operator<OperatorManage>,
    Path(id): Path<OrganizationId>,
) -> HttpResult<Json<OrganizationView>> {
    Ok(organizations.get(permit, id).await.map(Json)?)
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
    State(organizations): State<Arc<Organizations>>,
    permit: Operator<OperatorManage>,
    Path(id): Path<OrganizationId>,
) -> HttpResult<StatusCode> {
    Ok(organizations
        .delete(permit, id)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}
