//! Collects the values of flags into a request's body or query.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use url::form_urlencoded;

/// The members of a JSON object, in the order in which they were added. They are kept as text, so
/// that a number in a user's JSON keeps its digits.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fields(IndexMap<String, Box<RawValue>>);

impl Fields {
    /// Adds a field, unless `value` is `None` or an empty list, which means that its flag was not
    /// given.
    pub fn with(self, name: &str, value: impl Serialize) -> Self {
        let json = to_json(&value);
        let is_given = !matches!(json.get(), "null" | "[]");
        self.with_nullable(name, is_given.then_some(json))
    }

    /// Adds a field if `value` is `Some`, even if what it holds is null.
    pub fn with_nullable(mut self, name: &str, value: Option<impl Serialize>) -> Self {
        if let Some(value) = value {
            self.0.insert(name.into(), to_json(&value));
        }
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.shift_remove(name);
        self
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_json(self) -> String {
        to_json(&self).get().into()
    }

    /// Returns `path` with the fields as its query.
    pub fn appended_to(&self, path: String) -> String {
        if self.is_empty() {
            return path;
        }
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(self.query_pairs())
            .finish();
        format!("{path}?{query}")
    }

    /// Returns the fields as query parameters, in which a string has no quotes.
    pub(super) fn query_pairs(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(|(name, json)| {
            let text = serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().into());
            (name.as_str(), text)
        })
    }
}

fn to_json(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("the values of flags have only string keys")
}
