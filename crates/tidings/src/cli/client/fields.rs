//! Collects the values of flags into a request's body or query.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The members of a JSON object, in the order in which they were added.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fields(Map<String, Value>);

impl Fields {
    /// Adds a field, unless `value` is `None` or an empty list, which means that its flag was not
    /// given.
    pub fn with(self, name: &str, value: impl Serialize) -> Self {
        let value = json!(value);
        let is_given = !value.is_null() && value != json!([]);
        self.with_nullable(name, is_given.then_some(value))
    }

    /// Adds a field if `value` is `Some`, even if what it holds is null.
    pub fn with_nullable(mut self, name: &str, value: Option<impl Serialize>) -> Self {
        if let Some(value) = value {
            self.0.insert(name.into(), json!(value));
        }
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.shift_remove(name);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_json(self) -> String {
        Value::Object(self.0).to_string()
    }

    /// Returns the fields as query parameters, in which a string has no quotes.
    pub(super) fn query_pairs(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(|(name, value)| {
            let text = match value {
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            (name.as_str(), text)
        })
    }
}
