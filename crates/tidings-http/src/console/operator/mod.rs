//! The operator's pages.

mod event_types;
mod keys;
mod organizations;
mod overview;
mod plans;

use super::prelude::*;

pub fn routes() -> Routes {
    let groups = [
        overview::routes,
        organizations::routes,
        plans::routes,
        event_types::routes,
        keys::routes,
    ];
    let home = get(async |frame: Frame| frame.go("overview", None));
    groups
        .iter()
        .fold(Routes::new().route("/", home), |all, group| {
            all.merge(group())
        })
}

/// A `PUT` would also change one that exists, which is not what a form for a new one means.
fn require_new<T>(field: &str, found: Result<T>) -> Result<()> {
    match found {
        Ok(_) => Err(Error::invalid(field, "is taken")),
        Err(Error::NotFound(_)) => Ok(()),
        Err(other) => Err(other),
    }
}
