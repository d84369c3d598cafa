//! Narrowing an endpoint to events whose fields have certain values.

mod elements;

use std::collections::HashMap;

use elements::Elements;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

const MAX_POINTERS: usize = 10;
const MAX_POINTER_CHARACTERS: usize = 255;
/// Each step reads what lies below it once more.
const MAX_STEPS: usize = 12;
const MAX_VALUES: usize = 256;
const MAX_VALUE_CHARACTERS: usize = 2048;
/// The longest that such a value can be in JSON, with every character as two escapes.
const MAX_JSON_BYTES: usize = 12 * MAX_VALUE_CHARACTERS + 2;

/// An event's fields. A pointer that begins with anything else could never match.
pub const FIELDS: &[&str] = &[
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
/// Reading one checks only its form. Whether an event can match it is checked when it is set, so
/// that a stored filter always loads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct Filter(Map<String, Value>);

impl TryFrom<Map<String, Value>> for Filter {
    type Error = String;

    fn try_from(conditions: Map<String, Value>) -> Result<Self, String> {
        if conditions.len() > MAX_POINTERS {
            return Err("must have at most 10 pointers".into());
        }
        for (pointer, allowed) in &conditions {
            let checked = check_pointer(pointer, "/data/status").and(check_values(allowed));
            checked.map_err(|why| format!("has `{pointer}`, which {why}"))?;
        }
        Ok(Self(conditions))
    }
}

pub fn check_pointer(pointer: &str, example: &str) -> Result<(), String> {
    let path = pointer
        .strip_prefix('/')
        .ok_or_else(|| format!("must be a JSON pointer, such as {example}"))?;
    if pointer.chars().count() > MAX_POINTER_CHARACTERS || pointer.matches('/').count() > MAX_STEPS
    {
        Err("must be at most 255 characters, and 12 levels deep".into())
    } else if !path
        .split('~')
        .skip(1)
        .all(|rest| rest.starts_with(['0', '1']))
    {
        Err("must write ~ as ~0, and a / in a key as ~1".into())
    } else {
        Ok(())
    }
}

/// The keys and indexes that a JSON pointer leads through.
pub fn pointer_steps(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(unescape_step).collect()
}

fn unescape_step(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}

fn check_values(allowed: &Value) -> Result<(), String> {
    let is_plain = |value: &Value| match value {
        Value::String(text) => text.chars().count() <= MAX_VALUE_CHARACTERS,
        other => !other.is_array() && !other.is_object(),
    };
    match allowed.as_array() {
        Some(values) if !values.iter().all(is_plain) => Err(
            "may allow only strings of up to 2,048 characters, numbers, booleans and null".into(),
        ),
        Some(values) if (1..=MAX_VALUES).contains(&values.len()) => Ok(()),
        _ => Err("must have an array of 1 to 256 allowed values".into()),
    }
}

impl Filter {
    pub fn has_pointer(&self, pointer: &str) -> bool {
        self.0.contains_key(pointer)
    }

    /// Each pointer, with the values that it allows.
    pub fn conditions(&self) -> impl Iterator<Item = (&str, &[Value])> {
        self.0.iter().map(|(pointer, allowed)| {
            (
                pointer.as_str(),
                allowed.as_array().map_or(&[][..], Vec::as_slice),
            )
        })
    }

    /// Whether the two allow the same values, in whatever order they list them.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let is_within = |one: &Self, other: &Self| {
            one.conditions().all(|(pointer, allowed)| {
                let others = other.0.get(pointer).and_then(Value::as_array);
                others.is_some_and(|others| allowed.iter().all(|value| others.contains(value)))
            })
        };
        is_within(self, other) && is_within(other, self)
    }

    pub fn matches(&self, event: &mut Document<'_>) -> bool {
        self.conditions()
            .all(|(pointer, allowed)| event.has_one_of(pointer, allowed))
    }
}

/// A string, number, boolean or null that is short enough for a filter to name.
fn plain_value(json: &str) -> Option<Value> {
    if json.len() > MAX_JSON_BYTES || json.starts_with(['[', '{']) {
        return None;
    }
    serde_json::from_str(json).ok()
}

/// `1.0` is `1`.
fn is_same(one: &Value, other: &Value) -> bool {
    one == other || (one.is_f64() || other.is_f64()) && one.as_f64() == other.as_f64()
}

/// JSON that is taken apart only along the pointers that are asked for, and each part only once. So
/// many filters cost little more than one, and a value that cannot be read hides no other.
pub struct Document<'a> {
    json: &'a str,
    /// By the pointer to them.
    opened: HashMap<String, Members<'a>>,
    /// The arrays that filters have pointed at, by that pointer.
    arrays: HashMap<String, Elements>,
}

enum Members<'a> {
    Named(HashMap<String, &'a RawValue>),
    Numbered(Vec<&'a RawValue>),
}

impl<'a> Members<'a> {
    fn of(json: &'a str) -> Self {
        if json.starts_with('[') {
            Self::Numbered(serde_json::from_str(json).unwrap_or_default())
        } else {
            Self::Named(serde_json::from_str(json).unwrap_or_default())
        }
    }

    fn get(&self, token: &str) -> Option<&'a str> {
        let member = match self {
            Self::Named(members) => members.get(&unescape_step(token)),
            Self::Numbered(members) => members.get(
                token
                    .parse()
                    .ok()
                    .filter(|index: &usize| index.to_string() == token)?,
            ),
        };
        member.map(|member| member.get())
    }
}

impl<'a> Document<'a> {
    pub fn new(json: &'a str) -> Self {
        Self {
            json,
            opened: HashMap::new(),
            arrays: HashMap::new(),
        }
    }

    /// The value's JSON, as it was written.
    pub fn find(&mut self, pointer: &str) -> Option<&'a str> {
        let Some((parent, token)) = pointer.rsplit_once('/') else {
            return Some(self.json);
        };
        if !self.opened.contains_key(parent) {
            let members = Members::of(self.find(parent)?);
            self.opened.insert(parent.into(), members);
        }
        self.opened[parent].get(token)
    }

    /// Whether the pointer leads to one of the `allowed` values, or to an array that has one as an
    /// element.
    fn has_one_of(&mut self, pointer: &str, allowed: &[Value]) -> bool {
        let Some(json) = self.find(pointer) else {
            return false;
        };
        if json.starts_with('[') {
            let elements = self
                .arrays
                .entry(pointer.into())
                .or_insert_with(|| Elements::of(json));
            return allowed.iter().any(|value| elements.contains(value));
        }
        plain_value(json).is_some_and(|found| allowed.iter().any(|value| is_same(value, &found)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_pointer_must_lead_to_one_of_its_values() {
        let event = r#"{"type": "t", "data": {"n": 1.0, "id": 9007199254740993, "a/b": {"~": null}, "odd": 1e999,
                        "tags": [ "x", "\u017c" ], "mixed": [1, 2.0, 9007199254740993, null, ["y"], 1e999]}}"#;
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
        ] {
            let parsed: Filter = serde_json::from_value(filter.clone()).unwrap();
            assert_eq!(
                parsed.matches(&mut Document::new(event)),
                expected,
                "{filter}"
            );
        }
    }
}
