//! Writes a JSON object a member at a time.

use base64::prelude::*;
use serde::Serialize;

use crate::{Data, JsonText};

/// The capacity that is reserved for all members but the data.
const ENVELOPE_BYTES: usize = 512;

/// Builds a compact object, with its members in the order in which they are written.
pub struct ObjectWriter(Vec<u8>);

impl ObjectWriter {
    /// Creates a writer with enough capacity for `data` and a usual envelope around it.
    pub fn with_room_for(data: Option<&Data>) -> Self {
        let data_bytes = match data {
            Some(Data::Json(json)) => json.as_str().len(),
            _ => 0,
        };
        Self(Vec::with_capacity(data_bytes + ENVELOPE_BYTES))
    }

    /// Writes a member. If `value` is a map, its keys must be strings.
    pub fn member(&mut self, name: &str, value: impl Serialize) {
        self.write_name(name);
        self.write_value(value);
    }

    /// Writes a member whose JSON is kept as it is, but for whitespace around it.
    pub fn verbatim(&mut self, name: &str, json: &JsonText) {
        self.write_name(name);
        self.0
            .extend_from_slice(json.as_str().trim_ascii().as_bytes());
    }

    pub fn base64(&mut self, name: &str, bytes: &[u8]) {
        self.member(name, BASE64_STANDARD.encode(bytes));
    }

    /// Closes the object. At least one member must have been written, since the first opens it.
    pub fn finish(mut self) -> Vec<u8> {
        self.0.push(b'}');
        self.0
    }

    fn write_name(&mut self, name: &str) {
        let separator = if self.0.is_empty() { b'{' } else { b',' };
        self.0.push(separator);
        self.write_value(name);
        self.0.push(b':');
    }

    fn write_value(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut self.0, &value).expect("envelopes have only string keys");
    }
}
