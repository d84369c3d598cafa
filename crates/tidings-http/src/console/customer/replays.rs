//! The pages for starting a replay, and for watching or cancelling it.

use tidings_engine::{EndpointId, Include, ReplayStatus};
use tidings_events::input::{Patch, QueryTime};
use tidings_operations::{
    endpoints::reports::{EndpointReport, EndpointReports},
    replays::{ReplayView, Replays, StartReplay},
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
    context: &'a PageContext,
    report: EndpointReport,
    form: &'a Form,
    page: Page<ReplayView>,
}

async fn show_list(
    replays: &Replays,
    context: &PageContext,
    report: EndpointReport,
    form: &Form,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let endpoint_id = report.endpoint.id.clone();
    let page = replays
        .list(permit, endpoint_id, context.page_request())
        .await?;

    let template = ReplaysPage {
        context,
        report,
        form,
        page,
    };
    Ok(context.show_form("Replays", form, template))
}

async fn list(
    State(reports): State<Arc<EndpointReports>>,
    State(replays): State<Arc<Replays>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let report = read_report(&reports, &context, &id).await?;

    // The form proposes all the time in which the endpoint can have missed an event. That is safe,
    // because what it has received is not sent again.
    let oldest_retained = context.now - context.settings().retention;
    let since = report.endpoint.created_at.max(oldest_retained);
    let form = Form::default()
        .with("since", context.datetime_input_value(since))
        .with_all("include", [Include::Exhausted, Include::Missing]);
    show_list(&replays, &context, report, &form).await
}

async fn start(
    State(replays): State<Arc<Replays>>,
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let start = async {
        let command = start_command(&form)?;
        replays.start(permit, id.clone(), command).await
    };

    match start.await {
        Ok(replay) => {
            Ok(context.redirect_in_section(&format!("endpoints/{id}/replays/{}", replay.id), None))
        }
        Err(error) => {
            let report = read_report(&reports, &context, &id).await?;
            show_list(&replays, &context, report, &form.with_error(error)?).await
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
    context: &'a PageContext,
    report: EndpointReport,
    replay: ReplayView,
}

async fn details(
    State(replays): State<Arc<Replays>>,
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, Uuid)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let replay = replays.get(permit, endpoint_id.clone(), id).await?;
    let report = read_report(&reports, &context, &endpoint_id).await?;

    let template = ReplayPage {
        context: &context,
        report,
        replay,
    };
    Ok(context.show("Replay", template))
}

async fn cancel(
    State(replays): State<Arc<Replays>>,
    context: PageContext,
    Path((_, endpoint_id, id)): Path<(OrganizationSegment, EndpointId, Uuid)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    replays.cancel(permit, endpoint_id.clone(), id).await?;
    Ok(context.redirect_in_section(&format!("endpoints/{endpoint_id}/replays/{id}"), None))
}
