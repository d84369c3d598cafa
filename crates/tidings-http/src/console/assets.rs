//! Serves the console's static files, which are built into the program: the style sheet, the script
//! and the icon.

use std::sync::LazyLock;

use axum::{Router, extract::RawQuery, http::header, routing::get};
use bytes::Bytes;
use tidings_operations::access::hash;
use tidings_pipeline::settings::CurrentSettings;

const STYLE: &str = concat!(
    include_str!("../../assets/base.css"),
    include_str!("../../assets/layout.css"),
    include_str!("../../assets/controls.css"),
    include_str!("../../assets/content.css"),
    include_str!("../../assets/chart.css"),
);
const SCRIPT: &str = include_str!("../../assets/console.js");
const ICON: &str = include_str!("../../assets/icon.svg");

/// A short hash of the style sheet and the script. Pages add it to an asset's URL as the query, so
/// that the asset can be cached for ever.
pub static VERSION: LazyLock<String> = LazyLock::new(|| {
    let digest = hash([STYLE, SCRIPT].concat().as_bytes());
    hex::encode(&digest[..6])
});

pub fn routes(current_settings: CurrentSettings) -> Router {
    let style = || STYLE.into();
    let script = || SCRIPT.into();
    let icon = move || {
        let settings = current_settings.get();
        // A brand has only ASCII letters, digits, `_` and `-`, so its first byte is a character
        // that needs no escaping.
        let initial = &settings.brand[..1];
        ICON.replace("@initial", initial).into()
    };

    Router::new()
        .merge(asset_route("console.css", "text/css; charset=utf-8", style))
        .merge(asset_route(
            "console.js",
            "text/javascript; charset=utf-8",
            script,
        ))
        .merge(asset_route("icon.svg", "image/svg+xml", icon))
}

fn asset_route(
    name: &str,
    content_type: &'static str,
    body: impl Fn() -> Bytes + Clone + Send + Sync + 'static,
) -> Router {
    let serve = async move |RawQuery(version): RawQuery| {
        // During an upgrade, a page from one node may ask another node for a version that it does
        // not have. That response must not be cached for long.
        let cache_control = if version.as_ref() == Some(&VERSION) {
            "max-age=31536000, immutable"
        } else {
            "max-age=60"
        };
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CACHE_CONTROL, cache_control),
        ];
        (headers, body())
    };
    Router::new().route(&format!("/console/assets/{name}"), get(serve))
}
