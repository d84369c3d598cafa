//! The HTTP API. A handler states its route, its permit and its types, and calls one operation.
//!
//! Routes and the OpenAPI document are built from the same declarations, so neither can have what the other lacks.

mod audit;
mod body;
mod deliveries;
mod event_types;
mod events;
mod health;
mod inbox;
mod keys;
mod list;
mod openapi;
mod organizations;
mod parameters;
mod permits;
mod plans;
mod problem;
mod replays;
mod resources;
mod sessions;
mod sources;
mod stream;
mod streamed;
mod webhooks;

use axum::{Extension, Router, middleware};
use utoipa_axum::router::OpenApiRouter;

use crate::{app::App, error::Error};

/// What most handlers use.
mod prelude {
    pub use axum::{Json, extract::State, http::StatusCode};
    pub use utoipa_axum::routes;

    pub use super::{
        body::{Body, NoFields},
        list::{List, Paging},
        parameters::{Path, Query, chosen},
    };
    pub use crate::{
        app::App,
        error::Result,
        operations::{Put, access::*},
    };

    pub type Routes = utoipa_axum::router::OpenApiRouter<App>;
}

pub fn router(app: App) -> Router {
    let groups = [
        events::routes,
        stream::routes,
        inbox::routes,
        audit::routes,
        webhooks::routes,
        deliveries::routes,
        replays::routes,
        resources::routes,
        sources::routes,
        event_types::routes,
        organizations::routes,
        plans::routes,
        keys::routes,
        sessions::routes,
        health::routes,
    ];
    let (router, paths) = groups.iter().fold(OpenApiRouter::new(), |all, group| all.merge(group())).split_for_parts();
    let document = openapi::complete(paths, app.public_url.clone());
    router
        .route_layer(middleware::from_fn_with_state(parameters::Known::of(&document), parameters::refuse_unknown))
        .layer(Extension(health::Document::new(&document)))
        .fallback(async || Error::NotFound("route; /openapi.json lists them"))
        .method_not_allowed_fallback(async || Error::Method)
        .with_state(app)
}
