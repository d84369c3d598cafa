//! Starting a replay, and watching it.

use tidings_engine::{EndpointId, Include, ReplayStatus};
use tidings_operations::{
    endpoints::reports::Report,
    replays::{NewReplay, ReplayView},
};
use uuid::Uuid;

use super::{Named, endpoints::report};
use crate::console::{
    fields::Fields,
    health::{self, Badge},
    prelude::*,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints/{id}/replays", get(list).post(start))
        .route("/endpoints/{id}/replays/{replay}", get(one).post(cancel))
}

fn badge(replay: &ReplayView) -> Badge {
    let (tone, label) = match replay.status {
        ReplayStatus::Running => ("info", "Running"),
        ReplayStatus::Done => ("success", "Done"),
        ReplayStatus::Cancelled => ("quiet", "Cancelled"),
    };
    Badge { tone, label }
}

fn included(include: &Include) -> &'static str {
    match include {
        Include::Exhausted => "Deliveries that were given up",
        Include::Missing => "Events that this endpoint never got",
        Include::Success => "Deliveries that succeeded",
    }
}

#[derive(Template)]
#[template(path = "customer/replays.html")]
struct List<'a> {
    frame: &'a Frame,
    report: Report,
    form: &'a Form,
    page: Page<ReplayView>,
}

async fn show(frame: &Frame, report: Report, form: &Form) -> HttpResult<Response> {
    let page = frame
        .services
        .replays
        .list(
            frame.within().await?,
            report.endpoint.id.clone(),
            frame.page(),
        )
        .await?;
    Ok(frame.show_form(
        "Replays",
        form,
        List {
            frame,
            report,
            form,
            page,
        },
    ))
}

async fn list(frame: Frame, Path((_, id)): Path<(Named, EndpointId)>) -> HttpResult<Response> {
    let report = report(&frame, &id).await?;
    // All that it can have missed. What it got is not sent again.
    let since = report
        .endpoint
        .created_at
        .max(frame.now - frame.settings().retention);
    let form = Form::default()
        .with("since", frame.typed(since))
        .with_all("include", [Include::Exhausted, Include::Missing]);
    show(&frame, report, &form).await
}

async fn start(
    frame: Frame,
    Path((_, id)): Path<(Named, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let (permit, fields) = (
        frame.within().await?,
        Fields::of(&form)
            .text("since")
            .text("until")
            .list("include"),
    );
    let started = async {
        let mut new: NewReplay = fields.read()?;
        if !form.has("earlier", true) {
            new.keep_to_subscription();
        }
        frame.services.replays.start(permit, id.clone(), new).await
    };
    match started.await {
        Ok(replay) => Ok(frame.go(&format!("endpoints/{id}/replays/{}", replay.id), None)),
        Err(error) => show(&frame, report(&frame, &id).await?, &form.refused(error)?).await,
    }
}

#[derive(Template)]
#[template(path = "customer/replay.html")]
struct One<'a> {
    frame: &'a Frame,
    report: Report,
    replay: ReplayView,
}

async fn one(
    frame: Frame,
    Path((_, id, replay)): Path<(Named, EndpointId, Uuid)>,
) -> HttpResult<Response> {
    let replay = frame
        .services
        .replays
        .get(frame.within().await?, id.clone(), replay)
        .await?;
    Ok(frame.show(
        "Replay",
        One {
            frame: &frame,
            report: report(&frame, &id).await?,
            replay,
        },
    ))
}

async fn cancel(
    frame: Frame,
    Path((_, id, replay)): Path<(Named, EndpointId, Uuid)>,
) -> HttpResult<Response> {
    frame
        .services
        .replays
        .cancel(frame.within().await?, id.clone(), replay)
        .await?;
    Ok(frame.go(&format!("endpoints/{id}/replays/{replay}"), None))
}
