//! The operator's pages on deliveries: throughput, the backlog, and the endpoints of all
//! organizations.

use tidings_operations::endpoints::reports::{
    EndpointReport, EndpointReports, InstallationReport, Period,
};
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
    context: &'a PageContext,
    installation: InstallationReport,
    failing: Page<EndpointReport>,
    /// Endpoints that have a backlog.
    waiting: Page<EndpointReport>,
}

async fn overview(
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
) -> HttpResult<Response> {
    let query = chart::series_query(&context, Period::Hour);
    let installation = reports.installation(context.operator()?, query).await?;
    let failing = preview(&reports, &context, Selection::Failing).await?;
    let waiting = preview(&reports, &context, Selection::Waiting).await?;

    let template = OverviewPage {
        context: &context,
        installation,
        failing,
        waiting,
    };
    Ok(context.show("Overview", template))
}

/// Reports on the first few endpoints of a selection.
async fn preview(
    reports: &EndpointReports,
    context: &PageContext,
    selection: Selection,
) -> Result<Page<EndpointReport>> {
    let page = PageRequest::first(PREVIEW_LENGTH);
    reports.list_all(context.operator()?, selection, page).await
}

#[derive(Template)]
#[template(path = "operator/endpoints.html")]
struct EndpointsPage<'a> {
    context: &'a PageContext,
    selection: Selection,
    page: Page<EndpointReport>,
}

async fn endpoints(
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
) -> HttpResult<Response> {
    let selection = context
        .query
        .get("which")
        .parse()
        .unwrap_or(Selection::Failing);
    let page = reports
        .list_all(context.operator()?, selection, context.page_request())
        .await?;

    let template = EndpointsPage {
        context: &context,
        selection,
        page,
    };
    Ok(context.show("Endpoints", template))
}
