use tidings_engine::routing::EventType;
use tidings_operations::event_types::{EventTypeFields, EventTypeView, EventTypes};

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_event_types))
        .routes(routes!(put_event_type, get_event_type, delete_event_type))
}

/// Create or update an event type
#[utoipa::path(
    put, path = "/api/event-types/{name}", tag = "Event types",
    security(("bearer" = ["operator:manage"])),
    request_body = EventTypeFields,
    responses(
        (status = 200, body = EventTypeView, description = "Updated"),
        (status = 201, body = EventTypeView, description = "Created"),
    ),
)]
async fn put_event_type(
    State(event_types): State<Arc<EventTypes>>,
    permit: Operator<OperatorManage>,
    Path(name): Path<String>,
    Body(fields): Body<EventTypeFields>,
) -> HttpResult<Saved<EventTypeView>> {
    Ok(event_types
        .put(permit, chosen("name", &name)?, fields)
        .await
        .map(Saved)?)
}

/// List event types
#[utoipa::path(
    get, path = "/api/event-types", tag = "Event types",
    security(("bearer" = []), ("organizationKey" = [])),
    params(Paging),
    responses((status = 200, body = List<EventTypeView>, description = "A page")),
)]
async fn list_event_types(
    State(event_types): State<Arc<EventTypes>>,
    permit: Caller,
    Query(paging): Query<Paging>,
) -> HttpResult<List<EventTypeView>> {
    Ok(event_types
        .list(permit.into_catalog_reader()?, paging.request()?)
        .await
        .map(List::from)?)
}

/// Get an event type
#[utoipa::path(
    get, path = "/api/event-types/{name}", tag = "Event types",
    security(("bearer" = []), ("organizationKey" = [])),
    responses((status = 200, body = EventTypeView, description = "The event type")),
)]
async fn get_event_type(
    State(event_types): State<Arc<EventTypes>>,
    permit: Caller,
    Path(name): Path<EventType>,
) -> HttpResult<Json<EventTypeView>> {
    Ok(event_types
        .get(permit.into_catalog_reader()?, name)
        .await
        .map(Json)?)
}

/// Delete an event type
#[utoipa::path(
    delete, path = "/api/event-types/{name}", tag = "Event types",
    security(("bearer" = ["operator:manage"])),
    responses((status = 204, description = "It is gone")),
)]
async fn delete_event_type(
    State(event_types): State<Arc<EventTypes>>,
    permit: Operator<OperatorManage>,
    Path(name): Path<EventType>,
) -> HttpResult<StatusCode> {
    Ok(event_types
        .delete(permit, name)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}
