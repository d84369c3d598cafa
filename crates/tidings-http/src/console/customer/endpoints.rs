//! The list of endpoints, an endpoint's overview, and its simple actions: sending a test, pausing
//! or deactivating it, and deleting it.

use std::{collections::HashMap, time::Duration};

use tidings_engine::{
    DeliveryStatus, EndpointId, destination::masking, filter::Filter, routing::EventType,
};
use tidings_events::input::Patch;
use tidings_operations::{
    deliveries::{AttemptView, Deliveries, DeliveryQuery, DeliveryView},
    endpoints::{
        BacklogCount, BatchView, EndpointPatch, Endpoints,
        reports::{EndpointReport, EndpointReports, Period},
    },
    event_types::EventTypes,
    replays::Replays,
    test_sends::TestSends,
};

use super::{OrganizationSegment, catalog};
use crate::console::{
    chart::{self, Chart},
    diagnosis,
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
pub async fn read_report(
    reports: &EndpointReports,
    context: &PageContext,
    id: &EndpointId,
) -> Result<EndpointReport> {
    let permit = context.within().await?;
    let query = chart::series_query(context, Period::Day);
    reports.get(permit, id.clone(), query).await
}

/// Lists an endpoint's deliveries, looking through at most [`MAX_SCANNED_DELIVERIES`].
pub async fn find_deliveries(
    deliveries: &Deliveries,
    context: &PageContext,
    id: &EndpointId,
    mut query: DeliveryQuery,
    page: PageRequest,
) -> Result<Page<DeliveryView>> {
    query.max_scanned = Some(MAX_SCANNED_DELIVERIES);
    let permit = context.within().await?;
    deliveries.list(permit, id.clone(), query, page).await
}

/// Returns the masked URL of each endpoint, or an empty map if the caller may not read endpoints.
pub async fn masked_urls(
    reports: &EndpointReports,
    context: &PageContext,
) -> Result<HashMap<EndpointId, String>> {
    if !context.may(Scope::WebhookRead) {
        return Ok(HashMap::new());
    }
    let permit = context.within().await?;
    reports.masked_urls(permit).await
}

#[derive(Template)]
#[template(path = "customer/endpoints.html")]
struct EndpointsPage<'a> {
    context: &'a PageContext,
    page: Page<EndpointReport>,
}

async fn list(
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let page = reports.list(permit, context.page_request()).await?;

    let template = EndpointsPage {
        context: &context,
        page,
    };
    Ok(context.show("Endpoints", template))
}

#[derive(Template)]
#[template(path = "customer/endpoint.html")]
struct EndpointPage<'a> {
    context: &'a PageContext,
    report: EndpointReport,
    /// The latest deliveries.
    deliveries: Vec<DeliveryView>,
    /// Whether an exhausted delivery was found, for which the page offers to recover.
    has_given_up: bool,
    /// Whether it lacks events from when it was last inactive, for which the page offers that too.
    has_missed_while_inactive: bool,
}

/// Writes an endpoint's filter as indented JSON.
fn filter_text(filter: &Filter) -> String {
    let json = serde_json::to_string(filter).expect("its keys are strings");
    wording::indented(&json)
}

/// Writes how long a batch may wait to fill.
fn batch_wait(batch: &BatchView) -> String {
    wording::period(Duration::from_secs(batch.max_wait_seconds.into()))
}

async fn overview(
    State(reports): State<Arc<EndpointReports>>,
    State(replays): State<Arc<Replays>>,
    State(deliveries): State<Arc<Deliveries>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let report = read_report(&reports, &context, &id).await?;

    // The title has the masked URL, because the browser keeps titles in its history.
    let title = match &report.endpoint.url {
        Some(url) => masking::mask(url),
        None => report.endpoint.name(),
    };
    let mut template = EndpointPage {
        context: &context,
        report,
        deliveries: Vec::new(),
        has_given_up: false,
        has_missed_while_inactive: false,
    };
    if !template.report.shows_deliveries {
        return Ok(context.show(&title, template));
    }

    let recent_page = PageRequest::first(RECENT_DELIVERIES);
    let recent = find_deliveries(
        &deliveries,
        &context,
        &id,
        DeliveryQuery::default(),
        recent_page,
    )
    .await?;

    let only_exhausted = DeliveryQuery {
        status: Some(DeliveryStatus::Exhausted),
        // The record of an older one may outlive its event, but it can no longer be sent.
        since: Some(context.now - context.retention()),
        ..DeliveryQuery::default()
    };
    let exhausted = find_deliveries(
        &deliveries,
        &context,
        &id,
        only_exhausted,
        PageRequest::first(1),
    )
    .await?;

    let permit = context.within().await?;
    template.has_missed_while_inactive = replays.has_missed_while_inactive(permit, id).await?;
    template.deliveries = recent.items;
    template.has_given_up = !exhausted.items.is_empty();
    Ok(context.show(&title, template))
}

#[derive(Template)]
#[template(path = "customer/test.html")]
struct TestPage<'a> {
    context: &'a PageContext,
    report: EndpointReport,
    form: &'a Form,
    /// The event types that the form suggests.
    types: Vec<EventType>,
    /// The test that was just sent, if any.
    attempt: Option<AttemptView>,
}

async fn show_test(
    reports: &EndpointReports,
    event_types: &EventTypes,
    context: &PageContext,
    id: &EndpointId,
    form: &Form,
    attempt: Option<AttemptView>,
) -> HttpResult<Response> {
    let report = read_report(reports, context, id).await?;
    let types = catalog::names(event_types, context).await?;

    let template = TestPage {
        context,
        report,
        form,
        types,
        attempt,
    };
    Ok(context.show_form("Send a test", form, template))
}

async fn test_form(
    State(reports): State<Arc<EndpointReports>>,
    State(event_types): State<Arc<EventTypes>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    context.within::<WebhookManage>().await?;
    show_test(
        &reports,
        &event_types,
        &context,
        &id,
        &Form::default(),
        None,
    )
    .await
}

async fn send_test(
    State(test_sends): State<Arc<TestSends>>,
    State(reports): State<Arc<EndpointReports>>,
    State(event_types): State<Arc<EventTypes>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let send = async {
        let changed = Fields::of(&form).identifier("type").changed()?;
        let event_type = changed.optional("type")?;
        test_sends.send(permit, id.clone(), event_type).await
    };

    match send.await {
        Ok(attempt) => show_test(&reports, &event_types, &context, &id, &form, Some(attempt)).await,
        Err(error) => {
            show_test(
                &reports,
                &event_types,
                &context,
                &id,
                &form.with_error(error)?,
                None,
            )
            .await
        }
    }
}

/// Pauses, resumes, deactivates or reactivates an endpoint, according to the button that was
/// pressed.
async fn switch(
    State(endpoints): State<Arc<Endpoints>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let mut patch = EndpointPatch::default();
    let confirmation = match (form.get("paused"), form.get("active")) {
        ("true", "") => {
            patch.paused = Patch::Value(true);
            Confirmation::Paused
        }
        ("false", "") => {
            patch.paused = Patch::Value(false);
            Confirmation::Resumed
        }
        ("", "true") => {
            patch.active = Patch::Value(true);
            Confirmation::Activated
        }
        ("", "false") => {
            patch.active = Patch::Value(false);
            Confirmation::Deactivated
        }
        _ => return Err(Error::invalid("paused", "or active must be true or false").into()),
    };

    let permit = context.within().await?;
    endpoints
        .update(permit, id.clone(), patch.into(), BacklogCount::Skip)
        .await?;
    // An endpoint gets no deliveries while it is inactive, so it has probably missed events.
    let path = match confirmation {
        Confirmation::Activated => format!("endpoints/{id}/recover"),
        _ => format!("endpoints/{id}"),
    };
    Ok(context.redirect_in_section(&path, Some(confirmation)))
}

async fn delete(
    State(endpoints): State<Arc<Endpoints>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    endpoints.delete(permit, id).await?;
    Ok(context.redirect_in_section("endpoints", Some(Confirmation::Deleted)))
}
