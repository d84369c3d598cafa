//! Filters, which narrow an endpoint to the events whose fields have certain values.
//!
//! A filter is a set of *conditions*. Each is a JSON pointer into the event, with the values that
//! are allowed there. An event matches if it meets every condition.

mod document;
mod pointer;
mod scalars;

use std::sync::Arc;

pub use document::Document;
pub use pointer::{check_pointer, pointer_steps};
use scalars::{MAX_VALUE_CHARACTERS, ScalarSet};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

const MAX_POINTERS: usize = 10;
const MAX_VALUES: usize = 256;

/// An event's top-level fields. A pointer that begins with anything else could never match.
pub const EVENT_FIELDS: &[&str] = &[
    "data",
    "type",
    "subject",
    "source",
    "id",
    "actor",
    "resource",
    "organization",
    "summary",
    "extensions",
    "sequence",
    "time",
    "receivedAt",
    "dataContentType",
    "dataSchema",
    "dataBase64",
    "explicit",
];

/// JSON pointers, each with an array of the values that it allows.
///
/// Parsing a filter checks only its form. Whether an event can match it is checked when it is set,
/// so that a stored filter always loads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct Filter(Arc<[Condition]>);

#[derive(Debug)]
struct Condition {
    pointer: Box<str>,
    allowed: ScalarSet<Box<str>>,
}

impl Condition {
    /// Returns the allowed values, in the order in which they were given.
    fn values(&self) -> Vec<Value> {
        serde_json::from_str(self.allowed.json()).expect("it was made from an array")
    }
}

impl Serialize for Filter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.conditions())
    }
}

/// The order of the pointers does not count, but that of each pointer's values does.
impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        let is_in_other = |condition: &Condition| {
            let counterpart = other.condition(&condition.pointer);
            counterpart.is_some_and(|other| other.allowed.json() == condition.allowed.json())
        };
        self.0.len() == other.0.len() && self.0.iter().all(is_in_other)
    }
}

impl TryFrom<Map<String, Value>> for Filter {
    type Error = String;

    fn try_from(conditions: Map<String, Value>) -> Result<Self, String> {
        if conditions.len() > MAX_POINTERS {
            return Err("must have at most 10 pointers".into());
        }
        for (pointer, allowed) in &conditions {
            check_pointer(pointer, "/data/status")
                .and_then(|()| check_values(allowed))
                .map_err(|problem| format!("has `{pointer}`, which {problem}"))?;
        }

        let compile = |(pointer, allowed): (String, Value)| Condition {
            pointer: pointer.into(),
            allowed: ScalarSet::new(allowed.to_string().into()),
        };
        Ok(Self(conditions.into_iter().map(compile).collect()))
    }
}

fn check_values(allowed: &Value) -> Result<(), String> {
    let is_short_scalar = |value: &Value| match value {
        Value::String(text) => text.chars().count() <= MAX_VALUE_CHARACTERS,
        other => !other.is_array() && !other.is_object(),
    };
    match allowed.as_array() {
        Some(values) if !values.iter().all(is_short_scalar) => Err(
            "may allow only strings of up to 2,048 characters, numbers, booleans and null".into(),
        ),
        Some(values) if (1..=MAX_VALUES).contains(&values.len()) => Ok(()),
        _ => Err("must have an array of 1 to 256 allowed values".into()),
    }
}

impl Filter {
    pub fn has_pointer(&self, pointer: &str) -> bool {
        self.condition(pointer).is_some()
    }

    pub fn pointers(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|condition| &*condition.pointer)
    }

    fn condition(&self, pointer: &str) -> Option<&Condition> {
        self.0
            .iter()
            .find(|condition| &*condition.pointer == pointer)
    }

    /// Returns each pointer, with the values that it allows.
    pub fn conditions(&self) -> impl Iterator<Item = (&str, Vec<Value>)> {
        self.0
            .iter()
            .map(|condition| (&*condition.pointer, condition.values()))
    }

    /// Whether the two filters allow the same values, in whatever order they list them.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self.is_listed_in(other) && other.is_listed_in(self)
    }

    /// Whether `other` has each of this filter's pointers, and allows there each value that this
    /// filter does.
    fn is_listed_in(&self, other: &Self) -> bool {
        self.conditions().all(|(pointer, allowed)| {
            let Some(other_allowed) = other.condition(pointer).map(Condition::values) else {
                return false;
            };
            allowed.iter().all(|value| other_allowed.contains(value))
        })
    }

    pub fn matches(&self, event: &mut Document<'_>) -> bool {
        self.matches_at(|_| true, event)
    }

    /// Whether the event meets those conditions whose pointer `is_chosen`.
    pub fn matches_at(&self, is_chosen: impl Fn(&str) -> bool, event: &mut Document<'_>) -> bool {
        self.0
            .iter()
            .filter(|condition| is_chosen(&condition.pointer))
            .all(|condition| event.has_one_of(&condition.pointer, &condition.allowed))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_pointer_must_lead_to_one_of_its_values() {
        let event = r#"{
            "type": "t",
            "data": {
                "n": 1.0, "zero": -0.0, "id": 9007199254740993, "a/b": {"~": null}, "odd": 1e999,
                "tags": [ "x", "\u017c" ],
                "mixed": [1, 2.0, 9007199254740993, null, ["y"], 1e999]
            }
        }"#;
        for (filter, expected) in [
            (json!({}), true),
            (json!({"/type": ["s", "t"], "/data/n": [1]}), true),
            (json!({"/type": ["t"], "/data/n": ["1"]}), false),
            (json!({"/data/id": [9007199254740993_u64]}), true),
            (json!({"/data/id": [9007199254740992_u64]}), false),
            (json!({"/data/a~1b/~0": [null]}), true),
            (json!({"/data/absent": [null]}), false),
            (json!({"/data/tags/1": ["ż"]}), true),
            (json!({"/data/tags/01": ["ż"]}), false),
            (json!({"/dataSchema": ["x"]}), false),
            (json!({"/data/tags": ["y", "ż"]}), true),
            (json!({"/data/mixed": [1.0]}), true),
            (json!({"/data/mixed": [2]}), true),
            (json!({"/data/mixed": [null]}), true),
            (
                json!({"/data/mixed": ["1", "y", false, 9007199254740992_u64]}),
                false,
            ),
            (json!({"/type/deeper": ["t"]}), false),
            (json!({"/data/zero": [0]}), true),
            (json!({"/data/a~1b": [null]}), false),
        ] {
            let parsed: Filter = serde_json::from_value(filter.clone()).unwrap();
            assert_eq!(
                parsed.matches(&mut Document::new(event)),
                expected,
                "{filter}"
            );
        }
    }

    #[test]
    fn a_filter_is_written_out_as_it_was_given() {
        let json = r#"{"/type":["b","a","b"],"/data/n":[1.0,9007199254740993,null,"ż\""]}"#;

        let filter: Filter = serde_json::from_str(json).unwrap();

        assert_eq!(serde_json::to_string(&filter).unwrap(), json);
    }
}
