//! Finding the resource that a source's event is about.
//!
//! The sender cannot be asked to change what it sends. So a resource that Tidings cannot take as it
//! is, such as one whose id is not allowed, never causes the event to be rejected.

use serde_json::{Map, Value};
use tidings_core::events::{CloudEvent, EventData};
use tidings_engine::ResourceId;
use tidings_events::{
    draft::{IfResourceUnknown, ResourceDescription},
    input::NamedResource,
};

use super::extra_fields::RawFields;
use crate::resources;

/// The fields of an envelope that have another meaning, even if they are objects with an id.
const NOT_RESOURCES: [&str; 4] = ["organization", "actor", "id", "occurredAt"];

/// A resource as a sender wrote of it. Its id may not be one that Tidings allows.
pub(super) struct ResourceMention {
    pub id: String,
    pub description: ResourceDescription,
}

impl ResourceMention {
    fn is_only_an_id(&self) -> bool {
        self.description.name.is_none() && self.description.attributes.is_empty()
    }
}

/// What a Tracker's event says of its issue's project.
#[derive(Default)]
struct TrackerProject {
    mention: Option<ResourceMention>,
    /// What the issue's key begins with, which is all that a deletion says of the project.
    key_prefix: Option<String>,
}

impl TrackerProject {
    fn of(event: &CloudEvent) -> Self {
        let (project, issue_key) = match event.typed_data() {
            Ok(EventData::IssueCreated(data) | EventData::IssueUpdated(data)) => {
                (data.issue.project, data.issue.key)
            }
            Ok(EventData::CommentCreated(data)) => (data.issue.project, data.issue.key),
            Ok(EventData::IssueDeleted(data)) => (None, data.issue.key),
            _ => return Self::default(),
        };

        let mention = project.and_then(|project| {
            Some(ResourceMention {
                id: project.key?,
                description: description_that_fits(project.name, Map::new()),
            })
        });
        let key_prefix = issue_key.rsplit_once('-').map(|(prefix, _)| prefix.into());
        Self {
            mention,
            key_prefix,
        }
    }
}

/// Chooses an event's resource, and says what to do if that does not exist yet. The resource that
/// the body names takes precedence over a Tracker's project.
pub(super) fn choose(
    named: Option<ResourceMention>,
    event: &CloudEvent,
) -> (Option<NamedResource>, IfResourceUnknown) {
    let project = TrackerProject::of(event);
    let mention = match (named, project.mention) {
        // Both are the same resource, and the project may say more about it.
        (Some(named), Some(project)) if named.id == project.id && named.is_only_an_id() => {
            Some(project)
        }
        (named, project) => named.or(project),
    };

    let (id, if_unknown) = match mention {
        Some(mention) => (
            Some(mention.id),
            IfResourceUnknown::Create(mention.description.into()),
        ),
        // The key's prefix is only a guess, so no resource is created for it.
        None => (project.key_prefix, IfResourceUnknown::Omit),
    };
    let valid_id = id.and_then(|id| id.parse::<ResourceId>().ok());
    let resource = valid_id.map(|id| NamedResource {
        id,
        field: "resourceid",
    });
    (resource, if_unknown)
}

/// Takes an envelope's resource out of its extra fields. The field stays among them too if a
/// resource cannot hold all that it says.
pub(super) fn take_from_envelope(
    extra: &mut RawFields<'_>,
    resource_name: &str,
) -> Option<ResourceMention> {
    let field = find_resource_field(extra, resource_name)?.to_owned();
    let Some(mut attributes) = object_field(extra, &field) else {
        // The field is null, which says that the event has no resource.
        extra.shift_remove(&field);
        return None;
    };

    let id = as_text(&attributes.shift_remove("id")?)?;
    let given_name = attributes
        .shift_remove("name")
        .filter(|name| !name.is_null());
    let given_attribute_count = attributes.len();
    let description = description_that_fits(given_name.as_ref().and_then(as_text), attributes);

    let is_nothing_lost = description.name.is_some() == given_name.is_some()
        && description.attributes.len() == given_attribute_count;
    if is_nothing_lost && id.parse::<ResourceId>().is_ok() {
        extra.shift_remove(&field);
    }
    Some(ResourceMention { id, description })
}

/// Returns the name of the field that holds an envelope's resource, which the sender chooses.
fn find_resource_field<'a>(extra: &'a RawFields<'_>, resource_name: &'a str) -> Option<&'a str> {
    let has_id = |name: &str| {
        object_field(extra, name).is_some_and(|object| object.get("id").and_then(as_text).is_some())
    };
    let is_null = |name: &str| extra.get(name).is_some_and(|value| value.get() == "null");

    // The usual names are tried first, so that no `account` is taken for the resource.
    for name in [resource_name, "mailbox", "project", "resource"] {
        if has_id(name) || is_null(name) {
            return Some(name);
        }
    }
    extra
        .keys()
        .map(String::as_str)
        .filter(|name| !NOT_RESOURCES.contains(name) && has_id(name))
        .min()
}

/// Returns a field's value if that is an object. A resource cannot hold an object or an array, so
/// each of those in it is left unparsed, and an empty array stands in for it.
fn object_field(fields: &RawFields<'_>, name: &str) -> Option<Map<String, Value>> {
    let members: RawFields<'_> = serde_json::from_str(fields.get(name)?.get()).ok()?;

    let mut object = Map::with_capacity(members.len());
    for (name, json) in members {
        let value = if json.get().starts_with(['[', '{']) {
            Value::Array(Vec::new())
        } else {
            serde_json::from_str(json.get()).ok()?
        };
        object.insert(name, value);
    }
    Some(object)
}

/// Returns a string or an integer as text, since senders write ids in both ways.
pub(super) fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

/// Returns as much of a name and attributes as a resource can hold.
fn description_that_fits(
    name: Option<String>,
    mut attributes: Map<String, Value>,
) -> ResourceDescription {
    let are_allowed =
        |attributes: &Map<String, Value>| resources::check_fields(None, Some(attributes)).is_ok();

    if !are_allowed(&attributes) {
        attributes.retain(|name, value| {
            let alone = Map::from_iter([(name.clone(), value.clone())]);
            are_allowed(&alone)
        });
        // Attributes that are each allowed may still be too much together.
        if !are_allowed(&attributes) {
            attributes.clear();
        }
    }

    let name = name.filter(|name| resources::check_fields(Some(name), None).is_ok());
    ResourceDescription { name, attributes }
}
