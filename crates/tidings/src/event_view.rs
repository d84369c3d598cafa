//! An event as callers read it, which is also what a filter's pointers lead into.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde::Serialize;
use tidings_core::{EventTime, JsonText, envelope, events::Extension};
use tidings_engine::{Time, routing::EventType};
use tidings_store::Event;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventView<'a> {
    sequence: i64,
    id: &'a str,
    source: &'a str,
    #[serde(rename = "type")]
    event_type: &'a EventType,
    time: &'a EventTime,
    received_at: Time,
    subject: Option<&'a str>,
    organization: &'a envelope::Organization,
    resource: Option<&'a envelope::Resource>,
    actor: ActorView<'a>,
    data: Option<&'a JsonText>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extensions: Option<&'a BTreeMap<String, Extension>>,
}

#[derive(Serialize)]
struct ActorView<'a> {
    r#type: &'a str,
    id: Option<&'a str>,
    name: Option<&'a str>,
    email: Option<&'a str>,
    address: Option<&'a str>,
}

impl<'a> EventView<'a> {
    fn of(event: &'a Event) -> Self {
        let (actor, cloud) = (event.context.actor.as_deref(), event.context.cloud.as_deref());
        let part = |pick: fn(&envelope::Actor) -> &Option<String>| actor.and_then(|actor| pick(actor).as_deref());
        Self {
            sequence: event.sequence,
            id: &event.id,
            source: &event.source,
            event_type: &event.event_type,
            time: &event.time,
            received_at: event.accepted_at,
            subject: event.subject.as_deref(),
            organization: &event.context.organization,
            resource: event.context.resource.as_deref(),
            actor: ActorView {
                r#type: part(|actor| &actor.kind).unwrap_or("system"),
                id: part(|actor| &actor.id),
                name: part(|actor| &actor.name),
                email: part(|actor| &actor.email),
                address: part(|actor| &actor.address),
            },
            data: event.data.as_ref(),
            data_content_type: cloud.and_then(|cloud| cloud.data_content_type.as_deref()),
            data_base64: event.binary_data.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)),
            extensions: cloud.map(|cloud| &cloud.extensions).filter(|extensions| !extensions.is_empty()),
        }
    }

    pub fn json(event: &'a Event) -> String {
        serde_json::to_string(&Self::of(event)).expect("its keys are strings")
    }
}
