//! A delivery's body. It is not stored: sending and history both render it from the event, and get the same bytes.

use tidings_core::envelope::{Actor, Envelope};
use tidings_engine::Format;
use tidings_store::{Delivery, Event};

pub fn render(delivery: &Delivery, event: &Event) -> Vec<u8> {
    let (context, nobody) = (&event.context, Actor::default());
    let mut body = Vec::with_capacity(event.data.as_ref().map_or(0, |data| data.get().len()) + 512);
    match delivery.format {
        Format::Standard => {
            let envelope = Envelope {
                id: &event.id,
                event_type: event.event_type.as_str(),
                occurred_at: event.time.timestamp(),
                organization: &context.organization,
                resource_name: &context.resource_name,
                resource: context.resource.as_deref(),
                actor: context.actor.as_deref().unwrap_or(&nobody),
                data: event.data.as_deref(),
            };
            serde_json::to_writer(&mut body, &envelope).expect("an envelope has only string keys");
        }
    }
    body
}
