use base64::prelude::*;
use serde::Serialize;

use crate::{Data, JsonText};

/// A compact object, with its members in the order that they are written.
pub struct Object(Vec<u8>);

impl Object {
    /// With room for an envelope around `data`.
    pub fn around(data: Option<&Data>) -> Self {
        let size = if let Some(Data::Json(json)) = data {
            json.as_str().len()
        } else {
            0
        };
        Self(Vec::with_capacity(size + 512))
    }

    /// `value` must not be a map whose keys are not strings.
    pub fn member(&mut self, name: &str, value: impl Serialize) {
        self.name(name);
        self.value(value);
    }

    pub fn verbatim(&mut self, name: &str, json: &JsonText) {
        self.name(name);
        self.0
            .extend_from_slice(json.as_str().trim_ascii().as_bytes());
    }

    pub fn base64(&mut self, name: &str, bytes: &[u8]) {
        self.member(name, BASE64_STANDARD.encode(bytes));
    }

    /// It must have a member.
    pub fn finish(mut self) -> Vec<u8> {
        self.0.push(b'}');
        self.0
    }

    fn name(&mut self, name: &str) {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        self.value(name);
        self.0.push(b':');
    }

    fn value(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut self.0, &value).expect("envelopes have only string keys");
    }
}
