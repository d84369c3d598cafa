//! The routes with which a pull endpoint's workers receive deliveries and settle them.

use serde::Deserialize;
use tidings_engine::{EndpointId, pull::Receipt};
use tidings_operations::pull::{Nack, Pulling, ReceiveDeliveries, Received, Settled, Worker};
use utoipa::ToSchema;

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(receive_deliveries))
        .routes(routes!(ack_deliveries))
        .routes(routes!(nack_deliveries))
        .routes(routes!(extend_leases))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ReceiveRequest {
    /// 10 by default. Fewer may come, although more are waiting.
    #[schema(minimum = 1, maximum = 100)]
    max: Option<u32>,
    /// How long to wait if nothing is due. By default the answer comes at once.
    #[schema(maximum = 30, example = 0)]
    wait_seconds: Option<u32>,
    /// How long no other worker gets them; 60 by default.
    #[schema(minimum = 1, maximum = 43_200)]
    lease_seconds: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AckRequest {
    #[schema(value_type = Vec<String>, max_items = 1024)]
    receipts: Vec<Receipt>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NackRequest {
    #[schema(value_type = Vec<String>, max_items = 1024)]
    receipts: Vec<Receipt>,
    /// Why, for the history. Its first 1,000 characters are kept.
    error: Option<String>,
    /// When to retry, in place of the schedule's next delay. It adds no attempt to the schedule.
    #[schema(maximum = 86_400)]
    delay_seconds: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ExtendRequest {
    #[schema(value_type = Vec<String>, max_items = 1024)]
    receipts: Vec<Receipt>,
    /// Counted from now; 60 by default.
    #[schema(minimum = 1, maximum = 43_200)]
    lease_seconds: Option<u32>,
}

/// Receive deliveries
///
/// Leases a pull endpoint's due deliveries. Each lease is an attempt, which fails if it runs out.
#[utoipa::path(
    post, path = "/api/webhooks/{id}/receive", tag = "Pulling",
    security(("bearer" = ["webhook:manage", "event:read"]), ("organizationKey" = ["webhook:manage", "event:read"]), ("pullToken" = [])),
    request_body = ReceiveRequest,
    responses((status = 200, body = Received, description = "The deliveries, if any")),
)]
async fn receive_deliveries(
    State(pulling): State<Arc<Pulling>>,
    worker: Worker,
    Path(id): Path<EndpointId>,
    Body(body): Body<ReceiveRequest>,
) -> HttpResult<Json<Received>> {
    let command = ReceiveDeliveries {
        max: body.max,
        wait_seconds: body.wait_seconds,
        lease_seconds: body.lease_seconds,
    };
    Ok(Json(pulling.receive(worker, id, command).await?))
}

/// Acknowledge deliveries
///
/// Ends each as a success. That works after its lease has run out too, until it is handed out again.
#[utoipa::path(
    post, path = "/api/webhooks/{id}/ack", tag = "Pulling",
    security(("bearer" = ["webhook:manage", "event:read"]), ("organizationKey" = ["webhook:manage", "event:read"]), ("pullToken" = [])),
    request_body = AckRequest,
    responses((status = 200, body = Settled, description = "Done, but for the stale receipts")),
)]
async fn ack_deliveries(
    State(pulling): State<Arc<Pulling>>,
    worker: Worker,
    Path(id): Path<EndpointId>,
    Body(body): Body<AckRequest>,
) -> HttpResult<Json<Settled>> {
    Ok(Json(pulling.ack(worker, id, body.receipts).await?))
}

/// Reject deliveries
///
/// Fails each one's attempt as `rejected`. It is then retried or exhausted by the endpoint's schedule.
#[utoipa::path(
    post, path = "/api/webhooks/{id}/nack", tag = "Pulling",
    security(("bearer" = ["webhook:manage", "event:read"]), ("organizationKey" = ["webhook:manage", "event:read"]), ("pullToken" = [])),
    request_body = NackRequest,
    responses((status = 200, body = Settled, description = "Done, but for the stale receipts")),
)]
async fn nack_deliveries(
    State(pulling): State<Arc<Pulling>>,
    worker: Worker,
    Path(id): Path<EndpointId>,
    Body(body): Body<NackRequest>,
) -> HttpResult<Json<Settled>> {
    let command = Nack {
        receipts: body.receipts,
        error: body.error,
        delay_seconds: body.delay_seconds,
    };
    Ok(Json(pulling.nack(worker, id, command).await?))
}

/// Extend leases
///
/// Has each lease end later, and spends no attempt.
#[utoipa::path(
    post, path = "/api/webhooks/{id}/extend", tag = "Pulling",
    security(("bearer" = ["webhook:manage", "event:read"]), ("organizationKey" = ["webhook:manage", "event:read"]), ("pullToken" = [])),
    request_body = ExtendRequest,
    responses((status = 200, body = Settled, description = "Done, but for the stale receipts")),
)]
async fn extend_leases(
    State(pulling): State<Arc<Pulling>>,
    worker: Worker,
    Path(id): Path<EndpointId>,
    Body(body): Body<ExtendRequest>,
) -> HttpResult<Json<Settled>> {
    Ok(Json(
        pulling
            .extend(worker, id, body.receipts, body.lease_seconds)
            .await?,
    ))
}
