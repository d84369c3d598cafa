//! The HTTP API. A handler states its route, its permit and its types, and calls one operation.
//!
//! The types of request bodies and query parameters live beside their routes, and are converted to
//! the commands and queries that operations take. The doc comments on those types and on the
//! handlers are the text of the OpenAPI document.
//!
//! Routes and the OpenAPI document are built from the same declarations, so neither can have what
//! the other lacks.

pub mod audit;
pub mod body;
mod clock;
pub(crate) mod deliveries;
mod erasures;
mod event_types;
mod events;
mod health;
mod hold;
pub(crate) mod inbox;
mod inbox_subscriptions;
mod keys;
mod list;
mod lookup;
mod metrics;
mod openapi;
mod organizations;
pub mod parameters;
mod permits;
mod plans;
mod pull;
mod replays;
mod resources;
mod screening;
mod sessions;
mod sources;
pub(crate) mod stream;
mod streamed;
pub(crate) mod usage;
pub(crate) mod webhooks;
mod words;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    http::{Method, header},
    middleware,
};
use tidings_events::error::Error;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use utoipa_axum::router::OpenApiRouter;

pub use self::stream::server_sent_events::ServerSentEvents;
use crate::{
    listener::REQUEST_ID,
    problem::HttpError,
    state::{HttpState, Services},
};

/// How long a browser may cache the response to a CORS preflight request.
const PREFLIGHT_MAX_AGE: Duration = Duration::from_hours(2);

/// The imports that most route files need.
mod prelude {
    pub use std::sync::Arc;

    pub use axum::{Json, extract::State, http::StatusCode};
    pub use tidings_events::error::Result;
    pub use tidings_operations::access::*;
    pub use utoipa_axum::routes;

    pub use super::{
        body::{Body, NoFields, Saved},
        list::{List, Paging},
        parameters::{Path, Query, parse_chosen_id},
    };
    pub use crate::problem::HttpResult;

    pub type Routes = utoipa_axum::router::OpenApiRouter<crate::state::HttpState>;
}

/// Builds the API's router, which also serves the OpenAPI document.
pub fn router(services: Arc<Services>) -> Router {
    let (router, mut declared) = all_routes().split_for_parts();
    let (document_route, document_declared) = health::document_route().split_for_parts();
    declared.merge(document_declared);
    let mut document = openapi::complete(declared, services.http.public_url.to_string());
    let cors = cors_layer(&services.http.embed_origins);

    let state = HttpState(services);
    let screening = screening::Screening {
        state: state.clone(),
        known_parameters: parameters::KnownParameters::of(&mut document),
    };
    let router = router
        .merge(document_route.layer(Extension(health::OpenApiJson::new(&document))))
        .fallback(async || HttpError(Error::NotFound("route; /openapi.json lists them")))
        .method_not_allowed_fallback(async || HttpError(Error::MethodNotAllowed))
        .layer(middleware::from_fn_with_state(
            Arc::new(screening),
            screening::screen,
        ))
        .with_state(state);

    match cors {
        Some(cors) => router.layer(cors),
        None => router,
    }
}

fn all_routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new()
        .merge(events::routes())
        .merge(stream::routes())
        .merge(lookup::routes())
        .merge(inbox::routes())
        .merge(inbox_subscriptions::routes())
        .merge(audit::routes())
        .merge(erasures::routes())
        .merge(webhooks::routes())
        .merge(deliveries::routes())
        .merge(pull::routes())
        .merge(replays::routes())
        .merge(resources::routes())
        .merge(sources::routes())
        .merge(event_types::routes())
        .merge(organizations::routes())
        .merge(plans::routes())
        .merge(usage::routes())
        .merge(keys::routes())
        .merge(sessions::routes())
        .merge(hold::routes())
        .merge(clock::routes())
        .merge(metrics::routes())
        .merge(health::routes())
}

/// Lets the sites at `origins` call the API from a browser. Returns `None` if there are none.
///
/// The API reads no cookie, so a site that calls it must bring a token.
fn cors_layer(origins: &[String]) -> Option<CorsLayer> {
    if origins.is_empty() {
        return None;
    }

    let origins = origins.iter().filter_map(|origin| origin.parse().ok());
    let layer = CorsLayer::new()
        .allow_origin(AllowOrigin::list(origins))
        .allow_methods([
            Method::GET,
            Method::POST,
            Method::PUT,
            Method::PATCH,
            Method::DELETE,
        ])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([header::RETRY_AFTER, header::CONTENT_DISPOSITION, REQUEST_ID])
        .max_age(PREFLIGHT_MAX_AGE);
    Some(layer)
}
