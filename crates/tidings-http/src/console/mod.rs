//! The console: pages for customers and for the operator, rendered from `templates/`.
//!
//! It has no rules of its own. A handler gets its permit from the [`Frame`](frame::Frame), turns a
//! form into the JSON that the API would take, calls the same operation, and shows the result.
//! Every page works without the script.

mod admission;
mod assets;
mod chart;
mod customer;
mod fields;
mod form;
mod frame;
mod guard;
mod health;
mod hold;
mod layout;
mod operator;
mod site;
mod visit;
mod wording;

use std::sync::Arc;

use axum::{Router, middleware, routing::any};
use tidings_events::error::Error;

use crate::{problem::HttpError, state::Services};

/// The imports that most of the console's handlers need.
mod prelude {
    pub use askama::Template;
    pub use axum::{
        response::Response,
        routing::{get, post},
    };
    pub use serde_json::json;
    pub use tidings_store::{Page, PageRequest, Scope};

    pub(super) use super::wording;
    pub use super::{form::Form, frame::Frame, layout::Notice};
    pub use crate::{
        api::parameters::{Path, parse_chosen_id},
        problem::HttpResult,
    };
    pub use tidings_events::error::{Error, Result};
    pub use tidings_operations::access::*;

    pub type Routes = axum::Router;
}

/// Builds the routes under `/console`.
pub fn router(services: Arc<Services>) -> anyhow::Result<Router> {
    let site = Arc::new(site::Site::new(services)?);

    let pages = Router::new()
        .merge(visit::routes())
        .merge(hold::routes())
        .nest("/o/{organization}", customer::routes())
        .nest("/operator", operator::routes())
        .route(
            "/{*unknown}",
            any(async || HttpError(Error::NotFound("page"))),
        )
        .method_not_allowed_fallback(async || HttpError(Error::MethodNotAllowed));

    let admit = middleware::from_fn_with_state(site.clone(), admission::admit);
    let assets = assets::routes(&site);
    let add_security_headers = middleware::from_fn_with_state(site, guard::add_security_headers);
    // A layer applies only to the routes before it, so the assets are served without a frame.
    let router = Router::new()
        .nest("/console", pages)
        .route("/console/", any(visit::home))
        .layer(admit)
        .merge(assets)
        .layer(add_security_headers);
    Ok(router)
}
