//! The routes that need no credential: liveness, readiness and the OpenAPI document.

use axum::{Extension, http::header, response::IntoResponse};
use bytes::Bytes;
use serde::Serialize;
use tidings_operations::metrics::Monitoring;
use utoipa::{ToSchema, openapi::OpenApi};

use super::prelude::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(health))
        .routes(routes!(readiness))
}

/// The route of the OpenAPI document, which needs an [`OpenApiJson`] as an extension.
pub fn document_route() -> Routes {
    Routes::new().routes(routes!(openapi))
}

#[derive(Serialize, ToSchema)]
struct Status {
    #[schema(example = "ok")]
    status: &'static str,
}

/// Whether the process is alive
#[utoipa::path(
    get, path = "/healthz", tag = "Server",
    responses((status = 200, body = Status, description = "It is")),
)]
async fn health() -> Json<Status> {
    Json(Status { status: "ok" })
}

/// Whether the store can be read and written, and the dispatcher is running
#[utoipa::path(
    get, path = "/readyz", tag = "Server",
    responses((status = 200, body = Status, description = "They are")),
)]
async fn readiness(State(monitoring): State<Arc<Monitoring>>) -> HttpResult<Json<Status>> {
    monitoring.check_ready().await?;
    Ok(Json(Status { status: "ok" }))
}

/// The OpenAPI document as JSON, which is serialized once and shared by all responses.
#[derive(Clone)]
pub struct OpenApiJson(Bytes);

impl OpenApiJson {
    pub fn new(document: &OpenApi) -> Self {
        let json = document
            .to_pretty_json()
            .expect("the document has only string keys");
        Self(json.into())
    }
}

/// This document
#[utoipa::path(
    get, path = "/openapi.json", tag = "Server",
    responses((status = 200, body = Object, description = "OpenAPI 3.1")),
)]
async fn openapi(Extension(document): Extension<OpenApiJson>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], document.0)
}
