use tidings_engine::{DeliveryId, EndpointId};

use super::prelude::*;
use crate::operations::deliveries::{self, DeliveryView, Filter};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_deliveries)).routes(routes!(get_delivery))
}

/// List an endpoint's deliveries
#[utoipa::path(
    get, path = "/api/webhooks/{id}/deliveries", tag = "Deliveries",
    security(("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"])),
    params(Filter, Paging),
    responses((status = 200, body = List<DeliveryView>, description = "A page")),
)]
async fn list_deliveries(
    State(app): State<App>,
    permit: Within<WebhookRead>,
    Path(id): Path<EndpointId>,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<List<DeliveryView>> {
    deliveries::list(&app, permit, id, filter, paging.request()?).await.map(List::from)
}

/// Get a delivery with its attempts
#[utoipa::path(
    get, path = "/api/webhooks/{id}/deliveries/{deliveryId}", tag = "Deliveries",
    security(("bearer" = ["webhook:read"]), ("organizationKey" = ["webhook:read"])),
    responses((status = 200, body = DeliveryView, description = "The delivery")),
)]
async fn get_delivery(
    State(app): State<App>,
    permit: Within<WebhookRead>,
    Path((endpoint, id)): Path<(EndpointId, DeliveryId)>,
) -> Result<Json<DeliveryView>> {
    deliveries::get(&app, permit, endpoint, id).await.map(Json)
}
