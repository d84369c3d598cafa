//! The pages for starting a replay, and for watching or cancelling it.

use tidings_engine::{EndpointId, Include, ReplayStatus};
use tidings_events::input::{Patch, QueryTime};
use tidings_operations::{
    endpoints::reports::EndpointReport,
    replays::{ReplayView, StartReplay},
};
use uuid::Uuid;

use super::{OrganizationSegment, endpoints::read_report};
use crate::console::{
    fields::Fields,
    health::{self, Badge},
    prelude::*,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints/{id}/replays", get(list).post(start))
        .route(
            "/endpoints/{id}/replays/{replay}",
            get(details).post(cancel),
        )
}

fn badge(replay: &ReplayView) -> Badge {
    let (tone, label) = match replay.status {
        ReplayStatus::Running => ("info", "Running"),
        ReplayStatus::Done => ("success", "Done"),
        ReplayStatus::Cancelled => ("quiet", "Cancelled"),
    };
    Badge { tone, label }
}

fn include_label(include: &Include) -> &'static str {
    match include {
        Include::Exhausted => "Deliveries that were given up",
        Include::Missing => "Events that this endpoint never got",
        Include::Success => "Deliveries that succeeded",
    }
}

/// The form that starts a replay, above the list of earlier ones.
#[derive(Template)]
#[template(path = "customer/replays.html")]
struct ReplaysPage<'a> {
    frame: &'a Frame,
    report: EndpointReport,
    form: &'a Form,
    page: Page<ReplayView>,
}

async fn show_list(frame: &Frame, report: EndpointReport, form: &Form) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let replays = &frame.services.replays;
    let endpoint_id = report.endpoint.id.clone();
    let page = replays
        .list(permit, endpoint_id, frame.page_request())
        .await?;

    let template = ReplaysPage {
        frame,
        report,
        form,
        page,
    };
    Ok(frame.show_form("Replays", form, template))
}

async fn list(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let report = read_report(&frame, &id).await?;

    // The form proposes all the time in which the endpoint can have missed an event. That is safe,
    // because what it has received is not sent again.
    let oldest_retained = frame.now - frame.settings().retention;
    let since = report.endpoint.created_at.max(oldest_retained);
    let form = Form::default()
        .with("since", frame.datetime_input_value(since))
        .with_all("include", [Include::Exhausted, Include::Missing]);
    show_list(&frame, report, &form).await
}

async fn start(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let replays = &frame.services.replays;
    let start = async {
        let command = start_command(&form)?;
        replays.start(permit, id.clone(), command).await
    };

    match start.await {
        Ok(replay) => {
            Ok(frame.redirect_in_section(&format!("endpoints/{id}/replays/{}", replay.id), None))
        }
        Err(error) => {
            let report = read_report(&frame, &id).await?;
            show_list(&frame, report, &form.with_error(error)?).await
        }
    }
}

fn start_command(form: &Form) -> Result<StartReplay> {
    let changed = Fields::of(form)
        .text("since")
        .text("until")
        .list("include")
        .changed()?;

    let include = changed.optional("include")?;
    // An empty or missing time is rejected in the same words as the API uses.
    let since = match changed.patch("since")? {
        Patch::Value(QueryTime(since)) => since,
        Patch::Null => return Err(Error::invalid("since", "must be a string")),
        Patch::Absent => return Err(Error::invalid("since", "is required")),
    };
    let until = changed.optional("until")?.map(|QueryTime(until)| until);

    Ok(StartReplay {
        since,
        until,
        include,
        limit_missing_to_subscription: !form.has("earlier", true),
    })
}

#[derive(Template)]
#[template(path = "customer/replay.html")]
struct ReplayPage<'a> {
    frame: &'a Frame,
    report: EndpointReport,
    replay: ReplayView,
}

async fn details(
    frame: Frame,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, Uuid)>,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let replays = &frame.services.replays;
    let replay = replays.get(permit, endpoint_id.clone(), id).await?;
    let report = read_report(&frame, &endpoint_id).await?;

    let template = ReplayPage {
        frame: &frame,
        report,
        replay,
    };
    Ok(frame.show("Replay", template))
}

async fn cancel(
    frame: Frame,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, Uuid)>,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let replays = &frame.services.replays;
    replays.cancel(permit, endpoint_id.clone(), id).await?;
    Ok(frame.redirect_in_section(&format!("endpoints/{endpoint_id}/replays/{id}"), None))
}
