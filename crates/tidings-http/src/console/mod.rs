//! The console: pages for customers and for the operator, rendered from `templates/`.
//!
//! It has no rules of its own. A handler gets its permit from the
//! [`PageContext`](context::PageContext), turns a form into the JSON that the API would take, calls
//! the same operation from the router's state, and shows the result. Every page works without the
//! script.

mod admission;
mod assets;
mod chart;
mod context;
mod customer;
mod diagnosis;
mod fields;
mod form;
mod guard;
mod health;
mod hold;
mod layout;
mod operator;
mod pasted;
mod site;
mod usage;
mod visit;
mod wording;

use std::sync::Arc;

use axum::{Router, middleware, routing::any};
use tidings_events::error::Error;

use crate::{
    problem::HttpError,
    state::{HttpState, Services},
};

/// The imports that most of the console's handlers need.
mod prelude {
    pub use std::sync::Arc;

    pub use askama::Template;
    pub use axum::{
        extract::State,
        response::Response,
        routing::{get, post},
    };
    pub use serde_json::json;
    pub use tidings_engine::EndpointType;
    pub use tidings_store::{Page, PageRequest, Scope};

    pub(super) use super::wording;
    pub use super::{context::PageContext, form::Form, layout::Confirmation};
    pub use crate::{
        api::parameters::{Path, parse_chosen_id},
        problem::HttpResult,
    };
    pub use tidings_events::error::{Error, Result};
    pub use tidings_operations::access::*;

    pub type Routes = axum::Router<crate::state::HttpState>;
}

/// Builds the routes under `/console`.
pub fn router(services: Arc<Services>) -> anyhow::Result<Router> {
    let site = site::Site::new(&services.http)?;
    let admission = Arc::new(admission::Admission::new(site, &services));

    let pages = Router::new()
        .merge(visit::routes())
        .merge(hold::routes())
        .nest(
            "/o/{organization}",
            customer::routes().merge(usage::routes()),
        )
        .nest("/operator", operator::routes().merge(usage::routes()))
        .route(
            "/{*unknown}",
            any(async || HttpError(Error::NotFound("page"))),
        )
        .method_not_allowed_fallback(async || HttpError(Error::MethodNotAllowed));

    let admit = middleware::from_fn_with_state(admission, admission::admit);
    let assets = assets::routes(services.settings.clone(), services.http.logo.clone());
    let add_security_headers =
        middleware::from_fn_with_state(services.http.clone(), guard::add_security_headers);
    // A layer applies only to the routes before it, so the assets are served without a page
    // context.
    let router = Router::new()
        .nest("/console", pages)
        .route("/console/", any(visit::home))
        .layer(admit)
        .with_state(HttpState(services))
        .merge(assets)
        .layer(add_security_headers);
    Ok(router)
}
