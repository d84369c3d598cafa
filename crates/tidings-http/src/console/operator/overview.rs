//! The operator's pages on deliveries: throughput, the backlog, and the endpoints of all
//! organizations.

use tidings_operations::endpoints::reports::{
    EndpointReports, InstallationReport, Period, ReportWithOwner, WorstEndpoints,
};
use tidings_store::Trouble;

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
    failing: WorstEndpoints,
    /// Endpoints that have a backlog.
    waiting: WorstEndpoints,
}

async fn overview(
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
) -> HttpResult<Response> {
    let query = chart::series_query(&context, Period::Hour);
    let installation = reports.installation(context.operator()?, query).await?;
    let failing = preview(&reports, &context, Trouble::Failing).await?;
    let waiting = preview(&reports, &context, Trouble::Waiting).await?;

    let template = OverviewPage {
        context: &context,
        installation,
        failing,
        waiting,
    };
    Ok(context.show("Overview", template))
}

/// Reports on the few endpoints that have the trouble the worst.
async fn preview(
    reports: &EndpointReports,
    context: &PageContext,
    trouble: Trouble,
) -> Result<WorstEndpoints> {
    let permit = context.operator()?;
    reports.worst(permit, trouble, 0, PREVIEW_LENGTH).await
}

#[derive(Template)]
#[template(path = "operator/endpoints.html")]
struct AllEndpointsPage<'a> {
    context: &'a PageContext,
    page: Page<ReportWithOwner>,
}

#[derive(Template)]
#[template(path = "operator/worst_endpoints.html")]
struct WorstEndpointsPage<'a> {
    context: &'a PageContext,
    /// The word for the trouble in the query.
    which: &'static str,
    /// How many worse endpoints the earlier pages have.
    offset: usize,
    worst: WorstEndpoints,
}

async fn endpoints(
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
) -> HttpResult<Response> {
    let permit = context.operator()?;
    let request = context.page_request();
    let (which, trouble) = match context.query.get("which") {
        "all" => {
            let template = AllEndpointsPage {
                context: &context,
                page: reports.newest(permit, request).await?,
            };
            return Ok(context.show("Endpoints", template));
        }
        "waiting" => ("waiting", Trouble::Waiting),
        _ => ("failing", Trouble::Failing),
    };

    // A ranking changes from one moment to the next, so its pages go by position and not by a key.
    let offset = context.query.get("offset").parse().unwrap_or(0);
    let worst = reports
        .worst(permit, trouble, offset, request.limit)
        .await?;
    let template = WorstEndpointsPage {
        context: &context,
        which,
        offset,
        worst,
    };
    Ok(context.show("Endpoints", template))
}
