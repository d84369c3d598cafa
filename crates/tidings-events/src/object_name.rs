//! The names by which people know the objects that `system.` events are about.

use serde_json::Value;
use tidings_engine::destination::masking;

/// Names an endpoint by its URL, less the query and the fragment. A secret in the path is masked.
pub fn endpoint_name(url: &str) -> String {
    let end = url.find(['?', '#']).unwrap_or(url.len());
    let before_query = &url[..end];
    // An event holds a note in place of a URL that is too long.
    if !before_query.contains("://") {
        return before_query.into();
    }
    masking::mask(before_query)
}

/// Returns the field that holds the name of an object of this kind. Plans and event types have
/// none, since their ids are their names.
pub fn field_of(kind: &str) -> Option<&'static str> {
    match kind {
        "endpoint" => Some("url"),
        "key" | "source" | "organization" => Some("name"),
        _ => None,
    }
}

/// Makes an object's name of the value in its [naming field](field_of).
pub fn from_field(kind: &str, value: &Value) -> Option<String> {
    let text = value.as_str().filter(|text| !text.is_empty())?;
    if kind == "endpoint" {
        Some(endpoint_name(text))
    } else {
        Some(text.into())
    }
}

/// Finds the name of the object of this kind in the data of a `system.` event.
pub fn in_data(kind: &str, data: &str) -> Option<String> {
    let field = field_of(kind)?;
    let data: Value = serde_json::from_str(data).ok()?;
    from_field(kind, &data[kind][field])
}
