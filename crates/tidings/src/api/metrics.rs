use axum::{http::header, response::IntoResponse};

use super::prelude::*;
use crate::operations::metrics;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(scrape))
}

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "Server",
    security(("bearer" = ["metrics:read"])),
    responses((status = 200, body = String, content_type = "text/plain", description = "The text format")),
)]
async fn scrape(State(app): State<App>, permit: Operator<MetricsRead>) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        metrics::scrape(&app, permit).await,
    )
}
