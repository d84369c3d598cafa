//! The routes for endpoints, which the API's paths call webhooks.

pub(crate) mod bodies;

use bodies::{EndpointFields, NewEndpoint, Rotation, TestSend};
use serde::Deserialize;
use tidings_engine::EndpointId;
use tidings_operations::{
    deliveries::AttemptView,
    endpoints::{BacklogCount, EndpointView, Endpoints},
    test_sends::TestSends,
};
use tidings_store::Selection;
use utoipa::IntoParams;

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_endpoint, list_endpoints))
        .routes(routes!(get_endpoint, update_endpoint, delete_endpoint))
        .routes(routes!(rotate_secret))
        .routes(routes!(send_test))
        .routes(routes!(list_all_endpoints))
}

/// Create an endpoint
///
/// The answer has the signing secret, and a pull endpoint's `pullToken`, which needs `event:read` too. Neither is shown again.
#[utoipa::path(
    post, path = "/api/webhooks", tag = "Endpoints",
    security(("bearer" = ["webhook:create"]), ("organizationKey" = ["webhook:create"])),
    request_body = NewEndpoint,
    responses((status = 201, body = EndpointView, description = "Created")),
)]
async fn create_endpoint(
    State(endpoints): State<Arc<Endpoints>>,
    permit: Within<WebhookCreate>,
    Body(fields): Body<EndpointFields>,
) -> HttpResult<(StatusCode, Json<EndpointView>)> {
    let command = fields.into_create()?;
    let endpoint = endpoints.create(permit, command).await?;
    Ok((StatusCode::CREATED, Json(endpoint)))
}

/// List endpoints
#[utoipa::path(
    get, path = "/api/webhooks", tag = "Endpoints",
    security(("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"])),
    params(Paging),
    responses((status = 200, body = List<EndpointView>, description = "A page")),
)]
async fn list_endpoints(
    State(endpoints): State<Arc<Endpoints>>,
    permit: Within<WebhookRead>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<EndpointView>> {
    let page = endpoints.list(permit, paging.into_page_request()?).await?;
    Ok(List::from(page))
}

/// Get an endpoint
#[utoipa::path(
    get, path = "/api/webhooks/{id}", tag = "Endpoints",
    security(("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"])),
    responses((status = 200, body = EndpointView, description = "The endpoint")),
)]
async fn get_endpoint(
    State(endpoints): State<Arc<Endpoints>>,
    permit: Within<WebhookRead>,
    Path(id): Path<EndpointId>,
) -> HttpResult<Json<EndpointView>> {
    let endpoint = endpoints.get(permit, id).await?;
    Ok(Json(endpoint))
}

/// Change an endpoint
///
/// A field that is left out keeps its value, and null clears it.
#[utoipa::path(
    patch, path = "/api/webhooks/{id}", tag = "Endpoints",
    security(("bearer" = ["webhook:manage"]), ("organizationKey" = ["webhook:manage"])),
    request_body = EndpointFields,
    responses((status = 200, body = EndpointView, description = "Changed")),
)]
async fn update_endpoint(
    State(endpoints): State<Arc<Endpoints>>,
    permit: Within<WebhookManage>,
    Path(id): Path<EndpointId>,
    Body(fields): Body<EndpointFields>,
) -> HttpResult<Json<EndpointView>> {
    let endpoint = endpoints
        .update(permit, id, fields.into_update(), BacklogCount::Exact)
        .await?;
    Ok(Json(endpoint))
}

/// Replace an endpoint's signing secret
///
/// No attempt that starts after the answer uses the old one, unless `graceSeconds` keeps it for a while. A pull
/// endpoint's `pullToken` is replaced in the same way, which needs `event:read` too.
#[utoipa::path(
    post, path = "/api/webhooks/{id}/rotate-secret", tag = "Endpoints",
    security(("bearer" = ["webhook:manage"]), ("organizationKey" = ["webhook:manage"])),
    request_body = Rotation,
    responses((status = 200, body = EndpointView, description = "With its new secret")),
)]
async fn rotate_secret(
    State(endpoints): State<Arc<Endpoints>>,
    permit: Within<WebhookManage>,
    Path(id): Path<EndpointId>,
    Body(rotation): Body<Rotation>,
) -> HttpResult<Json<EndpointView>> {
    let endpoint = endpoints
        .rotate_secret(permit, id, rotation.into(), BacklogCount::Exact)
        .await?;
    Ok(Json(endpoint))
}

/// Delete an endpoint
///
/// Cancels its waiting deliveries and removes its history.
#[utoipa::path(
    delete, path = "/api/webhooks/{id}", tag = "Endpoints",
    security(("bearer" = ["webhook:manage"]), ("organizationKey" = ["webhook:manage"])),
    responses((status = 204, description = "It is gone")),
)]
async fn delete_endpoint(
    State(endpoints): State<Arc<Endpoints>>,
    permit: Within<WebhookManage>,
    Path(id): Path<EndpointId>,
) -> HttpResult<StatusCode> {
    endpoints.delete(permit, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Send a test
///
/// Sends a type's example now, once. It is no part of the stream or the history.
#[utoipa::path(
    post, path = "/api/webhooks/{id}/test", tag = "Endpoints",
    security(("bearer" = ["webhook:manage"]), ("organizationKey" = ["webhook:manage"])),
    request_body = TestSend,
    responses((status = 200, body = AttemptView, description = "The attempt, whose `error` is null if it succeeded")),
)]
async fn send_test(
    State(test_sends): State<Arc<TestSends>>,
    permit: Within<WebhookManage>,
    Path(id): Path<EndpointId>,
    Body(test): Body<TestSend>,
) -> HttpResult<Json<AttemptView>> {
    let attempt = test_sends.send(permit, id, test.event_type).await?;
    Ok(Json(attempt))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Failing {
    /// Only those whose last attempt failed or that Tidings deactivated; or with `false`, only the others.
    failing: Option<bool>,
}

/// List the endpoints of all organizations
#[utoipa::path(
    get, path = "/api/operator/webhooks", tag = "Endpoints",
    security(("bearer" = ["operator:read"]), ("bearer" = ["operator:manage"])),
    params(Failing, Paging),
    responses((status = 200, body = List<EndpointView>, description = "A page")),
)]
async fn list_all_endpoints(
    State(endpoints): State<Arc<Endpoints>>,
    permit: Operator<OperatorRead>,
    Query(Failing { failing }): Query<Failing>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<EndpointView>> {
    let selection = match failing {
        None => Selection::All,
        Some(true) => Selection::Failing,
        Some(false) => Selection::NotFailing,
    };
    let page = endpoints
        .list_all(permit, selection, paging.into_page_request()?)
        .await?;
    Ok(List::from(page))
}
