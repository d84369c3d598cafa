//! Masking the URLs in a stored JSON document.

use serde_json::Value;
use tidings_engine::destination::masking::mask;

/// Returns the document with the URLs at these JSON pointers masked, or `None` if that changes
/// nothing.
pub(super) fn mask_urls_at(json: &[u8], pointers: &[&str]) -> Option<String> {
    let mut document: Value = serde_json::from_slice(json).ok()?;

    let mut has_changed = false;
    for pointer in pointers {
        if let Some(Value::String(url)) = document.pointer_mut(pointer) {
            let masked = mask(url);
            has_changed |= masked != *url;
            *url = masked;
        }
    }
    has_changed.then(|| document.to_string())
}
