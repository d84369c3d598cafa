//! Reading a body whichever format its sender uses.

use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::WebhookDelivery;
use crate::{
    Error,
    envelope::{Actor, Organization, Resource},
    events::{CloudEvent, EventData, data::Id},
    json::Members,
    standard,
};

/// What a request says.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Received {
    /// With its data byte for byte.
    pub event: CloudEvent,
    /// Only the `standard` envelope has one.
    pub organization: Option<Organization>,
    /// Only the `standard` envelope has one. Its id is also the event's extension `resourceid`.
    pub resource: Option<Resource>,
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
/// assert_eq!((&*event.event_type, event.subject.as_deref()), ("tracker.issue.deleted", Some("ACME-7")));
/// # Ok::<(), tidings_core::Error>(())
/// ```
pub fn parse_any_webhook_body(body: &[u8], source: &str) -> Result<CloudEvent, Error> {
    parse_any_webhook_request(body, &HeaderMap::new(), source).map(|received| received.event)
}

/// As [`parse_any_webhook_body`], but a body with no id takes that of the `webhook-id` header, and
/// a `standard` envelope's organization and resource are returned too.
pub fn parse_any_webhook_request(
    body: &[u8],
    headers: &HeaderMap,
    source: &str,
) -> Result<Received, Error> {
    let (members, alone) = (Members::of(body)?, |event| Received {
        event,
        organization: None,
        resource: None,
    });
    let received = if members.has("specversion") {
        alone(CloudEvent::from_members(members)?)
    } else if members.has("event") && !members.has("type") {
        let (delivery, data) = WebhookDelivery::from_members(members)?;
        return delivery.lift(source, data).map(alone);
    } else {
        standard_webhook(members, headers, source)?
    };
    if EventData::TYPES.contains(&&*received.event.event_type) {
        received.event.typed_data()?;
    }
    Ok(received)
}

fn standard_webhook(
    mut members: Members<'_>,
    headers: &HeaderMap,
    source: &str,
) -> Result<Received, Error> {
    let event_type: String = members.required("type")?;
    let in_body = members.optional::<Id>("id")?.map(|id| id.to_string());
    let id = in_body.or_else(|| Some(headers.get(standard::ID)?.to_str().ok()?.into()));
    let id = id.ok_or_else(|| {
        Error::invalid("id", "is required, in the body or as the header webhook-id")
    })?;

    let mut event = CloudEvent::new(id, source, event_type);
    event.data = members.data("dataBase64")?;
    event.check()?;
    if !members.has("occurredAt") {
        event.time = members.optional("timestamp")?;
        return match members.rest().next() {
            Some((other, _)) if event.data.is_none() => Err(Error::invalid(
                "data",
                format!("is required; `{other}` would be lost"),
            )),
            _ => Ok(Received {
                event,
                organization: None,
                resource: None,
            }),
        };
    }
    event.time = members.optional("occurredAt")?;

    // These only describe the event, so one that is not quite in form is read as far as it goes.
    let mut details = |name| {
        members
            .optional::<Details>(name)
            .ok()
            .flatten()
            .unwrap_or_default()
    };
    let (mut actor, mut organization) = (details("actor"), details("organization"));
    let [kind, id, name, email, address] =
        ["type", "id", "name", "email", "address"].map(|name| take(&mut actor, name));
    event.set_actor(Actor {
        kind,
        id,
        name,
        email,
        address,
    });
    let organization = identify(&mut organization).map(|(id, name)| Organization {
        slug: take(&mut organization, "slug").unwrap_or_else(|| id.clone()),
        id,
        name,
    });
    // The resource's key is the sender's choice, such as `mailbox`.
    let resource = members.rest().find_map(|(_, value)| {
        let mut attributes = serde_json::from_str(value.get()).ok()?;
        identify(&mut attributes).map(|(id, name)| Resource {
            id,
            name,
            attributes,
        })
    });
    resource
        .iter()
        .try_for_each(|resource| event.set_extension("resourceid", &*resource.id))?;
    Ok(Received {
        event,
        organization,
        resource,
    })
}

type Details = Map<String, Value>;

/// A member that is a string or a number. The others keep their order.
fn take(details: &mut Details, name: &str) -> Option<String> {
    let text = details
        .get(name)
        .and_then(|value| Id::deserialize(value).ok());
    details.retain(|other, _| other != name);
    text.map(|text| text.to_string())
}

/// Its id, and its name, which is the id if it has none.
fn identify(details: &mut Details) -> Option<(String, String)> {
    let id = take(details, "id")?;
    Some((id.clone(), take(details, "name").unwrap_or(id)))
}
