//! The list of endpoints, how one is doing, and what can be done to it at a click.

use std::collections::HashMap;

use tidings_engine::{DeliveryStatus, EndpointId, destination::masking, routing::EventType};
use tidings_operations::{
    deliveries::{AttemptView, DeliveryView},
    endpoints::{
        self,
        reports::{Reach, Report},
    },
};

use super::{Named, deliveries::find};
use crate::console::{
    chart::{self, Chart},
    fields::Fields,
    health,
    prelude::*,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints", get(list))
        .route("/endpoints/{id}", get(overview))
        .route("/endpoints/{id}/test", get(test_page).post(test))
        .route("/endpoints/{id}/switch", post(switch))
        .route("/endpoints/{id}/delete", post(delete))
}

/// For the heading of an endpoint's pages.
pub async fn report(frame: &Frame, id: &EndpointId) -> Result<Report> {
    frame
        .services
        .endpoint_reports
        .get(
            frame.within().await?,
            id.clone(),
            chart::window(frame, Reach::Day),
        )
        .await
}

/// None, for a caller who may not read endpoints.
pub async fn urls(frame: &Frame) -> Result<HashMap<EndpointId, String>> {
    if frame.may(Scope::WebhookRead) {
        frame
            .services
            .endpoint_reports
            .urls(frame.within().await?)
            .await
    } else {
        Ok(HashMap::new())
    }
}

#[derive(Template)]
#[template(path = "customer/endpoints.html")]
struct List<'a> {
    frame: &'a Frame,
    page: Page<Report>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let page = frame
        .services
        .endpoint_reports
        .list(frame.within().await?, frame.page())
        .await?;
    Ok(frame.show(
        "Endpoints",
        List {
            frame: &frame,
            page,
        },
    ))
}

#[derive(Template)]
#[template(path = "customer/endpoint.html")]
struct Overview<'a> {
    frame: &'a Frame,
    report: Report,
    deliveries: Vec<DeliveryView>,
    has_given_up: bool,
}

async fn overview(frame: Frame, Path((_, id)): Path<(Named, EndpointId)>) -> HttpResult<Response> {
    let (report, exhausted) = (
        report(&frame, &id).await?,
        Form::default().with("status", DeliveryStatus::Exhausted),
    );
    let deliveries = find(&frame, &id, &Form::default(), PageRequest::first(8))
        .await?
        .items;
    let has_given_up = !find(&frame, &id, &exhausted, PageRequest::first(1))
        .await?
        .items
        .is_empty();
    // A page's title is kept in the browser's history.
    let title = masking::mask(&report.endpoint.url);
    Ok(frame.show(
        &title,
        Overview {
            frame: &frame,
            report,
            deliveries,
            has_given_up,
        },
    ))
}

#[derive(Template)]
#[template(path = "customer/test.html")]
struct Test<'a> {
    frame: &'a Frame,
    report: Report,
    form: &'a Form,
    types: Vec<EventType>,
    attempt: Option<AttemptView>,
}

async fn show_test(
    frame: &Frame,
    id: &EndpointId,
    form: &Form,
    attempt: Option<AttemptView>,
) -> HttpResult<Response> {
    let (report, types) = (
        report(frame, id).await?,
        super::catalog::names(frame).await?,
    );
    Ok(frame.show_form(
        "Send a test",
        form,
        Test {
            frame,
            report,
            form,
            types,
            attempt,
        },
    ))
}

async fn test_page(frame: Frame, Path((_, id)): Path<(Named, EndpointId)>) -> HttpResult<Response> {
    frame.within::<WebhookManage>().await?;
    show_test(&frame, &id, &Form::default(), None).await
}

async fn test(
    frame: Frame,
    Path((_, id)): Path<(Named, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    match async {
        frame
            .services
            .test_sends
            .send(permit, id.clone(), Fields::of(&form).text("type").read()?)
            .await
    }
    .await
    {
        Ok(attempt) => show_test(&frame, &id, &form, Some(attempt)).await,
        Err(error) => show_test(&frame, &id, &form.refused(error)?, None).await,
    }
}

async fn switch(
    frame: Frame,
    Path((_, id)): Path<(Named, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let (field, notice) = match (form.get("paused"), form.get("active")) {
        ("true", "") => ("paused", Notice::Paused),
        ("false", "") => ("paused", Notice::Resumed),
        ("", "true") => ("active", Notice::Activated),
        ("", "false") => ("active", Notice::Deactivated),
        _ => return Err(Error::invalid("paused", "or active must be true or false").into()),
    };
    frame
        .services
        .endpoints
        .update(
            frame.within().await?,
            id.clone(),
            Fields::of(&form).flag(field).read()?,
            endpoints::UNCOUNTED,
        )
        .await?;
    Ok(frame.go(&format!("endpoints/{id}"), Some(notice)))
}

async fn delete(frame: Frame, Path((_, id)): Path<(Named, EndpointId)>) -> HttpResult<Response> {
    frame
        .services
        .endpoints
        .delete(frame.within().await?, id)
        .await?;
    Ok(frame.go("endpoints", Some(Notice::Deleted)))
}
