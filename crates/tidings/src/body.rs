//! A delivery's body. It is not stored: sending and history both render it from the event, and get
//! the same bytes.

use std::num::NonZeroI32;

use base64::prelude::*;
use jiff::tz::Offset;
use tidings_core::{
    Data,
    envelope::{Actor, Envelope},
    events::CloudEvent,
    webhooks::{NewDelivery, TrackerEvent},
};
use tidings_engine::{DeliveryId, Format};
use tidings_store::{Delivery, Event};

pub struct Body<'a> {
    pub bytes: Vec<u8>,
    pub content_type: &'a str,
    pub is_json: bool,
    /// What the body calls the event.
    pub event_name: &'a str,
    /// Whose event it is, which most formats do not say themselves.
    pub organization_id: &'a str,
}

pub fn render<'a>(delivery: &Delivery, event: &'a Event) -> Body<'a> {
    render_as(delivery.format, delivery.id, event)
}

pub fn render_as(format: Format, id: DeliveryId, event: &Event) -> Body<'_> {
    let json = |bytes, content_type| Body {
        bytes,
        content_type,
        is_json: true,
        event_name: event.event_type.as_str(),
        organization_id: &event.context.organization.id,
    };
    match format {
        Format::Standard => json(standard(event), "application/json"),
        Format::CloudEvents => json(cloud_event(event).to_json(), "application/cloudevents+json"),
        Format::Tracker => match tracker(id, event) {
            Some((name, bytes)) => Body {
                event_name: name.name(),
                ..json(bytes, "application/json")
            },
            // Routing gives this format no other type, but a time in the year 0 may have no form in
            // the zone.
            None => json(standard(event), "application/json"),
        },
        Format::Raw => {
            let (data, given) = (
                event.any_data(),
                event
                    .context
                    .cloud
                    .as_ref()
                    .and_then(|cloud| cloud.data_content_type.as_deref()),
            );
            let is_json = data.as_ref().is_some_and(|data| data.is_json(given));
            let content_type = given.unwrap_or(if is_json {
                "application/json"
            } else {
                "application/octet-stream"
            });
            Body {
                is_json,
                ..json(
                    data.map(|data| data.to_bytes(given).into())
                        .unwrap_or_default(),
                    content_type,
                )
            }
        }
    }
}

fn standard(event: &Event) -> Vec<u8> {
    let (context, nobody, data) = (&event.context, Actor::default(), event.any_data());
    let envelope = Envelope {
        id: &event.id,
        event_type: event.event_type.as_str(),
        occurred_at: event.time.timestamp(),
        organization: &context.organization,
        resource_name: &context.resource_name,
        resource: context.resource.as_deref(),
        actor: context.actor.as_deref().unwrap_or(&nobody),
        data: data.as_ref(),
    };
    envelope.to_json()
}

fn cloud_event(event: &Event) -> CloudEvent {
    let mut cloud_event = CloudEvent::new(&event.id, &event.source, event.event_type.as_str());
    (cloud_event.time, cloud_event.subject, cloud_event.data) = (
        Some(event.time.clone()),
        event.subject.clone(),
        event.any_data(),
    );
    let mut extensions = Vec::from_iter(
        event
            .resource_id
            .as_ref()
            .map(|id| ("resourceid", id.as_str().into())),
    );
    if let Some(cloud) = &event.context.cloud {
        (cloud_event.data_content_type, cloud_event.data_schema) =
            (cloud.data_content_type.clone(), cloud.data_schema.clone());
        extensions.extend(
            cloud
                .extensions
                .iter()
                .map(|(name, value)| (&**name, value.clone())),
        );
    }
    for (name, value) in extensions {
        // The names were checked when the event was read.
        let _ = cloud_event.set_extension(name, value);
    }
    cloud_event.set_actor(event.context.actor.as_deref().cloned().unwrap_or_default());
    cloud_event
}

fn tracker(id: DeliveryId, event: &Event) -> Option<(TrackerEvent, Vec<u8>)> {
    // The format has no place for binary data but `data` itself.
    let data = match event.any_data() {
        Some(Data::Json(json)) => Some(json),
        Some(Data::Binary(bytes)) => {
            tidings_core::JsonText::encode(&BASE64_STANDARD.encode(bytes)).ok()
        }
        None => None,
    };
    let mut body = NewDelivery::new(
        TrackerEvent::from_event_type(event.event_type.as_str())?,
        data,
    );
    (body.id, body.sent_at) = (id.to_string(), event.time.timestamp());
    let offset = Offset::from_seconds(event.context.utc_offset.map_or(0, NonZeroI32::get)).ok()?;
    Some((body.event, body.to_json(&offset.to_time_zone()).ok()?))
}
