//! The body of `POST /api/events`.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tidings_core::{EventTime, envelope::Actor};
use tidings_engine::{ResourceId, routing::EventType};
use utoipa::ToSchema;

use super::Draft;
use crate::{
    catalog::Catalog,
    error::{Error, Result},
    input::{self, Object, json},
};

pub const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_EVENT_BYTES: usize = 1 << 20;
const MAX_EVENTS: usize = 1000;
const MAX_DEPTH: usize = 100;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewEvent {
    #[serde(rename = "type")]
    #[schema(value_type = String, min_length = 1, max_length = 255, example = "email_received")]
    event_type: EventType,
    /// Any JSON. Its bytes reach the receiver unchanged.
    #[serde(default, deserialize_with = "also_null")]
    #[schema(value_type = Value)]
    data: Option<Box<RawValue>>,
    /// A new UUID by default. The same `source` and `id` again is a duplicate, which is not stored or sent.
    #[schema(min_length = 1, max_length = 255)]
    id: Option<String>,
    #[schema(min_length = 1, max_length = 2048)]
    source: Option<String>,
    #[schema(min_length = 1, max_length = 255)]
    subject: Option<String>,
    /// When it happened; now by default.
    #[schema(value_type = Option<String>, format = DateTime)]
    time: Option<EventTime>,
    #[schema(value_type = Option<String>)]
    resource_id: Option<ResourceId>,
    /// Another name for `resourceId`.
    #[schema(value_type = Option<String>)]
    mailbox_id: Option<ResourceId>,
    #[schema(value_type = Option<NewActor>)]
    actor: Option<Object<NewActor>>,
    /// Ids of the users whom it concerns. Never sent to a receiver.
    #[schema(max_items = 1000)]
    recipients: Option<Vec<String>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Actor)]
struct NewActor {
    /// `system` by default.
    #[serde(rename = "type")]
    kind: Option<String>,
    id: Option<String>,
    name: Option<String>,
    email: Option<String>,
    address: Option<String>,
}

/// Keeps `"data": null` apart from no data.
fn also_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(deserializer).map(Some)
}

pub struct Posted {
    pub drafts: Vec<Draft>,
    pub is_batch: bool,
}

pub fn events(body: &[u8], catalog: &Catalog) -> Result<Posted> {
    let text = json::text(body)?;
    if !text.trim_ascii_start().starts_with('[') {
        return Ok(Posted { drafts: vec![event(text, catalog)?], is_batch: false });
    }
    let items = json::items(text, MAX_EVENTS)?;
    let items = items.ok_or_else(|| Error::TooLarge("A batch may have at most 1,000 events".into()))?;
    let read = |(index, item): (usize, &RawValue)| event(item.get(), catalog).map_err(|error| error.at_index(index));
    Ok(Posted { drafts: items.into_iter().enumerate().map(read).collect::<Result<_>>()?, is_batch: true })
}

fn event(text: &str, catalog: &Catalog) -> Result<Draft> {
    if text.len() > MAX_EVENT_BYTES {
        return Err(Error::TooLarge(format!("An event may be at most 1 MiB, and this one is {} bytes", text.len())));
    }
    let event: NewEvent = json::object(text)?;
    // The event itself is the first level.
    if event.data.as_ref().is_some_and(|data| json::depth(data.get()) >= MAX_DEPTH) {
        return Err(Error::invalid("data", "must not nest the event more than 100 levels deep"));
    }
    let actor =
        |Object(NewActor { kind, id, name, email, address })| Box::new(Actor { kind, id, name, email, address });
    let draft = Draft {
        id: event.id,
        source: event.source,
        subject: event.subject,
        time: event.time,
        resource: input::either_name(event.resource_id, event.mailbox_id)?,
        actor: event.actor.map(actor),
        recipients: event.recipients.unwrap_or_default(),
        data: event.data.map(Into::into),
        ..Draft::new(event.event_type)
    };
    draft.check(catalog)
}
