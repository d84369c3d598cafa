//! Reading a source's body as an event, so that nothing which was signed is lost.
//!
//! `tidings-core` reads the fields that each form defines. This module hands it those alone, and
//! keeps the others, and any that Tidings cannot take as they are, as
//! [extra fields](super::extra_fields).

use std::sync::Arc;

use http::HeaderMap;
use indexmap::IndexMap;
use serde_json::{Map, Value, value::RawValue};
use tidings_core::{
    events::{CloudEvent, EventData, Extension},
    webhooks::{self, Received},
};
use tidings_engine::ResourceId;
use tidings_events::{
    draft::{Description, Draft, IfUnknown},
    error::Result,
    input::{NamedResource, json},
};

use super::extra_fields;
use crate::resources;

/// A body's top-level fields, unparsed and in their order.
pub(super) type Fields<'a> = IndexMap<String, &'a RawValue>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    CloudEvent,
    TrackerDelivery,
    /// The `standard` format.
    Envelope {
        has_id: bool,
    },
    /// `{"type", "timestamp", "data"}`.
    Plain {
        has_id: bool,
    },
}

impl Form {
    /// As [`webhooks::parse_any_webhook_body`] tells them apart.
    fn of(fields: &Fields<'_>) -> Self {
        let has_id = fields.get("id").is_some_and(|id| id.get() != "null");
        if fields.contains_key("specversion") {
            Self::CloudEvent
        } else if fields.contains_key("event") && !fields.contains_key("type") {
            Self::TrackerDelivery
        } else if fields.contains_key("occurredAt") {
            Self::Envelope { has_id }
        } else {
            Self::Plain { has_id }
        }
    }

    /// Whether the form gives a field its meaning. An envelope's resource, whose name varies, is
    /// not among these.
    fn defines(self, name: &str, value: &RawValue) -> bool {
        match self {
            Self::CloudEvent => {
                let is_extension = extra_fields::is_attribute_name(name)
                    && serde_json::from_str::<Option<Extension>>(value.get()).is_ok()
                    && !extra_fields::has_forbidden_character(value);
                let is_standard = extra_fields::CLOUD_EVENT_FIELDS.contains(&name);
                is_standard || is_extension && !extra_fields::ADDED_BY_SOURCES.contains(&name)
            }
            Self::TrackerDelivery => ["id", "event", "sent_at", "data"].contains(&name),
            Self::Envelope { .. } => {
                ["id", "type", "occurredAt", "actor", "data", "dataBase64"].contains(&name)
            }
            Self::Plain { .. } => ["id", "type", "timestamp", "data", "dataBase64"].contains(&name),
        }
    }
}

/// `resource_name` is what this installation calls a resource.
pub(super) fn read(
    body: &[u8],
    headers: &HeaderMap,
    source: &str,
    resource_name: &str,
) -> Result<(Draft, Form)> {
    let fields: Fields<'_> = json::object(json::text(body)?)?;
    let form = Form::of(&fields);
    let (defined, mut extra): (Fields<'_>, Fields<'_>) = fields
        .into_iter()
        .partition(|(name, value)| form.defines(name, value));

    // The library refuses such fields in a CloudEvent, and in a plain body with no `data`.
    // Elsewhere it passes them by.
    let may_be_refused = form == Form::CloudEvent
        || matches!(form, Form::Plain { .. }) && !defined.contains_key("data");
    let without_extra =
        (may_be_refused && !extra.is_empty()).then(|| extra_fields::to_json(&defined));
    let readable = without_extra.as_ref().map_or(body, String::as_bytes);
    let Received { mut event, .. } =
        webhooks::parse_any_webhook_request(readable, headers, source)?;
    let extensions = ["resourceid", "mailboxid"].map(|name| (name, event.remove_extension(name)));

    let mut named = None;
    let mut keep =
        |name: &str| extra.extend(defined.get(name).map(|value| (name.to_owned(), *value)));
    match form {
        Form::CloudEvent => {
            if event.source != source {
                keep("source");
            }
            for (name, id) in extensions
                .into_iter()
                .filter_map(|(name, id)| Some((name, id?.to_string())))
            {
                let (chosen, _) = named.get_or_insert_with(|| (id.clone(), Description::default()));
                if *chosen != id || id.parse::<ResourceId>().is_err() {
                    keep(name);
                }
            }
        }
        Form::Envelope { .. } => {
            if defined
                .get("actor")
                .is_some_and(|actor| !is_plain_actor(actor))
            {
                keep("actor");
            }
            named = take_resource(&mut extra, resource_name);
        }
        Form::TrackerDelivery | Form::Plain { .. } => {}
    }

    let (resource, if_unknown) = choose_resource(named, &event);
    let mut draft = Draft {
        resource,
        if_unknown,
        source: Some(source.into()),
        ..Draft::from_cloud_event(event)?
    };
    if !extra.is_empty() {
        let cloud = Arc::make_mut(draft.cloud.get_or_insert_default());
        cloud.extensions.extend(extra_fields::as_extensions(extra));
    }
    Ok((draft, form))
}

/// Whether an event's actor can hold all that an envelope's says.
fn is_plain_actor(actor: &RawValue) -> bool {
    let Ok(fields) = serde_json::from_str::<Option<Map<String, Value>>>(actor.get()) else {
        return false;
    };
    fields.iter().flatten().all(|(name, value)| {
        let is_known = ["type", "id", "name", "email", "address"].contains(&name.as_str());
        is_known && (value.is_null() || as_text(value).is_some())
    })
}

/// Senders write ids as strings or as numbers.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

/// Finds an envelope's resource among its extra fields, and returns its id and description. It
/// stays among them too if a resource cannot hold all that it says.
fn take_resource(extra: &mut Fields<'_>, resource_name: &str) -> Option<(String, Description)> {
    let object =
        |name: &str| serde_json::from_str::<Map<String, Value>>(extra.get(name)?.get()).ok();
    let has_id = |name: &str| {
        object(name).is_some_and(|fields| fields.get("id").and_then(as_text).is_some())
    };
    let is_null = |name: &str| extra.get(name).is_some_and(|value| value.get() == "null");

    // The sender chooses the field's name. A usual one comes first, so that no `account` is taken
    // for the resource.
    let usual = [resource_name, "mailbox", "project", "resource"];
    let usual = usual.into_iter().find(|name| has_id(name) || is_null(name));
    let any_other = || {
        extra
            .keys()
            .map(String::as_str)
            .filter(|name| *name != "organization" && has_id(name))
            .min()
    };
    let field = usual.or_else(any_other)?.to_owned();
    let Some(mut attributes) = object(&field) else {
        extra.shift_remove(&field);
        return None;
    };

    let id = as_text(&attributes.shift_remove("id")?)?;
    let given_name = attributes
        .shift_remove("name")
        .filter(|name| !name.is_null());
    let given_count = attributes.len();
    let description = fitting(given_name.as_ref().and_then(as_text), attributes);
    let is_whole = description.name.is_some() == given_name.is_some()
        && description.attributes.len() == given_count;
    if is_whole && id.parse::<ResourceId>().is_ok() {
        extra.shift_remove(&field);
    }
    Some((id, description))
}

/// As much of a name and attributes as a resource can hold.
fn fitting(name: Option<String>, mut attributes: Map<String, Value>) -> Description {
    let fit = |attributes: &Map<String, Value>| resources::check(None, Some(attributes)).is_ok();
    if !fit(&attributes) {
        attributes.retain(|name, value| fit(&Map::from_iter([(name.clone(), value.clone())])));
        if !fit(&attributes) {
            attributes.clear();
        }
    }
    Description {
        name: name.filter(|name| resources::check(Some(name), None).is_ok()),
        attributes,
    }
}

/// The sender cannot be asked to change, so a resource whose id Tidings does not allow never costs
/// the event.
fn choose_resource(
    named: Option<(String, Description)>,
    event: &CloudEvent,
) -> (Option<NamedResource>, IfUnknown) {
    let (project, guess) = project(event);
    let described = match (named, project) {
        (Some((id, said)), Some(project))
            if id == project.0 && said.name.is_none() && said.attributes.is_empty() =>
        {
            Some(project)
        }
        (named, project) => named.or(project),
    };
    let (id, if_unknown) = match described {
        Some((id, description)) => (Some(id), IfUnknown::Create(description.into())),
        None => (guess, IfUnknown::Omit),
    };
    let id = id.and_then(|id| id.parse::<ResourceId>().ok());
    (
        id.map(|id| NamedResource {
            id,
            field: "resourceid",
        }),
        if_unknown,
    )
}

/// A Tracker issue's project, and what the issue's key begins with, which is all that a deletion
/// says of it.
fn project(event: &CloudEvent) -> (Option<(String, Description)>, Option<String>) {
    let (project, key) = match event.typed_data() {
        Ok(EventData::IssueCreated(data) | EventData::IssueUpdated(data)) => {
            (data.issue.project, data.issue.key)
        }
        Ok(EventData::CommentCreated(data)) => (data.issue.project, data.issue.key),
        Ok(EventData::IssueDeleted(data)) => (None, data.issue.key),
        _ => return (None, None),
    };
    let project =
        project.and_then(|project| Some((project.key?, fitting(project.name, Map::new()))));
    (project, key.rsplit_once('-').map(|(start, _)| start.into()))
}
