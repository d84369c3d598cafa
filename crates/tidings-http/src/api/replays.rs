//! The routes for an endpoint's replays.

use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tidings_engine::{EndpointId, Include};
use tidings_events::input::QueryTime;
use tidings_operations::replays::{ReplayCount, ReplayView, Replays, StartReplay};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{prelude::*, words};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NewReplay {
    /// Events accepted at or after this time.
    #[schema(value_type = String, format = DateTime)]
    since: QueryTime,
    /// Events accepted before this time. In any case, none that is accepted after this request.
    #[schema(value_type = Option<String>, format = DateTime)]
    until: Option<QueryTime>,
    /// Any of `exhausted`, `success`, `missing` and `waiting`. By default `exhausted`, and those `missing` that were accepted
    /// since the endpoint was created or its `eventTypes` or `filter` last changed. Naming `missing` reaches all.
    #[schema(value_type = Option<Vec<words::Include>>, min_items = 1, example = json!(["exhausted", "missing"]))]
    include: Option<Vec<Include>>,
    /// Only count what the replay would queue.
    dry_run: Option<bool>,
}

impl From<NewReplay> for StartReplay {
    fn from(body: NewReplay) -> Self {
        Self {
            since: body.since.0,
            until: body.until.map(|QueryTime(time)| time),
            include: body.include,
            limit_missing_to_subscription: false,
        }
    }
}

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
    responses(
        (status = 202, body = ReplayView, description = "It is stored, and survives a restart"),
        (status = 200, body = ReplayCount, description = "With `dryRun`: what it would queue"),
    ),
)]
async fn start_replay(
    State(replays): State<Arc<Replays>>,
    permit: Within<WebhookManage>,
    Path(id): Path<EndpointId>,
    Body(body): Body<NewReplay>,
) -> HttpResult<Response> {
    if body.dry_run == Some(true) {
        let count = replays.dry_run(permit, id, body.into()).await?;
        return Ok(Json(count).into_response());
    }

    let replay = replays.start(permit, id, body.into()).await?;
    Ok((StatusCode::ACCEPTED, Json(replay)).into_response())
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
    let page = replays
        .list(permit, id, paging.into_page_request()?)
        .await?;
    Ok(List::from(page))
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
    let replay = replays.get(permit, endpoint, id).await?;
    Ok(Json(replay))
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
    replays.cancel(permit, endpoint, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
