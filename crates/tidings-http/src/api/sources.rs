use axum::{extract::Request, response::Response};
use tidings_events::{accepted::Accepted, publication::MAX_EVENT_BYTES};
use tidings_operations::{
    access::Access,
    sources::{NewSource, SourceView, Sources, ingest::Ingest},
};
use uuid::Uuid;

use super::{events::respond, prelude::*};
use crate::uploads::Uploads;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_source, list_sources))
        .routes(routes!(get_source, delete_source))
        .routes(routes!(receive))
}

/// Create a source
///
/// Signed webhooks that another sender posts to its `url` are published in the organization.
#[utoipa::path(
    post, path = "/api/sources", tag = "Sources",
    security(("bearer" = ["source:manage"]), ("organizationKey" = ["source:manage"])),
    request_body = NewSource,
    responses((status = 201, body = SourceView, description = "Created")),
)]
async fn create_source(
    State(sources): State<Arc<Sources>>,
    permit: Within<SourceManage>,
    Body(new): Body<NewSource>,
) -> HttpResult<(StatusCode, Json<SourceView>)> {
    Ok((
        StatusCode::CREATED,
        Json(sources.create(permit, new).await?),
    ))
}

/// List sources
#[utoipa::path(
    get, path = "/api/sources", tag = "Sources",
    security(("bearer" = ["source:manage"]), ("organizationKey" = ["source:manage"])),
    params(Paging),
    responses((status = 200, body = List<SourceView>, description = "A page")),
)]
async fn list_sources(
    State(sources): State<Arc<Sources>>,
    permit: Within<SourceManage>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<SourceView>> {
    Ok(sources
        .list(permit, paging.request()?)
        .await
        .map(List::from)?)
}

/// Get a source
#[utoipa::path(
    get, path = "/api/sources/{id}", tag = "Sources",
    security(("bearer" = ["source:manage"]), ("organizationKey" = ["source:manage"])),
    responses((status = 200, body = SourceView, description = "Without its secret")),
)]
async fn get_source(
    State(sources): State<Arc<Sources>>,
    permit: Within<SourceManage>,
    Path(id): Path<Uuid>,
) -> HttpResult<Json<SourceView>> {
    Ok(sources.get(permit, id).await.map(Json)?)
}

/// Delete a source
///
/// The events that it brought stay.
#[utoipa::path(
    delete, path = "/api/sources/{id}", tag = "Sources",
    security(("bearer" = ["source:manage"]), ("organizationKey" = ["source:manage"])),
    responses((status = 204, description = "It is gone")),
)]
async fn delete_source(
    State(sources): State<Arc<Sources>>,
    permit: Within<SourceManage>,
    Path(id): Path<Uuid>,
) -> HttpResult<StatusCode> {
    Ok(sources
        .delete(permit, id)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}

/// Receive a source's signed webhook
///
/// The signature is the credential. The body is a CloudEvent, a Tracker's delivery, a standard envelope, or
/// `{"type", "timestamp", "data"}`.
#[utoipa::path(
    post, path = "/ingest/{id}", tag = "Sources",
    params(
        ("webhook-id" = Option<String>, Header, description = "With the scheme `standard`"),
        ("webhook-timestamp" = Option<String>, Header, description = "With the scheme `standard`"),
        ("webhook-signature" = Option<String>, Header, description = "With the scheme `standard`"),
        ("X-Skribly-Signature" = Option<String>, Header, description = "With the scheme `skribly`"),
    ),
    request_body = Object,
    responses(
        (status = 202, body = Accepted, description = "Stored"),
        (status = 200, body = Accepted, description = "It was stored before"),
    ),
)]
async fn receive(
    State(access): State<Arc<Access>>,
    State(ingest): State<Arc<Ingest>>,
    State(uploads): State<Arc<Uploads>>,
    Path(id): Path<Uuid>,
    request: Request,
) -> HttpResult<Response> {
    let ((head, body), sender) = (request.into_parts(), ingest.sender(id).await?);
    let place = access.admit_publisher(sender.organization)?;
    let body = uploads
        .read_events(body, MAX_EVENT_BYTES, sender.organization, Some(place))
        .await?;
    Ok(respond(ingest.receive(sender, head.headers, body).await?))
}
