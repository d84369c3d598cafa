//! The `cloudevents` format: CloudEvents 1.0 in structured mode.

use tidings_core::events::CloudEvent;
use tidings_engine::DeliveryId;
use tidings_store::Event;

use super::descriptor::{Body, FormatDescriptor};

pub const FORMAT: FormatDescriptor =
    FormatDescriptor::new("cloudevents", "CloudEvents 1.0", render);

fn render(_: DeliveryId, event: &Event) -> Body<'_> {
    let mut cloud_event = CloudEvent::new(&event.id, &event.source, event.event_type.as_str());
    cloud_event.time = Some(event.time.clone());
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

    Body {
        content_type: "application/cloudevents+json",
        ..Body::json(cloud_event.to_json(), event)
    }
}
