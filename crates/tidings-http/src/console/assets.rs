//! The style sheet, the script and the icon.

use std::sync::LazyLock;

use axum::{Router, extract::RawQuery, http::header, routing::get};
use bytes::Bytes;
use tidings_operations::access::hash;

use super::site::Site;

const STYLE: &str = concat!(
    include_str!("../../assets/base.css"),
    include_str!("../../assets/layout.css"),
    include_str!("../../assets/controls.css"),
    include_str!("../../assets/content.css"),
    include_str!("../../assets/chart.css"),
);
const SCRIPT: &str = include_str!("../../assets/console.js");

/// The query of an asset's URL, with which it may be kept for ever.
pub static VERSION: LazyLock<String> =
    LazyLock::new(|| hex::encode(&hash([STYLE, SCRIPT].concat().as_bytes())[..6]));

pub fn routes(site: &Site) -> Router {
    let services = site.services.clone();
    // A brand is ASCII letters, digits, `_` and `-`.
    let icon = move || {
        include_str!("../../assets/icon.svg")
            .replace("@initial", &services.settings.get().brand[..1])
            .into()
    };
    Router::new()
        .merge(asset("console.css", "text/css; charset=utf-8", || {
            STYLE.into()
        }))
        .merge(asset(
            "console.js",
            "text/javascript; charset=utf-8",
            || SCRIPT.into(),
        ))
        .merge(asset("icon.svg", "image/svg+xml", icon))
}

fn asset(
    name: &str,
    content_type: &'static str,
    body: impl Fn() -> Bytes + Clone + Send + Sync + 'static,
) -> Router {
    let serve = async move |RawQuery(version): RawQuery| {
        // During an upgrade, a page from one node may ask another.
        let caching = if version.as_ref() == Some(&VERSION) {
            "max-age=31536000, immutable"
        } else {
            "max-age=60"
        };
        (
            [
                (header::CONTENT_TYPE, content_type),
                (header::CACHE_CONTROL, caching),
            ],
            body(),
        )
    };
    Router::new().route(&format!("/console/assets/{name}"), get(serve))
}
