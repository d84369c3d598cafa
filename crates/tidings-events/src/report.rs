//! From a thing before and after a change, to the event that reports it.

use serde::Serialize;
use serde_json::{Map, Value, json};
use tidings_core::{Data, JsonText, envelope};
use tidings_engine::{OrganizationSerial, ResourceId, routing::EventType};

use crate::{
    draft::{Draft, IfUnknown},
    input::NamedResource,
    system,
};

/// Of a field's JSON, since the audit log keeps each change for long.
const MAX_VALUE_BYTES: usize = 4096;
/// What changes by itself, or repeats another field.
const LEFT_OUT: &[&str] = &["createdAt", "updatedAt", "health", "mailboxId"];

/// A thing's settings at one moment.
pub struct Facts {
    /// Its part of a type's name.
    noun: &'static str,
    id: String,
    resource: Option<ResourceId>,
    fields: Map<String, Value>,
}

impl Facts {
    /// `view` is the thing as callers read it, which is without its secrets.
    pub fn new(noun: &'static str, id: impl ToString, view: impl Serialize) -> Self {
        let mut fields = if let Ok(Value::Object(fields)) = serde_json::to_value(view) {
            fields
        } else {
            Map::new()
        };
        fields.retain(|name, _| !LEFT_OUT.contains(&name.as_str()));
        Self {
            noun,
            id: id.to_string(),
            resource: None,
            fields,
        }
    }

    pub fn in_resource(self, resource: Option<ResourceId>) -> Self {
        Self { resource, ..self }
    }
}

fn shown(value: &Value) -> Value {
    if value.to_string().len() > MAX_VALUE_BYTES {
        "(too long to show)".into()
    } else {
        value.clone()
    }
}

pub struct Report {
    event_type: EventType,
    subject: Option<String>,
    resource: Option<ResourceId>,
    data: Map<String, Value>,
    changes: Map<String, Value>,
    is_update: bool,
    actor: Option<Box<envelope::Actor>>,
}

impl Report {
    /// Of something that is not a change to its fields.
    pub fn about(name: &str, thing: Option<&Facts>) -> Self {
        let shown = |thing: &Facts| {
            thing
                .fields
                .iter()
                .map(|(name, value)| (name.clone(), shown(value)))
                .collect()
        };
        Self {
            event_type: name.parse().expect("it is one of Tidings' own names"),
            subject: thing.map(|thing| thing.id.clone()),
            resource: thing.and_then(|thing| thing.resource.clone()),
            data: Map::from_iter(thing.map(|thing| {
                (
                    thing.noun.replace("event_type", "eventType"),
                    Value::Object(shown(thing)),
                )
            })),
            changes: Map::new(),
            is_update: false,
            actor: None,
        }
    }

    /// That it was created, or if there is a `before`, updated.
    pub fn saved(before: Option<&Facts>, after: &Facts) -> Self {
        let verb = if before.is_some() {
            "updated"
        } else {
            "created"
        };
        Self {
            is_update: before.is_some(),
            ..Self::changed(verb, before, after)
        }
    }

    pub fn changed(verb: &str, before: Option<&Facts>, after: &Facts) -> Self {
        Self::about(&format!("system.{}.{verb}", after.noun), Some(after))
            .with_changes(before, Some(after))
    }

    pub fn removed(verb: &str, thing: &Facts) -> Self {
        Self::about(&format!("system.{}.{verb}", thing.noun), Some(thing))
            .with_changes(Some(thing), None)
    }

    fn with_changes(mut self, before: Option<&Facts>, after: Option<&Facts>) -> Self {
        for name in after
            .or(before)
            .into_iter()
            .flat_map(|thing| thing.fields.keys())
            .filter(|name| *name != "id")
        {
            let [from, to] = [before, after].map(|thing| {
                thing
                    .and_then(|it| it.fields.get(name))
                    .unwrap_or(&Value::Null)
            });
            if from != to {
                self.changes
                    .insert(name.clone(), json!({"from": shown(from), "to": shown(to)}));
            }
        }
        self
    }

    /// For a secret, of which only that can be said.
    pub fn with_hidden_change(mut self, field: &str, has_changed: bool) -> Self {
        self.changes.extend(
            has_changed.then(|| (field.into(), json!({"from": "(hidden)", "to": "(hidden)"}))),
        );
        self
    }

    /// For a field that is shown masked, and so may read the same before and after a change.
    pub fn with_masked_change(mut self, field: &str, from: &str, to: &str) -> Self {
        self.changes.insert(
            field.into(),
            json!({"from": shown(&from.into()), "to": shown(&to.into())}),
        );
        self
    }

    pub fn with(mut self, field: &str, value: impl Serialize) -> Self {
        self.data.insert(field.into(), json!(value));
        self
    }

    pub fn by(self, actor: Option<Box<envelope::Actor>>) -> Self {
        Self { actor, ..self }
    }

    pub fn changes_nothing(&self) -> bool {
        self.is_update && self.changes.is_empty()
    }

    pub fn draft(&self) -> Option<Draft> {
        if self.changes_nothing() {
            return None;
        }
        let mut data = self.data.clone();
        data.extend(
            (!self.changes.is_empty()).then(|| ("changes".into(), self.changes.clone().into())),
        );
        Some(Draft {
            subject: self.subject.clone(),
            resource: self.resource.clone().map(|id| NamedResource {
                id,
                field: "resourceId",
            }),
            if_unknown: IfUnknown::Omit,
            actor: self.actor.clone(),
            data: JsonText::encode(&data).ok().map(Data::Json),
            rules: system::rules(&self.event_type).clone(),
            ..Draft::new(self.event_type.clone())
        })
    }

    /// For its organization, and a copy for the operator. Both say whose it is.
    pub fn with_copy(
        self,
        serial: OrganizationSerial,
        owner: &envelope::Organization,
    ) -> Vec<(OrganizationSerial, Draft)> {
        let Some(draft) = self.with("organization", owner).draft() else {
            return Vec::new();
        };
        let copy = (
            OrganizationSerial::OPERATOR,
            Draft {
                resource: None,
                ..draft.clone()
            },
        );
        [(serial, draft)]
            .into_iter()
            .chain((serial != copy.0).then_some(copy))
            .collect()
    }
}
