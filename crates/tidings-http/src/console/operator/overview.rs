//! The operator's pages on deliveries: throughput, the backlog, and the endpoints of all
//! organizations.

use tidings_operations::endpoints::reports::{EndpointReport, InstallationReport, Period};
use tidings_store::Selection;

use crate::console::{
    chart::{self, Chart},
    health,
    prelude::*,
};

/// How many endpoints each list on the overview shows.
const PREVIEW_LENGTH: usize = 5;

pub fn routes() -> Routes {
    Routes::new()
        .route("/overview", get(overview))
        .route("/endpoints", get(endpoints))
}

#[derive(Template)]
#[template(path = "operator/overview.html")]
struct OverviewPage<'a> {
    frame: &'a Frame,
    installation: InstallationReport,
    failing: Page<EndpointReport>,
    /// Endpoints that have a backlog.
    waiting: Page<EndpointReport>,
}

async fn overview(frame: Frame) -> HttpResult<Response> {
    let reports = &frame.services.endpoint_reports;
    let query = chart::series_query(&frame, Period::Hour);
    let installation = reports.installation(frame.operator()?, query).await?;
    let failing = preview(&frame, Selection::Failing).await?;
    let waiting = preview(&frame, Selection::Waiting).await?;

    let template = OverviewPage {
        frame: &frame,
        installation,
        failing,
        waiting,
    };
    Ok(frame.show("Overview", template))
}

/// Reports on the first few endpoints of a selection.
async fn preview(frame: &Frame, selection: Selection) -> Result<Page<EndpointReport>> {
    let reports = &frame.services.endpoint_reports;
    let page = PageRequest::first(PREVIEW_LENGTH);
    reports.list_all(frame.operator()?, selection, page).await
}

#[derive(Template)]
#[template(path = "operator/endpoints.html")]
struct EndpointsPage<'a> {
    frame: &'a Frame,
    selection: Selection,
    page: Page<EndpointReport>,
}

async fn endpoints(frame: Frame) -> HttpResult<Response> {
    let reports = &frame.services.endpoint_reports;
    let selection = frame
        .query
        .get("which")
        .parse()
        .unwrap_or(Selection::Failing);
    let page = reports
        .list_all(frame.operator()?, selection, frame.page_request())
        .await?;

    let template = EndpointsPage {
        frame: &frame,
        selection,
        page,
    };
    Ok(frame.show("Endpoints", template))
}
