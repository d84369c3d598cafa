//! The body of the `standard` format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Data, object::ObjectWriter};

/// The customer to whom an event belongs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Organization {
    /// The organization's id.
    pub id: String,
    /// The organization's name when the event was accepted.
    pub name: String,
    /// The organization's slug when the event was accepted.
    pub slug: String,
}

/// The thing in an organization that an event concerns, such as a mailbox or a project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// The resource's id, unique within the organization.
    pub id: String,
    /// The resource's name when the event was accepted.
    pub name: String,
    /// Further fields, which are written beside `id` and `name`.
    #[serde(flatten)]
    pub attributes: Map<String, Value>,
}

/// Who or what caused an event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// The kind of actor, such as `user`. In an envelope, `None` is written as `system`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The actor's id in the publishing application.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// A name to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A person's e-mail address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    /// The address of an actor that is not a person, such as a mailbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

/// One event in the `standard` format. The format is closed: it will gain no field.
///
/// [`parse_any_webhook_body`](crate::webhooks::parse_any_webhook_body) reads it.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    /// The event's id.
    pub id: &'a str,
    /// The event's type.
    pub event_type: &'a str,
    /// When the event happened. It is written in UTC with milliseconds.
    pub occurred_at: Timestamp,
    /// The organization to which the event belongs.
    pub organization: &'a Organization,
    /// The key under which the resource is written, such as `mailbox`.
    pub resource_name: &'a str,
    /// The resource that the event concerns.
    pub resource: Option<&'a Resource>,
    /// Who or what caused the event.
    pub actor: &'a Actor,
    /// The event's data. JSON is written byte for byte. Binary data is `"data": null` followed by
    /// `dataBase64`.
    pub data: Option<&'a Data>,
}

/// An [`Actor`] as the envelope has it: with every field, and with null for one that has no value.
#[derive(Serialize)]
struct EnvelopeActor<'a> {
    r#type: &'a str,
    id: &'a Option<String>,
    name: &'a Option<String>,
    email: &'a Option<String>,
    address: &'a Option<String>,
}

impl Envelope<'_> {
    /// Returns the body, which is compact and has its keys in the order of this struct's fields.
    pub fn to_json(&self) -> Vec<u8> {
        let actor = EnvelopeActor {
            r#type: self.actor.kind.as_deref().unwrap_or("system"),
            id: &self.actor.id,
            name: &self.actor.name,
            email: &self.actor.email,
            address: &self.actor.address,
        };

        let mut body = ObjectWriter::with_room_for(self.data);
        body.member("id", self.id);
        body.member("type", self.event_type);
        body.member("occurredAt", format_args!("{:.3}", self.occurred_at));
        body.member("organization", self.organization);
        body.member(self.resource_name, self.resource);
        body.member("actor", actor);
        match self.data {
            Some(Data::Json(json)) => body.verbatim("data", json),
            Some(Data::Binary(bytes)) => {
                body.member("data", ());
                body.base64("dataBase64", bytes);
            }
            None => body.member("data", ()),
        }
        body.finish()
    }
}
