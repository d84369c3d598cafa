//! Submitting the settings form of the endpoint `e`.

use super::{Browser, shown_field};
use crate::harness::ApiResponse;

pub const SETTINGS_PAGE: &str = "/o/acme/endpoints/e/settings";
pub const URL: &str = "http://127.0.0.1:1/";

/// Submits the form of `page`, with `edits` beside or in place of a new endpoint's values.
pub async fn save(user: &Browser, page: &str, edits: &[(&str, &str)]) -> ApiResponse {
    let mut form = vec![
        ("shown", shown_field(page)),
        ("url", URL),
        ("eventTypes", "*"),
        ("format", "standard"),
        ("signatures", "standard"),
        ("maxConcurrency", "64"),
    ];
    form.retain(|(name, _)| edits.iter().all(|(edited, _)| edited != name));
    form.extend(edits);
    user.submit(SETTINGS_PAGE, &form).await
}
