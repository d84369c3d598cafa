//! The `standard` format: the data in an envelope that names its organization, resource and actor.

use tidings_core::envelope::{Actor, Envelope};
use tidings_engine::DeliveryId;
use tidings_store::Event;

use super::descriptor::{Body, FormatDescriptor};

pub const FORMAT: FormatDescriptor = FormatDescriptor {
    batch_content_type: Some("application/json"),
    ..FormatDescriptor::new(
        "standard",
        "Standard: the data, with its organization and actor",
        render,
    )
};

pub(super) fn render(_: DeliveryId, event: &Event) -> Body<'_> {
    let context = &event.context;
    let no_actor = Actor::default();
    let data = event.any_data();

    let envelope = Envelope {
        id: &event.id,
        event_type: event.event_type.as_str(),
        occurred_at: event.time.timestamp(),
        organization: &context.organization,
        resource_name: &context.resource_name,
        resource: context.resource.as_deref(),
        actor: context.actor.as_deref().unwrap_or(&no_actor),
        data: data.as_ref(),
    };
    Body::json(envelope.to_json(), event)
}
