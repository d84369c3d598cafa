//! An endpoint's history, and one delivery with its body and attempts.

use axum::{http::header, response::IntoResponse};
use tidings_engine::{DeliveryId, DeliveryStatus, EndpointId, routing::EventType};
use tidings_operations::{
    deliveries::{DeliveryView, Filter},
    endpoints::reports::Report,
};

use super::{Named, catalog, endpoints::report};
use crate::console::{health, prelude::*};

const FILTERS: &[&str] = &["status", "eventType", "since", "until"];
/// Deliveries that one page looks through for those that its filter wants.
const MAX_PASSED: u32 = 20_000;

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints/{id}/deliveries", get(list))
        .route("/endpoints/{id}/deliveries/{delivery}", get(one))
        .route("/endpoints/{id}/deliveries/{delivery}/body", get(download))
        .route("/endpoints/{id}/deliveries/{delivery}/resend", post(resend))
}

pub async fn find(
    frame: &Frame,
    id: &EndpointId,
    filters: &Form,
    page: PageRequest,
) -> Result<Page<DeliveryView>> {
    let filter = filters.read::<Filter>(FILTERS)?.within(MAX_PASSED);
    frame
        .services
        .deliveries
        .list(frame.within().await?, id.clone(), filter, page)
        .await
}

#[derive(Template)]
#[template(path = "customer/deliveries.html")]
struct List<'a> {
    frame: &'a Frame,
    report: Report,
    form: &'a Form,
    types: Vec<EventType>,
    found: Option<Page<DeliveryView>>,
}

async fn list(frame: Frame, Path((_, id)): Path<(Named, EndpointId)>) -> HttpResult<Response> {
    let (report, types) = (report(&frame, &id).await?, catalog::names(&frame).await?);
    let (form, found) = frame
        .query
        .outcome(find(&frame, &id, &frame.query, frame.page()).await)?;
    Ok(frame.show_form(
        "Deliveries",
        &form,
        List {
            frame: &frame,
            report,
            form: &form,
            types,
            found,
        },
    ))
}

#[derive(Template)]
#[template(path = "customer/delivery.html")]
struct One<'a> {
    frame: &'a Frame,
    report: Report,
    delivery: DeliveryView,
}

async fn one(
    frame: Frame,
    Path((_, id, delivery)): Path<(Named, EndpointId, DeliveryId)>,
) -> HttpResult<Response> {
    let delivery = frame
        .services
        .deliveries
        .get(frame.within().await?, id.clone(), delivery)
        .await?;
    Ok(frame.show(
        "Delivery",
        One {
            frame: &frame,
            report: report(&frame, &id).await?,
            delivery,
        },
    ))
}

async fn download(
    frame: Frame,
    Path((_, id, delivery)): Path<(Named, EndpointId, DeliveryId)>,
) -> HttpResult<Response> {
    let body = frame
        .services
        .deliveries
        .sent_body(frame.within().await?, id, delivery)
        .await?;
    // Never under its own content type, which the publisher chose.
    Ok((
        [(
            header::CONTENT_DISPOSITION,
            format!(r#"attachment; filename="{delivery}""#),
        )],
        body,
    )
        .into_response())
}

async fn resend(
    frame: Frame,
    Path((_, id, delivery)): Path<(Named, EndpointId, DeliveryId)>,
) -> HttpResult<Response> {
    frame
        .services
        .deliveries
        .resend(frame.within().await?, id.clone(), delivery)
        .await?;
    Ok(frame.go(
        &format!("endpoints/{id}/deliveries/{delivery}"),
        Some(Notice::Resent),
    ))
}
