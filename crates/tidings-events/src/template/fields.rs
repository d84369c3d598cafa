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

#[derive(Debug)]
pub(super) enum Field {
    Value(Value),
    /// A number that is no 128-bit integer, with its text.
    Float(f64, Arc<str>),
}

impl Field {
    pub fn of(json: &RawValue) -> Self {
        let text = json.get();
        let value = match text.as_bytes().first() {
            Some(b'{') => Value::from_object(Members {
                json: text.into(),
                parsed: OnceLock::new(),
            }),
            Some(b'[') => Value::from_object(Elements {
                json: text.into(),
                parsed: OnceLock::new(),
            }),
            // A string with half a surrogate pair is no text, and counts as missing.
            Some(b'"') => serde_json::from_str::<String>(text)
                .map(Value::from)
                .unwrap_or_default(),
            Some(b't' | b'f') => Value::from(text == "true"),
            Some(b'n') => Value::from(()),
            _ => return Self::of_number(text),
        };
        Self::Value(value)
    }

    fn of_number(text: &str) -> Self {
        match (text.parse::<i64>(), text.parse::<i128>()) {
            (Ok(integer), _) if text != "-0" => Self::Value(integer.into()),
            (Err(_), Ok(integer)) => Self::Value(integer.into()),
            _ => Self::Float(text.parse().unwrap_or(f64::NAN), text.into()),
        }
    }

    /// Hands it to the template that is being rendered.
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

#[derive(Debug)]
struct Members {
    json: Box<str>,
    parsed: OnceLock<BTreeMap<String, Field>>,
}

impl Members {
    /// A member that is null counts as missing, so that it is never written out as "None".
    fn parsed(&self) -> &BTreeMap<String, Field> {
        self.parsed.get_or_init(|| {
            let members: BTreeMap<String, &RawValue> =
                serde_json::from_str(&self.json).unwrap_or_default();
            let present = members.into_iter().filter(|(_, json)| json.get() != "null");
            present
                .map(|(name, json)| (name, Field::of(json)))
                .collect()
        })
    }
}

impl Object for Members {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.parsed().get(key.as_str()?).map(Field::read)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.mapped_rev_enumerator(|members| {
            Box::new(
                members
                    .parsed()
                    .keys()
                    .map(|name| Value::from(name.as_str())),
            )
        })
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.parsed().len())
    }
}

#[derive(Debug)]
struct Elements {
    json: Box<str>,
    parsed: OnceLock<Vec<Field>>,
}

impl Elements {
    fn parsed(&self) -> &[Field] {
        self.parsed.get_or_init(|| {
            let elements: Vec<&RawValue> = serde_json::from_str(&self.json).unwrap_or_default();
            elements.into_iter().map(Field::of).collect()
        })
    }
}

impl Object for Elements {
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
