//! The routes of an organization's resources.

use serde::Deserialize;
use serde_json::{Map, Value};
use tidings_engine::ResourceId;
use tidings_events::input::{FewValues, Patch, ReadOnly};
use tidings_operations::resources::{Announcement, ResourcePatch, ResourceView, Resources};
use utoipa::{IntoParams, ToSchema};

use super::prelude::*;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ResourceFields {
    /// The id by default.
    #[serde(default)]
    #[schema(value_type = Option<String>, min_length = 1, max_length = 255)]
    name: Patch<String>,
    /// Strings, numbers, booleans or null. They appear in envelopes, in this order, after `id` and `name`.
    #[serde(default)]
    #[schema(value_type = Option<Object>)]
    attributes: Patch<FewValues<Map<String, Value>>>,
    #[serde(rename = "id")]
    #[schema(value_type = Option<String>, read_only)]
    _id: ReadOnly,
    #[serde(rename = "createdAt")]
    #[schema(value_type = Option<String>, read_only)]
    _created_at: ReadOnly,
    #[serde(rename = "updatedAt")]
    #[schema(value_type = Option<String>, read_only)]
    _updated_at: ReadOnly,
}

impl From<ResourceFields> for ResourcePatch {
    fn from(fields: ResourceFields) -> Self {
        Self {
            name: fields.name,
            attributes: fields.attributes.map(|FewValues(attributes)| attributes),
        }
    }
}

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Announce {
    /// `false` leaves out the event that says the resource was created or deleted.
    publish: Option<bool>,
}

impl From<Announce> for Announcement {
    fn from(announce: Announce) -> Self {
        match announce.publish {
            Some(true) | None => Self::Publish,
            Some(false) => Self::Skip,
        }
    }
}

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
    let id = parse_chosen_id("id", &id)?;
    let saved = resources
        .put(permit, id, fields.into(), announce.into())
        .await?;
    Ok(Saved(saved))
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
    let page = resources.list(permit, paging.into_page_request()?).await?;
    Ok(List::from(page))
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
    let resource = resources.get(permit, id).await?;
    Ok(Json(resource))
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
    resources.delete(permit, id, announce.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}
