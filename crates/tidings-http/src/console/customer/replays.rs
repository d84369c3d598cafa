//! The pages for starting a replay, and for watching or cancelling it.

use tidings_engine::{EndpointId, Include, ReplayStatus, Time};
use tidings_events::input::QueryTime;
use tidings_operations::{
    endpoints::reports::{EndpointReport, EndpointReports},
    replays::{ReplayCount, ReplayView, Replays, StartReplay},
};
use uuid::Uuid;

use super::{OrganizationSegment, endpoints::read_report};
use crate::console::{
    diagnosis,
    fields::Fields,
    health::{self, Badge},
    prelude::*,
};

/// The fields that say what a replay sends.
const COMMAND_FIELDS: &[&str] = &["since", "until", "zone", "include", "earlier"];

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints/{id}/replays", get(list).post(count_or_start))
        .route(
            "/endpoints/{id}/replays/{replay}",
            get(details).post(cancel),
        )
}

/// Returns the badge for what has become of a replay's deliveries. The API's `done` says only that
/// all of them are queued, so it is not shown.
fn badge(replay: &ReplayView, report: &EndpointReport) -> Badge {
    let is_held =
        health::why_stopped(report).is_some() || report.endpoint.health.paused_until.is_some();
    let succeeded = replay.succeeded.unwrap_or(0);
    let failed = replay.failed.unwrap_or(0);

    let (tone, label) = if is_under_way(replay) {
        if replay.retrying > 0 {
            ("warning", "Retrying")
        } else if is_held {
            ("warning", "Held")
        } else {
            ("info", health::under_way_label(report))
        }
    } else if replay.status == ReplayStatus::Cancelled {
        ("quiet", "Cancelled")
    } else if replay.queued == 0 {
        ("quiet", "Nothing to send")
    } else if succeeded == replay.queued {
        ("success", "All arrived")
    } else if failed > 0 && succeeded == 0 {
        ("error", "Failed")
    } else if failed > 0 {
        ("error", "Partly failed")
    } else if replay.taken_over > 0 {
        ("quiet", "Taken over")
    } else {
        ("quiet", "Queued")
    };
    Badge { tone, label }
}

/// Says how an endpoint gets the deliveries that it has had before.
fn repetition_hint(report: &EndpointReport) -> &'static str {
    match report.endpoint.endpoint_type {
        EndpointType::Pull => "Your workers get these a second time, with the same id.",
        EndpointType::Webhook if report.endpoint.batch.is_some() => {
            "Your server gets these a second time, in batches that may have new ids."
        }
        EndpointType::Webhook => "Your server gets these a second time, with the same id.",
    }
}

/// Whether a replay still has deliveries to queue, or waits for some to end.
fn is_under_way(replay: &ReplayView) -> bool {
    replay.status == ReplayStatus::Running || replay.waiting.is_some_and(|waiting| waiting > 0)
}

fn include_label(include: &Include) -> &'static str {
    match include {
        Include::Exhausted => "Deliveries that were given up",
        Include::Missing => "Events that this endpoint never got",
        Include::Success => "Deliveries that succeeded",
        Include::Waiting => "Deliveries that are waiting",
    }
}

/// The form that starts a replay, above the list of earlier ones.
#[derive(Template)]
#[template(path = "customer/replays.html")]
struct ReplaysPage<'a> {
    context: &'a PageContext,
    report: EndpointReport,
    form: &'a Form,
    /// What the replay in the form would send, once that has been counted.
    count: Option<ReplayCount>,
    page: Page<ReplayView>,
}

async fn show_list(
    replays: &Replays,
    context: &PageContext,
    report: EndpointReport,
    form: &Form,
    count: Option<ReplayCount>,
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
        count,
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
    let oldest_retained = context.now - context.retention();
    let since = report.endpoint.created_at.max(oldest_retained);
    let form = Form::default()
        .with("since", context.datetime_input_value(since))
        .with_all(
            "include",
            [Include::Waiting, Include::Exhausted, Include::Missing],
        );
    show_list(&replays, &context, report, &form, None).await
}

/// Counts what the form's replay would send, and starts the replay when the form comes back with
/// the same choices. So nothing is sent whose number has not been shown.
async fn count_or_start(
    State(replays): State<Arc<Replays>>,
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let choices = encode_choices(&form);
    let has_been_counted = form.get("counted") == choices && !form.has("recount", true);

    let result = match start_command(&form) {
        Ok(command) if has_been_counted => match replays.start(permit, id.clone(), command).await {
            Ok(replay) => {
                let path = format!("endpoints/{id}/replays/{}", replay.id);
                return Ok(context.redirect_in_section(&path, None));
            }
            Err(error) => Err(error),
        },
        Ok(command) => replays.dry_run(permit, id.clone(), command).await,
        Err(error) => Err(error),
    };

    let (form, count) = match result {
        Ok(count) => (form.with("counted", choices), Some(count)),
        Err(error) => (form.with("counted", "").with_error(error)?, None),
    };
    let report = read_report(&reports, &context, &id).await?;
    show_list(&replays, &context, report, &form, count).await
}

/// Writes the fields that say what to send as one text, which is never empty.
fn encode_choices(form: &Form) -> String {
    let mut choices = Form::default().with("replay", true);
    for name in COMMAND_FIELDS {
        choices = choices.with_all(name, form.all(name));
    }
    choices.encoded()
}

fn start_command(form: &Form) -> Result<StartReplay> {
    let mut reader = Fields::of(form)
        .text("since")
        .text("until")
        .list("include")
        .reader()?;

    // Without a start the form is rejected, and the epoch only lets the rest be checked.
    let since = reader.required("since");
    let command = StartReplay {
        since: since.map_or(Time::EPOCH, |QueryTime(since)| since),
        until: reader.optional("until").map(|QueryTime(until)| until),
        include: reader.optional("include"),
        limit_missing_to_subscription: !form.has("earlier", true),
    };
    reader.finish(command.check())?;
    Ok(command)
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
