//! Throughput, the backlog, and the endpoints of all organizations.

use tidings_operations::endpoints::reports::{Overview, Reach, Report};
use tidings_store::Selection;

use crate::console::{
    chart::{self, Chart},
    health,
    prelude::*,
};

const FEW: usize = 5;

pub fn routes() -> Routes {
    Routes::new()
        .route("/overview", get(overview))
        .route("/endpoints", get(endpoints))
}

#[derive(Template)]
#[template(path = "operator/overview.html")]
struct Summary<'a> {
    frame: &'a Frame,
    overview: Overview,
    failing: Page<Report>,
    waiting: Page<Report>,
}

async fn overview(frame: Frame) -> HttpResult<Response> {
    let few = async |which| {
        frame
            .services
            .endpoint_reports
            .list_all(frame.operator()?, which, PageRequest::first(FEW))
            .await
    };
    let overview = frame
        .services
        .endpoint_reports
        .overview(frame.operator()?, chart::window(&frame, Reach::Hour))
        .await?;
    let (failing, waiting) = (
        few(Selection::Failing).await?,
        few(Selection::Waiting).await?,
    );
    Ok(frame.show(
        "Overview",
        Summary {
            frame: &frame,
            overview,
            failing,
            waiting,
        },
    ))
}

#[derive(Template)]
#[template(path = "operator/endpoints.html")]
struct Endpoints<'a> {
    frame: &'a Frame,
    which: Selection,
    page: Page<Report>,
}

async fn endpoints(frame: Frame) -> HttpResult<Response> {
    let which = frame
        .query
        .get("which")
        .parse()
        .unwrap_or(Selection::Failing);
    let page = frame
        .services
        .endpoint_reports
        .list_all(frame.operator()?, which, frame.page())
        .await?;
    Ok(frame.show(
        "Endpoints",
        Endpoints {
            frame: &frame,
            which,
            page,
        },
    ))
}
