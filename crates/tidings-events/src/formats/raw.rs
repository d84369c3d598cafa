//! The `raw` format: the event's data alone, under the content type that it was published with.

use tidings_engine::DeliveryId;
use tidings_store::Event;

use super::descriptor::{Body, FormatDescriptor};

pub const FORMAT: FormatDescriptor = FormatDescriptor::new("raw", "Raw: the data alone", render);

fn render(_: DeliveryId, event: &Event) -> Body<'_> {
    let attributes = event.context.cloud.as_ref();
    let published_type = attributes.and_then(|attributes| attributes.data_content_type.as_deref());

    let data = event.any_data();
    let is_json = data
        .as_ref()
        .is_some_and(|data| data.is_json(published_type));
    let default_type = if is_json {
        "application/json"
    } else {
        "application/octet-stream"
    };
    let bytes = data.map(|data| data.to_bytes(published_type).into());

    Body {
        bytes: bytes.unwrap_or_default(),
        content_type: published_type.unwrap_or(default_type),
        is_json,
        event_name: event.event_type.as_str(),
    }
}
