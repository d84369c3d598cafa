//! Parsing a source's body as an event, so that nothing which was signed is lost.
//!
//! `tidings-core` parses the fields that each format defines. This module keeps the others, and any
//! that Tidings cannot take as they are, as [extra fields](super::extra_fields).

use std::sync::Arc;

use http::HeaderMap;
use serde_json::{Map, Value, value::RawValue};
use tidings_core::{
    events::{CloudEvent, Extension},
    webhooks,
};
use tidings_engine::ResourceId;
use tidings_events::{
    draft::{Draft, ResourceDescription},
    error::Result,
    input::json,
};

use super::{
    extra_fields::{self, RawFields},
    resource::{self, ResourceMention, as_text},
};

/// The CloudEvents extensions that name a resource. If both are there, the first counts.
const RESOURCE_EXTENSIONS: [&str; 2] = ["resourceid", "mailboxid"];

/// The formats in which a source's body can come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BodyFormat {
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

impl BodyFormat {
    /// Tells the formats apart in the same way as [`webhooks::parse_any_webhook_body`].
    fn detect(fields: &RawFields<'_>) -> Self {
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

    /// Whether the format gives a field its meaning. An envelope's resource, whose name varies, is
    /// not among those fields.
    fn defines(self, name: &str, value: &RawValue) -> bool {
        match self {
            Self::CloudEvent => {
                extra_fields::CLOUD_EVENT_FIELDS.contains(&name)
                    || is_senders_extension(name, value)
            }
            Self::TrackerDelivery => ["id", "event", "sent_at", "data"].contains(&name),
            Self::Envelope { .. } => {
                ["id", "type", "occurredAt", "actor", "data", "dataBase64"].contains(&name)
            }
            Self::Plain { .. } => ["id", "type", "timestamp", "data", "dataBase64"].contains(&name),
        }
    }
}

/// Whether a field of a CloudEvent is a valid extension, with a name that Tidings does not use
/// itself.
fn is_senders_extension(name: &str, value: &RawValue) -> bool {
    extra_fields::is_attribute_name(name)
        && serde_json::from_str::<Option<Extension>>(value.get()).is_ok()
        && !extra_fields::has_forbidden_character(value)
        && !extra_fields::ADDED_ON_INGEST.contains(&name)
}

/// A body's top-level fields, split by whether its format defines them.
struct SplitFields<'a> {
    defined: RawFields<'a>,
    extra: RawFields<'a>,
}

impl SplitFields<'_> {
    /// Keeps a defined field among the extra ones too, because the event cannot hold it as it is.
    fn keep_as_extra(&mut self, name: &str) {
        if let Some(&value) = self.defined.get(name) {
            self.extra.insert(name.to_owned(), value);
        }
    }
}

/// Parses a body as the draft of an event whose `source` is `source`. `resource_name` is what this
/// installation calls a resource.
pub(super) fn parse(
    body: &[u8],
    headers: &HeaderMap,
    source: &str,
    resource_name: &str,
) -> Result<(Draft, BodyFormat)> {
    let all_fields: RawFields<'_> = json::parse_object(json::body_text(body)?)?;
    let format = BodyFormat::detect(&all_fields);
    let (defined, extra) = all_fields
        .into_iter()
        .partition(|(name, value)| format.defines(name, value));
    let mut fields = SplitFields { defined, extra };

    let mut event = parse_defined_fields(body, &fields, format, headers, source)?;
    let resource_extensions = RESOURCE_EXTENSIONS.map(|name| event.remove_extension(name));

    let mention = match format {
        BodyFormat::CloudEvent => {
            if event.source != source {
                fields.keep_as_extra("source");
            }
            resource_in_extensions(resource_extensions, &mut fields)
        }
        BodyFormat::Envelope { .. } => {
            if let Some(actor) = fields.defined.get("actor")
                && !is_plain_actor(actor)
            {
                fields.keep_as_extra("actor");
            }
            resource::take_from_envelope(&mut fields.extra, resource_name)
        }
        BodyFormat::TrackerDelivery | BodyFormat::Plain { .. } => None,
    };

    let (resource, if_unknown) = resource::choose(mention, &event);
    let mut draft = Draft {
        resource,
        if_resource_unknown: if_unknown,
        source: Some(source.into()),
        ..Draft::from_cloud_event(event)?
    };
    if !fields.extra.is_empty() {
        let cloud = Arc::make_mut(draft.cloud.get_or_insert_default());
        cloud
            .extensions
            .extend(extra_fields::into_extensions(fields.extra));
    }
    Ok((draft, format))
}

/// Has `tidings-core` parse the body, without the extra fields where those could make it fail.
fn parse_defined_fields(
    body: &[u8],
    fields: &SplitFields<'_>,
    format: BodyFormat,
    headers: &HeaderMap,
    source: &str,
) -> Result<CloudEvent> {
    // The library rejects extra fields in a CloudEvent, and in a plain body with no `data`.
    // Elsewhere it ignores them.
    let rejects_extra_fields = match format {
        BodyFormat::CloudEvent => true,
        BodyFormat::Plain { .. } => !fields.defined.contains_key("data"),
        BodyFormat::TrackerDelivery | BodyFormat::Envelope { .. } => false,
    };

    let received = if rejects_extra_fields && !fields.extra.is_empty() {
        let defined_only = extra_fields::to_json(&fields.defined);
        webhooks::parse_any_webhook_request(defined_only.as_bytes(), headers, source)?
    } else {
        webhooks::parse_any_webhook_request(body, headers, source)?
    };
    Ok(received.event)
}

/// Returns the resource that a CloudEvent names, given the values of its [`RESOURCE_EXTENSIONS`]. A
/// value that names another resource, or is no valid id, is kept as an extra field.
fn resource_in_extensions(
    values: [Option<Extension>; 2],
    fields: &mut SplitFields<'_>,
) -> Option<ResourceMention> {
    let mut chosen_id = None;
    for (name, value) in RESOURCE_EXTENSIONS.into_iter().zip(values) {
        let Some(value) = value else { continue };
        let id = value.to_string();
        let chosen = chosen_id.get_or_insert_with(|| id.clone());
        if *chosen != id || id.parse::<ResourceId>().is_err() {
            fields.keep_as_extra(name);
        }
    }

    Some(ResourceMention {
        id: chosen_id?,
        description: ResourceDescription::default(),
    })
}

/// Whether an event's actor can hold all that an envelope's `actor` says.
fn is_plain_actor(actor: &RawValue) -> bool {
    let Ok(fields) = serde_json::from_str::<Option<Map<String, Value>>>(actor.get()) else {
        return false;
    };
    fields.iter().flatten().all(|(name, value)| {
        let is_known = ["type", "id", "name", "email", "address"].contains(&name.as_str());
        is_known && (value.is_null() || as_text(value).is_some())
    })
}
