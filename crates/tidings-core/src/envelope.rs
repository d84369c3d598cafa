//! The body of the `standard` format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Data, json::Object};

/// The customer to whom an event belongs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Organization {
    /// Its id.
    pub id: String,
    /// Its name when the event was accepted.
    pub name: String,
    /// Its slug when the event was accepted.
    pub slug: String,
}

/// The thing in an organization that an event concerns, such as a mailbox or a project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// Its id, unique within the organization.
    pub id: String,
    /// Its name when the event was accepted.
    pub name: String,
    /// Written beside `id` and `name`.
    #[serde(flatten)]
    pub attributes: Map<String, Value>,
}

/// Who or what caused an event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// Such as `user`. In an envelope, none is written as `system`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Its id in the publishing application.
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
    /// Written in UTC with milliseconds.
    pub occurred_at: Timestamp,
    /// Whose event it is.
    pub organization: &'a Organization,
    /// The key under which the resource is written, such as `mailbox`.
    pub resource_name: &'a str,
    /// What it concerns.
    pub resource: Option<&'a Resource>,
    /// Who caused it.
    pub actor: &'a Actor,
    /// JSON is written byte for byte. Binary data is `"data": null` followed by `dataBase64`.
    pub data: Option<&'a Data>,
}

impl Envelope<'_> {
    /// The body: compact, with its keys in the order of these fields.
    pub fn to_json(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct FullActor<'a> {
            r#type: &'a str,
            id: &'a Option<String>,
            name: &'a Option<String>,
            email: &'a Option<String>,
            address: &'a Option<String>,
        }
        let Actor {
            kind,
            id,
            name,
            email,
            address,
        } = self.actor;

        let mut body = Object::around(self.data);
        body.member("id", self.id);
        body.member("type", self.event_type);
        body.member("occurredAt", format_args!("{:.3}", self.occurred_at));
        body.member("organization", self.organization);
        body.member(self.resource_name, self.resource);
        body.member(
            "actor",
            FullActor {
                r#type: kind.as_deref().unwrap_or("system"),
                id,
                name,
                email,
                address,
            },
        );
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
