//! The `cloudevents` format: CloudEvents 1.0 in structured mode.
//!
//! Tidings accepts a little more than the official SDKs can read. That is put right here, so that it
//! also holds for the events that are already stored.

use tidings_core::{Data, events::CloudEvent};
use tidings_engine::DeliveryId;
use tidings_store::Event;

use super::descriptor::{Body, FormatDescriptor};

pub const FORMAT: FormatDescriptor = FormatDescriptor {
    batch_content_type: Some("application/cloudevents-batch+json"),
    ..FormatDescriptor::new("cloudevents", "CloudEvents 1.0", render)
};

/// Attributes of CloudEvents 0.3. Version 1.0 allows them as extensions, but the JavaScript SDK then
/// throws, or decodes data that is not encoded. So they are sent with an `x` before their names.
const RETIRED_ATTRIBUTES: [&str; 2] = ["schemaurl", "datacontentencoding"];

fn render(_: DeliveryId, event: &Event) -> Body<'_> {
    let mut cloud_event = CloudEvent::new(&event.id, &event.source, event.event_type.as_str());
    // Python has no year 0, and the attribute is optional.
    cloud_event.time =
        Some(event.time.to_portable()).filter(|time| !time.as_str().starts_with("0000"));
    cloud_event.subject = event.subject.clone();
    cloud_event.data = event.any_data();

    // Setting an extension fails only for its name, and the names were checked when the event was
    // read.
    if let Some(id) = &event.resource_id {
        let _ = cloud_event.set_extension("resourceid", id.as_str());
    }
    if let Some(attributes) = &event.context.cloud {
        cloud_event.data_content_type = attributes.data_content_type.clone();
        cloud_event.data_schema = attributes.data_schema.clone();
        for (name, value) in &attributes.extensions {
            let _ = cloud_event.set_extension(name, value.clone());
        }
    }
    let actor = event.context.actor.as_deref().cloned();
    cloud_event.set_actor(actor.unwrap_or_default());

    for name in RETIRED_ATTRIBUTES {
        if let Some(value) = cloud_event.remove_extension(name) {
            let _ = cloud_event.set_extension(&format!("x{name}"), value);
        }
    }
    correct_content_type(&mut cloud_event);

    Body {
        content_type: "application/cloudevents+json",
        ..Body::json(cloud_event.to_json(), event)
    }
}

/// Labels JSON data as JSON if its content type says otherwise. Under any other type, the JSON format
/// allows only a string as `data`.
fn correct_content_type(event: &mut CloudEvent) {
    let Some(data @ Data::Json(json)) = &event.data else {
        return;
    };
    let is_string = json.as_str().trim_ascii_start().starts_with('"');
    if !is_string && !data.is_json(event.data_content_type.as_deref()) {
        event.data_content_type = Some("application/json".into());
    }
}
