use tidings_engine::EndpointId;
use tidings_operations::replays::{NewReplay, ReplayView, Replays};
use uuid::Uuid;

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(start_replay, list_replays))
        .routes(routes!(get_replay, cancel_replay))
}

/// Start a replay
///
/// Sends again what ended in a stretch of time, and events of which the endpoint has no delivery.
#[utoipa::path(
    post, path = "/api/webhooks/{id}/replays", tag = "Deliveries",
    security(("bearer" = ["webhook:manage"]), ("organizationKey" = ["webhook:manage"])),
    request_body = NewReplay,
    responses((status = 202, body = ReplayView, description = "It is stored, and survives a restart")),
)]
async fn start_replay(
    State(replays): State<Arc<Replays>>,
    permit: Within<WebhookManage>,
    Path(id): Path<EndpointId>,
    Body(new): Body<NewReplay>,
) -> HttpResult<(StatusCode, Json<ReplayView>)> {
    Ok((
        StatusCode::ACCEPTED,
        Json(replays.start(permit, id, new).await?),
    ))
}

/// List an endpoint's replays
#[utoipa::path(
    get, path = "/api/webhooks/{id}/replays", tag = "Deliveries",
    security(("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"])),
    params(Paging),
    responses((status = 200, body = List<ReplayView>, description = "A page")),
)]
async fn list_replays(
    State(replays): State<Arc<Replays>>,
    permit: Within<WebhookRead>,
    Path(id): Path<EndpointId>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<ReplayView>> {
    Ok(replays
        .list(permit, id, paging.request()?)
        .await
        .map(List::from)?)
}

/// Get a replay
#[utoipa::path(
    get, path = "/api/webhooks/{id}/replays/{replayId}", tag = "Deliveries",
    security(("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"])),
    responses((status = 200, body = ReplayView, description = "The replay")),
)]
async fn get_replay(
    State(replays): State<Arc<Replays>>,
    permit: Within<WebhookRead>,
    Path((endpoint, id)): Path<(EndpointId, Uuid)>,
) -> HttpResult<Json<ReplayView>> {
    Ok(replays.get(permit, endpoint, id).await.map(Json)?)
}

/// Cancel a replay
///
/// What it has queued is still sent.
#[utoipa::path(
    delete, path = "/api/webhooks/{id}/replays/{replayId}", tag = "Deliveries",
    security(("bearer" = ["webhook:manage"]), ("organizationKey" = ["webhook:manage"])),
    responses((status = 204, description = "It queues no more")),
)]
async fn cancel_replay(
    State(replays): State<Arc<Replays>>,
    permit: Within<WebhookManage>,
    Path((endpoint, id)): Path<(EndpointId, Uuid)>,
) -> HttpResult<StatusCode> {
    Ok(replays
        .cancel(permit, endpoint, id)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}
