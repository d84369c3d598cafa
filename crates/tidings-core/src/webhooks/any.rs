//! Reads a body as an event, whichever format its sender uses.

use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::WebhookDelivery;
use crate::{
    Error,
    envelope::{Actor, Organization, Resource},
    event_model::{CloudEvent, EventData, data::Id},
    object::Members,
    standard,
};

/// The event in a request, with whatever else its format carries.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Received {
    /// The event, with its data byte for byte.
    pub event: CloudEvent,
    /// The event's organization. Only the `standard` envelope has one.
    pub organization: Option<Organization>,
    /// The event's resource. Only the `standard` envelope has one. Its id is also the event's
    /// extension `resourceid`.
    pub resource: Option<Resource>,
}

impl Received {
    fn event_only(event: CloudEvent) -> Self {
        Self {
            event,
            organization: None,
            resource: None,
        }
    }
}

/// Reads a body of any of these formats as an event, so that a receiver keeps working when its
/// sender changes format. Verify the body first.
///
/// | Format | Known by | Becomes |
/// | --- | --- | --- |
/// | A CloudEvent | `specversion` | Itself |
/// | A Tracker's delivery | `event` and no `type` | As [`event_from_webhook_delivery`](crate::events::event_from_webhook_delivery) makes it |
/// | The `standard` envelope | `occurredAt` | Its actor and its resource's id are extensions |
/// | `{"id", "type", "timestamp", "data"}` | Neither | `timestamp` is its time |
///
/// `source` is for the formats that have none. The data of a type in the catalogue is checked;
/// other types pass.
///
/// ```
/// let body = br#"{"id": "d1", "event": "issue.deleted", "sent_at": "2026-10-29T20:10:36+01:00",
///                 "data": {"issue": {"key": "ACME-7", "title": "Old"}, "actor": null}}"#;
/// let event = tidings_core::webhooks::parse_any_webhook_body(body, "https://tracker.example")?;
/// assert_eq!(
///     (&*event.event_type, event.subject.as_deref()),
///     ("tracker.issue.deleted", Some("ACME-7"))
/// );
/// # Ok::<(), tidings_core::Error>(())
/// ```
pub fn parse_any_webhook_body(body: &[u8], source: &str) -> Result<CloudEvent, Error> {
    parse_any_webhook_request(body, &HeaderMap::new(), source).map(|received| received.event)
}

/// Reads a request as [`parse_any_webhook_body`] reads a body, but a body with no id takes that of
/// the `webhook-id` header, and a `standard` envelope's organization and resource are returned too.
pub fn parse_any_webhook_request(
    body: &[u8],
    headers: &HeaderMap,
    source: &str,
) -> Result<Received, Error> {
    let members = Members::parse(body)?;
    let received = if members.has("specversion") {
        Received::event_only(CloudEvent::from_members(members)?)
    } else if members.has("event") && !members.has("type") {
        // Reading a delivery checks its data, so the check below is not needed.
        let (delivery, data) = WebhookDelivery::from_members(members)?;
        let event = delivery.to_cloud_event(source, data)?;
        return Ok(Received::event_only(event));
    } else {
        parse_standard_webhook(members, headers, source)?
    };

    if EventData::TYPES.contains(&received.event.event_type.as_str()) {
        received.event.typed_data()?;
    }
    Ok(received)
}

/// Reads the `standard` envelope, or the plain `{"id", "type", "timestamp", "data"}`.
fn parse_standard_webhook(
    mut members: Members<'_>,
    headers: &HeaderMap,
    source: &str,
) -> Result<Received, Error> {
    let event_type: String = members.required("type")?;
    let id = match members.optional::<Id>("id")? {
        Some(id) => id.to_string(),
        None => id_from_header(headers)?,
    };
    let mut event = CloudEvent::new(id, source, event_type);
    event.data = members.data("dataBase64")?;
    event.check()?;

    if members.has("occurredAt") {
        read_rest_of_envelope(event, members)
    } else {
        read_rest_of_plain_body(event, members)
    }
}

fn id_from_header(headers: &HeaderMap) -> Result<String, Error> {
    match headers.get(standard::ID).and_then(standard::header_text) {
        Some(id) => Ok(id.into()),
        None => Err(Error::invalid(
            "id",
            "is required, in the body or as the header webhook-id",
        )),
    }
}

fn read_rest_of_plain_body(
    mut event: CloudEvent,
    mut members: Members<'_>,
) -> Result<Received, Error> {
    event.time = members.optional("timestamp")?;

    // With no `data`, an unknown member is probably the content, which must not be dropped.
    if event.data.is_none()
        && let Some((unknown, _)) = members.into_remaining().next()
    {
        let problem = format!("is required; `{unknown}` would be lost");
        return Err(Error::invalid("data", problem));
    }
    Ok(Received::event_only(event))
}

/// Reads the envelope's time, actor, organization and resource. The last three only describe the
/// event, so one that is not quite in form is read as far as it goes.
fn read_rest_of_envelope(
    mut event: CloudEvent,
    mut members: Members<'_>,
) -> Result<Received, Error> {
    event.time = members.optional("occurredAt")?;
    event.set_actor(read_actor(take_object(&mut members, "actor")));
    let organization = read_organization(take_object(&mut members, "organization"));

    // The resource's key is the sender's choice, such as `mailbox`.
    let resource = members.into_remaining().find_map(|(_, value)| {
        let object = serde_json::from_str(value.get()).ok()?;
        read_resource(object)
    });
    if let Some(resource) = &resource {
        event.set_extension("resourceid", resource.id.as_str())?;
    }

    Ok(Received {
        event,
        organization,
        resource,
    })
}

type JsonObject = Map<String, Value>;

/// Takes a member as an object, which is empty if the member is absent or is anything else.
fn take_object(members: &mut Members<'_>, name: &str) -> JsonObject {
    match members.optional(name) {
        Ok(Some(object)) => object,
        Ok(None) | Err(_) => JsonObject::new(),
    }
}

fn read_actor(mut object: JsonObject) -> Actor {
    Actor {
        kind: take_text(&mut object, "type"),
        id: take_text(&mut object, "id"),
        name: take_text(&mut object, "name"),
        email: take_text(&mut object, "email"),
        address: take_text(&mut object, "address"),
    }
}

/// Returns `None` if the object has no id. The id stands in for a missing name or slug.
fn read_organization(mut object: JsonObject) -> Option<Organization> {
    let id = take_text(&mut object, "id")?;
    let name = take_text(&mut object, "name").unwrap_or_else(|| id.clone());
    let slug = take_text(&mut object, "slug").unwrap_or_else(|| id.clone());
    Some(Organization { id, name, slug })
}

/// Returns `None` if the object has no id. The id stands in for a missing name.
fn read_resource(mut object: JsonObject) -> Option<Resource> {
    let id = take_text(&mut object, "id")?;
    let name = take_text(&mut object, "name").unwrap_or_else(|| id.clone());
    Some(Resource {
        id,
        name,
        attributes: object,
    })
}

/// Removes a member, and returns its text if it was a string or a number.
fn take_text(object: &mut JsonObject, name: &str) -> Option<String> {
    let string_or_number = object
        .get(name)
        .and_then(|value| Id::deserialize(value).ok());
    // Unlike `remove`, this keeps the other members in their order.
    object.retain(|other, _| other != name);
    string_or_number.map(|value| value.to_string())
}
