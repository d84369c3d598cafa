//! The routes for an endpoint's delivery history, and for resending and retrying deliveries.

use serde::Deserialize;
use tidings_engine::{DeliveryId, DeliveryStatus, EndpointId, routing::EventType};
use tidings_events::input::QueryTime;
use tidings_operations::deliveries::{Deliveries, DeliveryQuery, DeliveryView, Resend, Retrying};
use utoipa::IntoParams;

use super::prelude::*;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct DeliveryParameters {
    #[param(value_type = Option<String>, pattern = "^(pending|failed|success|exhausted)$")]
    status: Option<DeliveryStatus>,
    #[param(value_type = Option<String>)]
    event_type: Option<EventType>,
    /// Events accepted at or after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<QueryTime>,
    /// Events accepted before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<QueryTime>,
}

impl From<DeliveryParameters> for DeliveryQuery {
    fn from(parameters: DeliveryParameters) -> Self {
        Self {
            status: parameters.status,
            event_type: parameters.event_type,
            since: parameters.since.map(|QueryTime(time)| time),
            until: parameters.until.map(|QueryTime(time)| time),
            max_scanned: None,
        }
    }
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_deliveries))
        .routes(routes!(get_delivery))
        .routes(routes!(resend))
        .routes(routes!(retry_deliveries))
}

/// List an endpoint's deliveries
#[utoipa::path(
    get, path = "/api/webhooks/{id}/deliveries", tag = "Deliveries",
    security(("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"])),
    params(DeliveryParameters, Paging),
    responses((status = 200, body = List<DeliveryView>, description = "A page")),
)]
async fn list_deliveries(
    State(deliveries): State<Arc<Deliveries>>,
    permit: Within<WebhookRead>,
    Path(id): Path<EndpointId>,
    Query(parameters): Query<DeliveryParameters>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<DeliveryView>> {
    let page = deliveries
        .list(permit, id, parameters.into(), paging.into_page_request()?)
        .await?;
    Ok(List::from(
        page.limit_json_size(|delivery| delivery.sequence),
    ))
}

/// Get a delivery with its attempts
#[utoipa::path(
    get, path = "/api/webhooks/{id}/deliveries/{deliveryId}", tag = "Deliveries",
    security(("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"])),
    responses((status = 200, body = DeliveryView, description = "The delivery")),
)]
async fn get_delivery(
    State(deliveries): State<Arc<Deliveries>>,
    permit: Within<WebhookRead>,
    Path((endpoint, id)): Path<(EndpointId, DeliveryId)>,
) -> HttpResult<Json<DeliveryView>> {
    let delivery = deliveries.get(permit, endpoint, id).await?;
    Ok(Json(delivery))
}

/// Resend a delivery
///
/// One more attempt, with the same id and body. A failure does not undo `success`.
#[utoipa::path(
    post, path = "/api/webhooks/{id}/deliveries/{deliveryId}/resend", tag = "Deliveries",
    security(("bearer" = ["webhook:manage"]), ("organizationKey" = ["webhook:manage"])),
    responses((status = 202, body = Resend, description = "It is stored, and will be made")),
)]
async fn resend(
    State(deliveries): State<Arc<Deliveries>>,
    permit: Within<WebhookManage>,
    Path((endpoint, id)): Path<(EndpointId, DeliveryId)>,
    _: Body<NoFields>,
) -> HttpResult<(StatusCode, Json<Resend>)> {
    let resend = deliveries.resend(permit, endpoint, id).await?;
    Ok((StatusCode::ACCEPTED, Json(resend)))
}

/// Retry an endpoint's failed deliveries now
///
/// Every `failed` delivery becomes due, and a `Retry-After` hold is lifted. Each spends one attempt of its schedule.
/// Order and rate limits hold.
#[utoipa::path(
    post, path = "/api/webhooks/{id}/retry", tag = "Deliveries",
    security(("bearer" = ["webhook:manage"]), ("organizationKey" = ["webhook:manage"])),
    responses((status = 202, body = Retrying, description = "It is stored, and survives a restart")),
)]
async fn retry_deliveries(
    State(deliveries): State<Arc<Deliveries>>,
    permit: Within<WebhookManage>,
    Path(id): Path<EndpointId>,
    _: Body<NoFields>,
) -> HttpResult<(StatusCode, Json<Retrying>)> {
    let retrying = deliveries.retry(permit, id).await?;
    Ok((StatusCode::ACCEPTED, Json(retrying)))
}
