//! The HTTP API. A handler states its route, its permit and its types, and calls one operation.
//!
//! Routes and the OpenAPI document are built from the same declarations, so neither can have what
//! the other lacks.

pub mod audit;
pub mod body;
mod clock;
mod deliveries;
mod event_types;
mod events;
mod health;
mod hold;
mod inbox;
mod keys;
mod list;
mod metrics;
mod openapi;
mod organizations;
pub mod parameters;
mod permits;
mod plans;
mod replays;
mod resources;
mod sessions;
mod sources;
mod stream;
mod streamed;
mod webhooks;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    http::{Method, header},
    middleware,
};
use tidings_events::error::Error;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use utoipa_axum::router::OpenApiRouter;

use crate::{
    listener::REQUEST_ID,
    problem::HttpError,
    state::{HttpState, Services},
};

/// What most handlers use.
mod prelude {
    pub use axum::{Json, extract::State, http::StatusCode};
    pub use std::sync::Arc;
    pub use utoipa_axum::routes;

    pub use super::body::Saved;
    pub use super::{
        body::{Body, NoFields},
        list::{List, Paging},
        parameters::{Path, Query, chosen},
    };
    pub use crate::problem::HttpResult;
    pub use tidings_events::error::Result;
    pub use tidings_operations::access::*;

    pub type Routes = utoipa_axum::router::OpenApiRouter<crate::state::HttpState>;
}

pub fn router(services: Arc<Services>) -> Router {
    let state = HttpState(services);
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
        hold::routes,
        clock::routes,
        metrics::routes,
        health::routes,
    ];
    let (router, paths) = groups
        .iter()
        .fold(OpenApiRouter::new(), |all, group| all.merge(group()))
        .split_for_parts();
    let mut document = openapi::complete(paths, state.0.http.public_url.to_string());
    let cors = cors(&state.0.http.embed_origins);
    let router = router
        .route_layer(middleware::from_fn_with_state(
            parameters::Known::of(&mut document),
            parameters::refuse_unknown,
        ))
        .layer(Extension(health::Document::new(&document)))
        .fallback(async || HttpError(Error::NotFound("route; /openapi.json lists them")))
        .method_not_allowed_fallback(async || HttpError(Error::Method))
        .layer(middleware::from_fn_with_state(
            state.clone(),
            hold::refuse_while_held,
        ))
        .layer(middleware::from_fn(stream::retry::keep_client_trying))
        .with_state(state);
    cors.into_iter().fold(router, Router::layer)
}

/// The API reads no cookie, so a site that calls it must bring a token.
fn cors(origins: &[String]) -> Option<CorsLayer> {
    let layer = CorsLayer::new()
        .allow_origin(AllowOrigin::list(
            origins.iter().filter_map(|origin| origin.parse().ok()),
        ))
        .allow_methods([
            Method::GET,
            Method::POST,
            Method::PUT,
            Method::PATCH,
            Method::DELETE,
        ])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([header::RETRY_AFTER, header::CONTENT_DISPOSITION, REQUEST_ID])
        .max_age(Duration::from_hours(2));
    (!origins.is_empty()).then_some(layer)
}
