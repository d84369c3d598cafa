//! Reading the events that an application publishes, in a request's body or in a row of its outbox.

use http::HeaderMap;
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::value::RawValue;
use tidings_core::{Data, EventTime, JsonText, envelope::Actor, events::CloudEvent};
use tidings_engine::{ResourceId, routing::EventType};
use utoipa::ToSchema;

use crate::{
    catalog::Catalog,
    draft::Draft,
    error::{Error, Findings, Result},
    idempotency::RequestKey,
    input::{NamedResource, Object, json},
    schema::Budget,
};

pub const MAX_BODY_BYTES: usize = 16 << 20;
pub const MAX_EVENT_BYTES: usize = 1 << 20;
const MAX_EVENTS: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewEvent {
    #[serde(rename = "type")]
    #[schema(value_type = String, min_length = 1, max_length = 255, example = "email_received")]
    event_type: EventType,
    /// Any JSON. Its bytes reach the receiver unchanged.
    #[serde(default, deserialize_with = "also_null")]
    #[schema(value_type = Value)]
    data: Option<JsonText>,
    /// A new UUID by default. The same `source` and `id` again is a duplicate, which is not stored or sent. With
    /// another `type` it is 409.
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
fn also_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<JsonText>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(|json| Some(json.into()))
}

/// How a request says that its body is to be read.
pub enum Form {
    /// An event or an array of them, each Tidings' own or a CloudEvent.
    Json,
    CloudEvent,
    CloudEventBatch,
    /// A CloudEvent's data, with its attributes in these headers.
    BinaryMode(HeaderMap),
}

pub struct Posted {
    pub drafts: Vec<Draft>,
    pub is_batch: bool,
    /// Of the body.
    pub bytes: usize,
    pub key: Option<RequestKey>,
}

impl Posted {
    pub fn one(draft: Draft, bytes: usize) -> Self {
        Self {
            drafts: vec![draft],
            is_batch: false,
            bytes,
            key: None,
        }
    }

    pub fn batch(drafts: Vec<Draft>, bytes: usize) -> Self {
        Self {
            drafts,
            is_batch: true,
            bytes,
            key: None,
        }
    }
}

pub fn events(body: &[u8], form: &Form, catalog: &Catalog, budget: &Budget) -> Result<Posted> {
    if let Form::BinaryMode(headers) = form {
        check_size(body)?;
        let draft = Draft::from_cloud_event(CloudEvent::from_binary_mode(headers, body)?)?;
        return Ok(Posted::one(draft.check(catalog, budget)?, body.len()));
    }
    let (text, read) = (json::text(body)?, |text| {
        event(text, form)?.check(catalog, budget)
    });
    match (form, text.trim_ascii_start().starts_with('[')) {
        (Form::CloudEvent, _) | (Form::Json, false) => Ok(Posted::one(read(text)?, body.len())),
        (_, false) => {
            json::object::<IgnoredAny>(text)?;
            Err(Error::invalid(
                Findings::WHOLE,
                "must be an array, or be sent as application/cloudevents+json",
            ))
        }
        (_, true) => {
            let items = json::items(text, MAX_EVENTS)?;
            let items = items
                .ok_or_else(|| Error::TooLarge("A batch may have at most 1,000 events".into()))?;
            let drafts = items
                .into_iter()
                .enumerate()
                .map(|(index, item)| read(item.get()).map_err(|error| error.at_index(index)));
            Ok(Posted::batch(drafts.collect::<Result<_>>()?, body.len()))
        }
    }
}

fn check_size(event: &[u8]) -> Result<()> {
    match event.len() {
        ..=MAX_EVENT_BYTES => Ok(()),
        size => Err(Error::TooLarge(format!(
            "An event may be at most 1 MiB, and this one is {size} bytes"
        ))),
    }
}

fn has_spec_version(text: &str) -> bool {
    #[derive(Deserialize)]
    struct Marked {
        #[serde(rename = "specversion")]
        _version: IgnoredAny,
    }
    text.contains("\"specversion\"") && serde_json::from_str::<Object<Marked>>(text).is_ok()
}

fn event(text: &str, form: &Form) -> Result<Draft> {
    check_size(text.as_bytes())?;
    if !matches!(form, Form::Json) || has_spec_version(text) {
        return Draft::from_cloud_event(CloudEvent::from_json(text.as_bytes())?);
    }
    let event: NewEvent = json::object(text)?;
    let actor = |Object(NewActor {
                     kind,
                     id,
                     name,
                     email,
                     address,
                 })| {
        Box::new(Actor {
            kind,
            id,
            name,
            email,
            address,
        })
    };
    Ok(Draft {
        id: event.id,
        source: event.source,
        subject: event.subject,
        time: event.time,
        resource: NamedResource::either([
            ("resourceId", event.resource_id),
            ("mailboxId", event.mailbox_id),
        ])?,
        actor: event.actor.map(actor),
        recipients: event.recipients.unwrap_or_default(),
        data: event.data.map(Data::Json),
        ..Draft::new(event.event_type)
    })
}
