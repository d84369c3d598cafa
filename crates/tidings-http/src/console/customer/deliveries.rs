//! The pages of an endpoint's delivery history, and of one delivery with its body and attempts.

use axum::{http::header, response::IntoResponse};
use tidings_engine::{DeliveryId, DeliveryStatus, EndpointId, routing::EventType};
use tidings_operations::{
    deliveries::{Deliveries, DeliveryView},
    endpoints::reports::{EndpointReport, EndpointReports},
    event_types::EventTypes,
};

use super::{
    OrganizationSegment, catalog,
    endpoints::{find_deliveries, read_report},
};
use crate::{
    api::deliveries::DeliveryParameters,
    console::{health, prelude::*},
};

/// The query parameters that filter the list. They are the same as the API's.
const FILTERS: &[&str] = &["status", "eventType", "since", "until"];

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints/{id}/deliveries", get(list))
        .route("/endpoints/{id}/deliveries/{delivery}", get(details))
        .route(
            "/endpoints/{id}/deliveries/{delivery}/body",
            get(download_body),
        )
        .route("/endpoints/{id}/deliveries/{delivery}/resend", post(resend))
}

#[derive(Template)]
#[template(path = "customer/deliveries.html")]
struct DeliveriesPage<'a> {
    context: &'a PageContext,
    report: EndpointReport,
    form: &'a Form,
    /// The event types that the filter suggests.
    types: Vec<EventType>,
    /// The deliveries that match, or `None` if a filter is invalid.
    found: Option<Page<DeliveryView>>,
}

async fn list(
    State(reports): State<Arc<EndpointReports>>,
    State(event_types): State<Arc<EventTypes>>,
    State(deliveries): State<Arc<Deliveries>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let report = read_report(&reports, &context, &id).await?;
    let types = catalog::names(&event_types, &context).await?;

    let result = find_matching(&deliveries, &context, &id).await;
    let (form, found) = context.query.with_search_result(result)?;

    let template = DeliveriesPage {
        context: &context,
        report,
        form: &form,
        types,
        found,
    };
    Ok(context.show_form("Deliveries", &form, template))
}

/// Finds the deliveries that match the filters in the page's query.
async fn find_matching(
    deliveries: &Deliveries,
    context: &PageContext,
    id: &EndpointId,
) -> Result<Page<DeliveryView>> {
    let parameters: DeliveryParameters = context.query.read(FILTERS)?;
    find_deliveries(
        deliveries,
        context,
        id,
        parameters.into(),
        context.page_request(),
    )
    .await
}

#[derive(Template)]
#[template(path = "customer/delivery.html")]
struct DeliveryPage<'a> {
    context: &'a PageContext,
    report: EndpointReport,
    delivery: DeliveryView,
}

async fn details(
    State(deliveries): State<Arc<Deliveries>>,
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, DeliveryId)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let delivery = deliveries.get(permit, endpoint_id.clone(), id).await?;
    let report = read_report(&reports, &context, &endpoint_id).await?;

    let template = DeliveryPage {
        context: &context,
        report,
        delivery,
    };
    Ok(context.show("Delivery", template))
}

async fn download_body(
    State(deliveries): State<Arc<Deliveries>>,
    context: PageContext,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, DeliveryId)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let body = deliveries.sent_body(permit, endpoint_id, id).await?;

    // The body is never served under its own content type, because the publisher chose that.
    let disposition = format!(r#"attachment; filename="{id}""#);
    let headers = [(header::CONTENT_DISPOSITION, disposition)];
    Ok((headers, body).into_response())
}

async fn resend(
    State(deliveries): State<Arc<Deliveries>>,
    context: PageContext,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, DeliveryId)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    deliveries.resend(permit, endpoint_id.clone(), id).await?;

    let path = format!("endpoints/{endpoint_id}/deliveries/{id}");
    Ok(context.redirect_in_section(&path, Some(Confirmation::Resent)))
}
