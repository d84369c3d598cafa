use tidings_engine::{DeliveryId, EndpointId};
use tidings_operations::deliveries::{Deliveries, DeliveryView, Filter, Resend};

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_deliveries))
        .routes(routes!(get_delivery))
        .routes(routes!(resend))
}

/// List an endpoint's deliveries
#[utoipa::path(
    get, path = "/api/webhooks/{id}/deliveries", tag = "Deliveries",
    security(("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"])),
    params(Filter, Paging),
    responses((status = 200, body = List<DeliveryView>, description = "A page")),
)]
async fn list_deliveries(
    State(deliveries): State<Arc<Deliveries>>,
    permit: Within<WebhookRead>,
    Path(id): Path<EndpointId>,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<DeliveryView>> {
    Ok(deliveries
        .list(permit, id, filter, paging.request()?)
        .await
        .map(List::from)?)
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
    Ok(deliveries.get(permit, endpoint, id).await.map(Json)?)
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
    Ok((
        StatusCode::ACCEPTED,
        Json(deliveries.resend(permit, endpoint, id).await?),
    ))
}
