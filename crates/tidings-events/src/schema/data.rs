//! An event's data, parsed to be checked against a schema.
//!
//! Its numbers mean what those of a schema's [`Document`](super::document::Document) do, but it
//! takes far less memory than that, since a publisher chooses its shape.

use std::{borrow::Cow, collections::HashMap};

use jsonschema::json::{JsonNumber, cmp};
use serde_json::{Number, Value};

use super::{
    decimal::Decimal,
    document::{float_for, is_long, is_plainly_short},
};
use crate::json_tree::{Json, JsonTree, NullMembers};

/// Limits nesting as `serde_json` does, since checking goes as deep as the data does.
const MAX_DEPTH: usize = 127;
/// A number with a longer text than this is parsed only once, and not at each look.
const MAX_REPARSED_BYTES: usize = 32;
/// Roughly what a value or a member's name takes in memory once it is copied, apart from its
/// content.
pub(super) const OVERHEAD_BYTES: u64 = 64;

pub(super) struct Data {
    pub tree: JsonTree,
    /// The numbers that are long or slow to parse, by the address of their text. With each is
    /// whether it is long.
    parsed_numbers: HashMap<usize, (Number, bool)>,
}

impl Data {
    /// Parses valid JSON. An error says why it cannot be checked.
    pub fn parse(json: &str) -> Result<Self, &'static str> {
        let tree = JsonTree::parse(json, NullMembers::Keep);
        if tree.depth() > MAX_DEPTH {
            return Err("it is nested too deeply");
        }
        if tree.has_invalid_string() {
            return Err("a string has half of a surrogate pair");
        }

        let mut parsed_numbers = HashMap::new();
        for text in tree.numbers().filter(|text| !is_plainly_short(text)) {
            let number: Number = serde_json::from_str(text).map_err(|_| "number out of range")?;
            if is_long(text) {
                let float = Number::from_f64(float_for(text)).unwrap_or(number);
                parsed_numbers.insert(text.as_ptr().addr(), (float, true));
            } else if text.len() > MAX_REPARSED_BYTES {
                parsed_numbers.insert(text.as_ptr().addr(), (number, false));
            }
        }
        Ok(Self {
            tree,
            parsed_numbers,
        })
    }

    /// Reads the text of one of this data's numbers.
    pub fn number<'a>(&self, text: &'a str) -> ExactNumber<'a> {
        if !is_plainly_short(text)
            && let Some((number, is_long)) = self.parsed_numbers.get(&text.as_ptr().addr())
        {
            return ExactNumber {
                number: number.clone(),
                long_text: is_long.then_some(text),
            };
        }

        // `parse` has refused any number that cannot be read.
        let number = serde_json::from_str(text).unwrap_or_else(|_| Number::from(0));
        ExactNumber {
            number,
            long_text: None,
        }
    }

    /// Roughly how much memory a copy of one of this data's values would take.
    pub fn approximate_bytes(&self, json: Json<'_>) -> u64 {
        let bytes_of = |id| self.approximate_bytes(self.tree.get(id));
        let content_bytes = match json {
            Json::String(text) => text.len() as u64,
            Json::Number(text) if text.len() > MAX_REPARSED_BYTES => text.len() as u64,
            Json::Array(elements) => elements.iter().map(bytes_of).sum(),
            Json::Object(members) => members
                .iter()
                .map(|(name, value)| bytes_of(name) + bytes_of(value))
                .sum(),
            _ => 0,
        };
        OVERHEAD_BYTES + content_bytes
    }

    /// Whether one of this data's values equals a schema's, all of whose numbers are short.
    pub fn equals(&self, json: Json<'_>, expected: &Value) -> bool {
        match (json, expected) {
            (Json::Null, Value::Null) => true,
            (Json::Bool(value), Value::Bool(expected)) => value == *expected,
            (Json::String(text), Value::String(expected)) => text == expected,
            (Json::Number(text), _) => {
                cmp::equal(&Value::Number(self.number(text).number), expected)
            }
            (Json::Array(elements), Value::Array(expected)) => {
                let mut pairs = elements.iter().zip(expected);
                elements.count() == expected.len()
                    && pairs.all(|(id, expected)| self.equals(self.tree.get(id), expected))
            }
            (Json::Object(members), Value::Object(expected)) => {
                members.count() == expected.len()
                    && expected.iter().all(|(name, expected)| {
                        let member = self.tree.find(members, name);
                        member.is_some_and(|(_, id)| self.equals(self.tree.get(id), expected))
                    })
            }
            _ => false,
        }
    }

    /// Writes one of this data's values as
    /// [`Document::canonical_json`](super::document::Document::canonical_json) does.
    pub fn canonical_json(&self, json: Json<'_>) -> String {
        let mut canonical = String::new();
        self.write_canonical(json, &mut canonical);
        canonical
    }

    fn write_canonical(&self, json: Json<'_>, canonical: &mut String) {
        match json {
            Json::Null | Json::InvalidString => canonical.push_str("null"),
            Json::Bool(value) => canonical.push_str(&value.to_string()),
            Json::String(text) => canonical.push_str(&Value::from(text).to_string()),
            Json::Number(text) => {
                let number = self.number(text);
                if number.number.is_f64() {
                    canonical.push_str(&number.to_decimal().to_string());
                } else {
                    // JSON has only one way to write an integer without a point or an exponent.
                    canonical.push_str(text);
                }
            }
            Json::Array(elements) => {
                canonical.push('[');
                for (index, id) in elements.iter().enumerate() {
                    canonical.push_str(if index == 0 { "" } else { "," });
                    self.write_canonical(self.tree.get(id), canonical);
                }
                canonical.push(']');
            }
            Json::Object(members) => {
                canonical.push('{');
                for (index, (name, value)) in members.iter().enumerate() {
                    canonical.push_str(if index == 0 { "" } else { "," });
                    self.write_canonical(self.tree.get(name), canonical);
                    canonical.push(':');
                    self.write_canonical(self.tree.get(value), canonical);
                }
                canonical.push('}');
            }
        }
    }
}

/// A number in the data.
pub(super) struct ExactNumber<'a> {
    pub number: Number,
    /// The number as it was written, if it is [long](super::document).
    pub long_text: Option<&'a str>,
}

impl ExactNumber<'_> {
    fn to_decimal(&self) -> Decimal {
        match self.long_text {
            Some(text) => Decimal::parse(text),
            None => Decimal::parse(&self.number.to_string()),
        }
    }
}

impl JsonNumber for ExactNumber<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.number.as_u64()
    }

    fn as_i64(&self) -> Option<i64> {
        self.number.as_i64()
    }

    fn as_f64(&self) -> Option<f64> {
        self.number.as_f64()
    }

    fn as_str(&self) -> Cow<'_, str> {
        match self.long_text {
            // `multipleOf` would take a number with an exponent for its float.
            Some(text) if text.contains(['e', 'E']) => Decimal::parse(text).written_out().into(),
            Some(text) => text.into(),
            None => self.number.to_string().into(),
        }
    }

    fn to_number(&self) -> Cow<'_, Number> {
        Cow::Borrowed(&self.number)
    }

    fn is_integer(&self) -> bool {
        match self.long_text {
            Some(text) => Decimal::parse(text).is_integer(),
            None => self.number.is_integer(),
        }
    }

    fn is_written_as_integer(&self) -> bool {
        match self.long_text {
            Some(text) => !text.contains(['.', 'e', 'E']),
            None => self.number.is_written_as_integer(),
        }
    }
}
