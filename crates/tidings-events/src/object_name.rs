//! The names by which people know the objects that `system.` events are about.

use serde_json::Value;
use tidings_engine::destination::masking;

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
        Some(masking::mask_without_query(text))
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
