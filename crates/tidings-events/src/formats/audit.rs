//! The `audit` format: an event's audit entry without its hash, for a customer's SIEM.

use serde_json::json;
use tidings_engine::DeliveryId;
use tidings_store::Event;

use super::{Body, FormatDescriptor};
use crate::audit::{EntryView, entry_of};

pub const FORMAT: FormatDescriptor = FormatDescriptor {
    carries_audit_entries: true,
    batch_content_type: Some("application/json"),
    ..FormatDescriptor::new("audit", "Audit: the audit log's entries", render)
};

fn render(_: DeliveryId, event: &Event) -> Body<'_> {
    // An entry gets its hash only when it joins the chain, which may be after it has been sent.
    let mut entry = json!(EntryView::new(entry_of(event)));
    if let Some(fields) = entry.as_object_mut() {
        fields.shift_remove("hash");
    }
    Body::json(entry.to_string().into_bytes(), event)
}
