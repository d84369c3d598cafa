//! The body of the `standard` format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value, value::RawValue};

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

/// One event in the `standard` format, ready to be written with `serde_json`.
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
    /// Written byte for byte.
    pub data: Option<&'a RawValue>,
}

impl Serialize for Envelope<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct FullActor<'a> {
            r#type: &'a str,
            id: &'a Option<String>,
            name: &'a Option<String>,
            email: &'a Option<String>,
            address: &'a Option<String>,
        }
        let Actor { kind, id, name, email, address } = self.actor;
        let actor = FullActor { r#type: kind.as_deref().unwrap_or("system"), id, name, email, address };

        let mut body = serializer.serialize_map(None)?;
        body.serialize_entry("id", self.id)?;
        body.serialize_entry("type", self.event_type)?;
        body.serialize_entry("occurredAt", &format_args!("{:.3}", self.occurred_at))?;
        body.serialize_entry("organization", self.organization)?;
        body.serialize_entry(self.resource_name, &self.resource)?;
        body.serialize_entry("actor", &actor)?;
        body.serialize_entry("data", &self.data)?;
        body.end()
    }
}
