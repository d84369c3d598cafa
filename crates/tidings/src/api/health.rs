//! The routes that need no credential.

use axum::{Extension, http::header, response::IntoResponse};
use bytes::Bytes;
use serde::Serialize;
use tidings_store::StoreError;
use utoipa::{ToSchema, openapi::OpenApi};

use super::prelude::*;
use crate::error::Error;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(health))
        .routes(routes!(readiness))
        .routes(routes!(openapi))
}

#[derive(Serialize, ToSchema)]
struct Status {
    #[schema(example = "ok")]
    status: &'static str,
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "Server", responses((status = 200, body = Status, description = "It is")))]
async fn health() -> Json<Status> {
    Json(Status { status: "ok" })
}

/// Whether the store is usable and the dispatcher is running
#[utoipa::path(get, path = "/readyz", tag = "Server", responses((status = 200, body = Status, description = "They are")))]
async fn readiness(State(app): State<App>) -> Result<Json<Status>> {
    if !app.cluster.is_in_touch() {
        return Err(StoreError::Unavailable(
            "this node is out of touch with it, and sends nothing".into(),
        )
        .into());
    }
    let read = app.store.read(async |tx| tx.master_key_check().await).await;
    read.map_err(|error| StoreError::Unavailable(error.to_string()))?;
    app.dispatcher
        .is_running()
        .then_some(Json(Status { status: "ok" }))
        .ok_or(Error::Stopping)
}

#[derive(Clone)]
pub struct Document(Bytes);

impl Document {
    pub fn new(document: &OpenApi) -> Self {
        Self(
            document
                .to_pretty_json()
                .expect("the document has only string keys")
                .into(),
        )
    }
}

/// This document
#[utoipa::path(get, path = "/openapi.json", tag = "Server", responses((status = 200, body = Object, description = "OpenAPI 3.1")))]
async fn openapi(Extension(document): Extension<Document>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], document.0)
}
