use tidings_engine::ResourceId;
use tidings_operations::resources::{Announce, ResourceFields, ResourceView, Resources};

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_resources))
        .routes(routes!(put_resource, get_resource, delete_resource))
}

/// Create or update a resource
///
/// Creating one publishes `<resource-name>_created`.
#[utoipa::path(
    put, path = "/api/resources/{id}", tag = "Resources",
    security(("bearer" = ["resource:manage"]), ("organizationKey" = ["resource:manage"])),
    params(Announce),
    request_body = ResourceFields,
    responses(
        (status = 200, body = ResourceView, description = "Updated"),
        (status = 201, body = ResourceView, description = "Created"),
    ),
)]
async fn put_resource(
    State(resources): State<Arc<Resources>>,
    permit: Within<ResourceManage>,
    Path(id): Path<String>,
    Query(announce): Query<Announce>,
    Body(fields): Body<ResourceFields>,
) -> HttpResult<Saved<ResourceView>> {
    Ok(resources
        .put(permit, chosen("id", &id)?, fields, announce)
        .await
        .map(Saved)?)
}

/// List resources
#[utoipa::path(
    get, path = "/api/resources", tag = "Resources",
    security(
        ("bearer" = ["resource:manage"]), ("organizationKey" = ["resource:manage"]),
        ("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"]),
        ("bearer" = ["event:read"]), ("organizationKey" = ["event:read"]),
    ),
    params(Paging),
    responses((status = 200, body = List<ResourceView>, description = "A page")),
)]
async fn list_resources(
    State(resources): State<Arc<Resources>>,
    permit: Within<ResourceRead>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<ResourceView>> {
    Ok(resources
        .list(permit, paging.request()?)
        .await
        .map(List::from)?)
}

/// Get a resource
#[utoipa::path(
    get, path = "/api/resources/{id}", tag = "Resources",
    security(
        ("bearer" = ["resource:manage"]), ("organizationKey" = ["resource:manage"]),
        ("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"]),
        ("bearer" = ["event:read"]), ("organizationKey" = ["event:read"]),
    ),
    responses((status = 200, body = ResourceView, description = "The resource")),
)]
async fn get_resource(
    State(resources): State<Arc<Resources>>,
    permit: Within<ResourceRead>,
    Path(id): Path<ResourceId>,
) -> HttpResult<Json<ResourceView>> {
    Ok(resources.get(permit, id).await.map(Json)?)
}

/// Delete a resource
///
/// Deletes its endpoints, cancels their waiting deliveries and publishes `<resource-name>_deleted`.
#[utoipa::path(
    delete, path = "/api/resources/{id}", tag = "Resources",
    security(("bearer" = ["resource:manage"]), ("organizationKey" = ["resource:manage"])),
    params(Announce),
    responses((status = 204, description = "It is gone")),
)]
async fn delete_resource(
    State(resources): State<Arc<Resources>>,
    permit: Within<ResourceManage>,
    Path(id): Path<ResourceId>,
    Query(announce): Query<Announce>,
) -> HttpResult<StatusCode> {
    Ok(resources
        .delete(permit, id, announce)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}
