//! The route that Prometheus scrapes.

use axum::{http::header, response::IntoResponse};
use tidings_operations::metrics::Monitoring;

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(scrape))
}

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "Server",
    security(("bearer" = ["metrics:read"])),
    responses((status = 200, body = String, content_type = "text/plain", description = "The text format")),
)]
async fn scrape(
    State(monitoring): State<Arc<Monitoring>>,
    permit: Operator<MetricsRead>,
) -> impl IntoResponse {
    let text = monitoring.scrape(permit).await;
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}
