//! The list of endpoints, an endpoint's overview, and its simple actions: sending a test, pausing
//! or deactivating it, and deleting it.

use std::collections::HashMap;

use tidings_engine::{DeliveryStatus, EndpointId, destination::masking, routing::EventType};
use tidings_events::input::Patch;
use tidings_operations::{
    deliveries::{AttemptView, DeliveryQuery, DeliveryView},
    endpoints::{
        BacklogCount, EndpointPatch,
        reports::{EndpointReport, Period},
    },
};

use super::{OrganizationSegment, catalog};
use crate::console::{
    chart::{self, Chart},
    fields::Fields,
    health,
    prelude::*,
};

/// How many of the latest deliveries the overview shows.
const RECENT_DELIVERIES: usize = 8;
/// Limits the deliveries that one page looks through for those that match its filters, so that the
/// page comes quickly however long the history is.
const MAX_SCANNED_DELIVERIES: u32 = 20_000;

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints", get(list))
        .route("/endpoints/{id}", get(overview))
        .route("/endpoints/{id}/test", get(test_form).post(send_test))
        .route("/endpoints/{id}/switch", post(switch))
        .route("/endpoints/{id}/delete", post(delete))
}

/// Reads the report on an endpoint, which each of its pages needs for its heading.
pub async fn read_report(frame: &Frame, id: &EndpointId) -> Result<EndpointReport> {
    let permit = frame.within().await?;
    let query = chart::series_query(frame, Period::Day);
    let reports = &frame.services.endpoint_reports;
    reports.get(permit, id.clone(), query).await
}

/// Lists an endpoint's deliveries, looking through at most [`MAX_SCANNED_DELIVERIES`].
pub async fn find_deliveries(
    frame: &Frame,
    id: &EndpointId,
    mut query: DeliveryQuery,
    page: PageRequest,
) -> Result<Page<DeliveryView>> {
    query.max_scanned = Some(MAX_SCANNED_DELIVERIES);
    let permit = frame.within().await?;
    let deliveries = &frame.services.deliveries;
    deliveries.list(permit, id.clone(), query, page).await
}

/// Returns the masked URL of each endpoint, or an empty map if the caller may not read endpoints.
pub async fn masked_urls(frame: &Frame) -> Result<HashMap<EndpointId, String>> {
    if !frame.may(Scope::WebhookRead) {
        return Ok(HashMap::new());
    }
    let permit = frame.within().await?;
    frame.services.endpoint_reports.masked_urls(permit).await
}

#[derive(Template)]
#[template(path = "customer/endpoints.html")]
struct EndpointsPage<'a> {
    frame: &'a Frame,
    page: Page<EndpointReport>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let reports = &frame.services.endpoint_reports;
    let page = reports.list(permit, frame.page_request()).await?;

    let template = EndpointsPage {
        frame: &frame,
        page,
    };
    Ok(frame.show("Endpoints", template))
}

#[derive(Template)]
#[template(path = "customer/endpoint.html")]
struct EndpointPage<'a> {
    frame: &'a Frame,
    report: EndpointReport,
    /// The latest deliveries.
    deliveries: Vec<DeliveryView>,
    /// Whether an exhausted delivery was found, for which the page suggests a replay.
    has_given_up: bool,
}

async fn overview(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let report = read_report(&frame, &id).await?;

    let recent_page = PageRequest::first(RECENT_DELIVERIES);
    let recent = find_deliveries(&frame, &id, DeliveryQuery::default(), recent_page).await?;

    let only_exhausted = DeliveryQuery {
        status: Some(DeliveryStatus::Exhausted),
        ..DeliveryQuery::default()
    };
    let exhausted = find_deliveries(&frame, &id, only_exhausted, PageRequest::first(1)).await?;

    // The title has the masked URL, because the browser keeps titles in its history.
    let title = masking::mask(&report.endpoint.url);
    let template = EndpointPage {
        frame: &frame,
        report,
        deliveries: recent.items,
        has_given_up: !exhausted.items.is_empty(),
    };
    Ok(frame.show(&title, template))
}

#[derive(Template)]
#[template(path = "customer/test.html")]
struct TestPage<'a> {
    frame: &'a Frame,
    report: EndpointReport,
    form: &'a Form,
    /// The event types that the form suggests.
    types: Vec<EventType>,
    /// The test that was just sent, if any.
    attempt: Option<AttemptView>,
}

async fn show_test(
    frame: &Frame,
    id: &EndpointId,
    form: &Form,
    attempt: Option<AttemptView>,
) -> HttpResult<Response> {
    let report = read_report(frame, id).await?;
    let types = catalog::names(frame).await?;

    let template = TestPage {
        frame,
        report,
        form,
        types,
        attempt,
    };
    Ok(frame.show_form("Send a test", form, template))
}

async fn test_form(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    frame.within::<WebhookManage>().await?;
    show_test(&frame, &id, &Form::default(), None).await
}

async fn send_test(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let test_sends = &frame.services.test_sends;
    let send = async {
        let changed = Fields::of(&form).text("type").changed()?;
        let event_type = changed.optional("type")?;
        test_sends.send(permit, id.clone(), event_type).await
    };

    match send.await {
        Ok(attempt) => show_test(&frame, &id, &form, Some(attempt)).await,
        Err(error) => show_test(&frame, &id, &form.with_error(error)?, None).await,
    }
}

/// Pauses, resumes, deactivates or reactivates an endpoint, according to the button that was
/// pressed.
async fn switch(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let mut patch = EndpointPatch::default();
    let notice = match (form.get("paused"), form.get("active")) {
        ("true", "") => {
            patch.paused = Patch::Value(true);
            Notice::Paused
        }
        ("false", "") => {
            patch.paused = Patch::Value(false);
            Notice::Resumed
        }
        ("", "true") => {
            patch.active = Patch::Value(true);
            Notice::Activated
        }
        ("", "false") => {
            patch.active = Patch::Value(false);
            Notice::Deactivated
        }
        _ => return Err(Error::invalid("paused", "or active must be true or false").into()),
    };

    let permit = frame.within().await?;
    let endpoints = &frame.services.endpoints;
    endpoints
        .update(permit, id.clone(), patch.into(), BacklogCount::Skip)
        .await?;
    Ok(frame.redirect_in_section(&format!("endpoints/{id}"), Some(notice)))
}

async fn delete(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    frame.services.endpoints.delete(permit, id).await?;
    Ok(frame.redirect_in_section("endpoints", Some(Notice::Deleted)))
}
