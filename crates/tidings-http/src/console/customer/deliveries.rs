//! The pages of an endpoint's delivery history, and of one delivery with its body and attempts.

use axum::{http::header, response::IntoResponse};
use tidings_engine::{DeliveryId, DeliveryStatus, EndpointId, routing::EventType};
use tidings_operations::{deliveries::DeliveryView, endpoints::reports::EndpointReport};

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
    frame: &'a Frame,
    report: EndpointReport,
    form: &'a Form,
    /// The event types that the filter suggests.
    types: Vec<EventType>,
    /// The deliveries that match, or `None` if a filter is invalid.
    found: Option<Page<DeliveryView>>,
}

async fn list(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let report = read_report(&frame, &id).await?;
    let types = catalog::names(&frame).await?;

    let result = find_matching(&frame, &id).await;
    let (form, found) = frame.query.with_search_result(result)?;

    let template = DeliveriesPage {
        frame: &frame,
        report,
        form: &form,
        types,
        found,
    };
    Ok(frame.show_form("Deliveries", &form, template))
}

/// Finds the deliveries that match the filters in the page's query.
async fn find_matching(frame: &Frame, id: &EndpointId) -> Result<Page<DeliveryView>> {
    let parameters: DeliveryParameters = frame.query.read(FILTERS)?;
    find_deliveries(frame, id, parameters.into(), frame.page_request()).await
}

#[derive(Template)]
#[template(path = "customer/delivery.html")]
struct DeliveryPage<'a> {
    frame: &'a Frame,
    report: EndpointReport,
    delivery: DeliveryView,
}

async fn details(
    frame: Frame,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, DeliveryId)>,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let deliveries = &frame.services.deliveries;
    let delivery = deliveries.get(permit, endpoint_id.clone(), id).await?;
    let report = read_report(&frame, &endpoint_id).await?;

    let template = DeliveryPage {
        frame: &frame,
        report,
        delivery,
    };
    Ok(frame.show("Delivery", template))
}

async fn download_body(
    frame: Frame,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, DeliveryId)>,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let deliveries = &frame.services.deliveries;
    let body = deliveries.sent_body(permit, endpoint_id, id).await?;

    // The body is never served under its own content type, because the publisher chose that.
    let disposition = format!(r#"attachment; filename="{id}""#);
    let headers = [(header::CONTENT_DISPOSITION, disposition)];
    Ok((headers, body).into_response())
}

async fn resend(
    frame: Frame,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, DeliveryId)>,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let deliveries = &frame.services.deliveries;
    deliveries.resend(permit, endpoint_id.clone(), id).await?;

    let path = format!("endpoints/{endpoint_id}/deliveries/{id}");
    Ok(frame.redirect_in_section(&path, Some(Notice::Resent)))
}
