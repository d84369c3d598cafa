//! What the flags say, as a request's body or query.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fields(Map<String, Value>);

impl Fields {
    /// A flag that was not given, which is `None` or an empty list, is left out.
    pub fn with(self, name: &str, value: impl Serialize) -> Self {
        let value = json!(value);
        let is_given = !value.is_null() && value != json!([]);
        self.with_nullable(name, is_given.then_some(value))
    }

    /// For a value that may be null when it is given.
    pub fn with_nullable(mut self, name: &str, value: Option<impl Serialize>) -> Self {
        self.0
            .extend(value.map(|value| (name.into(), json!(value))));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.shift_remove(name);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn json(self) -> String {
        Value::Object(self.0).to_string()
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(|(name, value)| {
            (
                &**name,
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), String::from),
            )
        })
    }
}
