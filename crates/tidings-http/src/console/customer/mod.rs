//! An organization's pages, for its users and for an operator who has opened it.

mod audit;
pub mod catalog;
mod deliveries;
mod endpoint_form;
mod endpoints;
mod events;
mod inbox;
mod replays;

use super::prelude::*;

/// The organization in a path, which the frame has already seen to.
type Named = String;

pub fn routes() -> Routes {
    let groups = [
        endpoints::routes,
        endpoint_form::routes,
        deliveries::routes,
        replays::routes,
        events::routes,
        inbox::routes,
        audit::routes,
        catalog::routes,
    ];
    groups
        .iter()
        .fold(Routes::new().route("/", get(home)), |all, group| {
            all.merge(group())
        })
}

async fn home(frame: Frame) -> Response {
    frame.go(frame.tabs().first().map_or("catalog", |tab| tab.path), None)
}
