//! The page on which a customer recovers from an outage. It says what went wrong, tests the fix,
//! counts what was missed, and sends that with one button. The replay's own page then says how much
//! has arrived.

use tidings_engine::EndpointId;
use tidings_events::input::Patch;
use tidings_operations::{
    deliveries::AttemptView,
    endpoints::{
        BacklogCount, EndpointPatch, Endpoints,
        reports::{EndpointReport, EndpointReports, Stoppage},
    },
    replays::{CatchUpReach, ReplayCount, ReplayView, Replays},
    test_sends::TestSends,
};

use super::{OrganizationSegment, endpoints::read_report};
use crate::console::{diagnosis, health, prelude::*};

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints/{id}/recover", get(start_page).post(send_missed))
        .route("/endpoints/{id}/recover/test", post(send_test))
        .route("/endpoints/{id}/retry", post(retry_waiting))
}

#[derive(Template)]
#[template(path = "customer/recover.html")]
struct RecoveryPage<'a> {
    context: &'a PageContext,
    report: EndpointReport,
    /// It has no fields, only the error if a button did not work.
    form: Form,
    /// The test that was just sent, if any.
    attempt: Option<AttemptView>,
    missed: ReplayCount,
    /// How many more events it lacks, from before its event types or its filter last changed.
    missed_earlier: usize,
}

impl RecoveryPage<'_> {
    /// The label of a button that sends `count` events. It names all that the button does.
    fn button_label(&self, count: usize) -> String {
        let endpoint = &self.report.endpoint;
        let verbs = match (endpoint.active, endpoint.paused) {
            (false, _) => "Reactivate and send",
            (true, true) => "Resume and send",
            (true, false) => "Send",
        };
        let at_least = if self.missed.count_is_exact {
            ""
        } else {
            "at least "
        };
        let events = wording::counted(count, "event", "events");
        format!("{verbs} {at_least}{events}")
    }

    fn label_for_missed(&self) -> String {
        self.button_label(self.missed.total())
    }

    fn label_with_earlier(&self) -> String {
        let label = self.button_label(self.missed.total() + self.missed_earlier);
        format!("{label}, with the earlier ones")
    }

    /// Whether all that has not arrived is ready for a pull endpoint's workers. Nothing has been
    /// missed then, and sending it again would change nothing.
    fn only_waits_for_workers(&self) -> bool {
        let endpoint = &self.report.endpoint;
        let is_all_waiting = self.missed.waiting == Some(self.missed.total());
        endpoint.endpoint_type == EndpointType::Pull
            && endpoint.health.waiting > 0
            && is_all_waiting
            && self.report.retries.count == 0
            && health::why_stopped(&self.report).is_none()
    }

    fn has_test_passed(&self) -> bool {
        self.attempt
            .as_ref()
            .is_some_and(|attempt| attempt.error.is_none())
    }
}

async fn show(
    reports: &EndpointReports,
    replays: &Replays,
    context: &PageContext,
    id: &EndpointId,
    form: Form,
    attempt: Option<AttemptView>,
) -> HttpResult<Response> {
    let report = read_report(reports, context, id).await?;
    let permit = context.within().await?;
    let missed = replays.count_missed(permit, id.clone()).await?;

    let permit = context.within().await?;
    let missed_earlier = replays.count_missed_earlier(permit, id.clone()).await?;

    let template = RecoveryPage {
        context,
        report,
        form: form.clone(),
        attempt,
        missed,
        missed_earlier,
    };
    Ok(context.show_form("Recover", &form, template))
}

async fn start_page(
    State(reports): State<Arc<EndpointReports>>,
    State(replays): State<Arc<Replays>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    show(&reports, &replays, &context, &id, Form::default(), None).await
}

async fn send_test(
    State(reports): State<Arc<EndpointReports>>,
    State(replays): State<Arc<Replays>>,
    State(test_sends): State<Arc<TestSends>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let (form, attempt) = match test_sends.send(permit, id.clone(), None).await {
        Ok(attempt) => (Form::default(), Some(attempt)),
        Err(error) => (Form::default().with_error(error)?, None),
    };
    show(&reports, &replays, &context, &id, form, attempt).await
}

async fn send_missed(
    State(reports): State<Arc<EndpointReports>>,
    State(replays): State<Arc<Replays>>,
    State(endpoints): State<Arc<Endpoints>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    context.within::<WebhookManage>().await?;
    let report = read_report(&reports, &context, &id).await?;

    let reach = if form.has("earlier", true) {
        CatchUpReach::SinceCreated
    } else {
        CatchUpReach::SinceSubscribed
    };
    match switch_on_and_catch_up(&endpoints, &replays, &context, &report, reach).await {
        Ok(replay) => Ok(redirect_to_replay(&context, &id, &replay)),
        Err(error) => {
            let form = Form::default().with_error(error)?;
            show(&reports, &replays, &context, &id, form, None).await
        }
    }
}

/// Reactivates the endpoint before the replay, which needs that. But it resumes the endpoint only
/// afterwards, so that the deliveries which were held count among the replay's results.
async fn switch_on_and_catch_up(
    endpoints: &Endpoints,
    replays: &Replays,
    context: &PageContext,
    report: &EndpointReport,
    reach: CatchUpReach,
) -> Result<ReplayView> {
    let endpoint = &report.endpoint;

    if !endpoint.active {
        let reactivation = EndpointPatch {
            active: Patch::Value(true),
            ..EndpointPatch::default()
        };
        update(endpoints, context, &endpoint.id, reactivation).await?;
    }

    let permit = context.within().await?;
    let replay = replays.catch_up(permit, endpoint.id.clone(), reach).await?;

    if endpoint.paused {
        let resumption = EndpointPatch {
            paused: Patch::Value(false),
            ..EndpointPatch::default()
        };
        update(endpoints, context, &endpoint.id, resumption).await?;
    }
    Ok(replay)
}

async fn update(
    endpoints: &Endpoints,
    context: &PageContext,
    id: &EndpointId,
    patch: EndpointPatch,
) -> Result<()> {
    let permit = context.within().await?;
    endpoints
        .update(permit, id.clone(), patch.into(), BacklogCount::Skip)
        .await?;
    Ok(())
}

async fn retry_waiting(
    State(replays): State<Arc<Replays>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let replay = replays.retry_waiting(permit, id.clone()).await?;
    Ok(redirect_to_replay(&context, &id, &replay))
}

fn redirect_to_replay(context: &PageContext, id: &EndpointId, replay: &ReplayView) -> Response {
    context.redirect_in_section(&format!("endpoints/{id}/replays/{}", replay.id), None)
}
