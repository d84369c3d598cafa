//! An event's JSON, as the values that a template sees.
//!
//! An object or array is taken apart only when a template first looks into it, and each number is
//! read from its text.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use minijinja::value::{Enumerator, Object, ObjectExt, ObjectRepr, Value};
use serde_json::value::RawValue;

use super::numbers;

/// One value in the event's JSON.
#[derive(Debug)]
pub(super) enum Field {
    Value(Value),
    /// A number that is not a 128-bit integer, with the text that it was published as.
    Float(f64, Arc<str>),
}

impl Field {
    pub fn parse(json: &RawValue) -> Self {
        let text = json.get();
        let value = match text.as_bytes().first() {
            Some(b'{') => Value::from_object(LazyObject {
                json: text.into(),
                parsed: OnceLock::new(),
            }),
            Some(b'[') => Value::from_object(LazyArray {
                json: text.into(),
                parsed: OnceLock::new(),
            }),
            // A string with half a surrogate pair is not valid text, and counts as missing.
            Some(b'"') => serde_json::from_str::<String>(text)
                .map(Value::from)
                .unwrap_or_default(),
            Some(b't' | b'f') => Value::from(text == "true"),
            Some(b'n') => Value::from(()),
            _ => return Self::parse_number(text),
        };
        Self::Value(value)
    }

    fn parse_number(text: &str) -> Self {
        // As an integer, `-0` would lose its sign when it is printed.
        if text != "-0" {
            if let Ok(integer) = text.parse::<i64>() {
                return Self::Value(integer.into());
            }
            if let Ok(integer) = text.parse::<i128>() {
                return Self::Value(integer.into());
            }
        }
        Self::Float(text.parse().unwrap_or(f64::NAN), text.into())
    }

    /// The value for the template that is being rendered. A float's text is remembered, so that the
    /// template prints it as it was published.
    pub fn read(&self) -> Value {
        match self {
            Self::Value(value) => value.clone(),
            Self::Float(number, text) => {
                numbers::remember(*number, text.clone());
                Value::from(*number)
            }
        }
    }
}

/// A JSON object that is parsed when a template first looks into it.
#[derive(Debug)]
struct LazyObject {
    json: Box<str>,
    parsed: OnceLock<BTreeMap<String, Field>>,
}

impl LazyObject {
    /// The object's members. A member that is null counts as missing, so that it is never written
    /// out as "None".
    fn parsed(&self) -> &BTreeMap<String, Field> {
        self.parsed.get_or_init(|| {
            let members: BTreeMap<String, &RawValue> =
                serde_json::from_str(&self.json).unwrap_or_default();
            members
                .into_iter()
                .filter(|(_, json)| json.get() != "null")
                .map(|(name, json)| (name, Field::parse(json)))
                .collect()
        })
    }
}

impl Object for LazyObject {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.parsed().get(key.as_str()?).map(Field::read)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.mapped_rev_enumerator(|object| {
            let names = object.parsed().keys();
            Box::new(names.map(|name| Value::from(name.as_str())))
        })
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.parsed().len())
    }
}

/// A JSON array that is parsed when a template first looks into it.
#[derive(Debug)]
struct LazyArray {
    json: Box<str>,
    parsed: OnceLock<Vec<Field>>,
}

impl LazyArray {
    fn parsed(&self) -> &[Field] {
        self.parsed.get_or_init(|| {
            let elements: Vec<&RawValue> = serde_json::from_str(&self.json).unwrap_or_default();
            elements.into_iter().map(Field::parse).collect()
        })
    }
}

impl Object for LazyArray {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.parsed().get(key.as_usize()?).map(Field::read)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.parsed().len())
    }
}
