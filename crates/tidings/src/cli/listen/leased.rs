//! Makes a request's message of a delivery that `receive` has handed out.
//!
//! The body is the payload, byte for byte. `receive` does not name the endpoint's format, and a pull
//! token cannot look it up, so the two headers that depend on the format are told from the payload.

use anyhow::{Context, Result};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::value::RawValue;
use tidings_engine::{DeliveryId, routing::EventType};
use tidings_events::formats::Format;
use tidings_transport::{Contents, Message};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeasedDelivery {
    pub receipt: String,
    delivery_id: DeliveryId,
    #[serde(rename = "type")]
    pub event_type: EventType,
    pub sequence: i64,
    /// It is JSON's `null` if the body is in `payload_base64`.
    payload: Box<RawValue>,
    payload_base64: Option<String>,
    /// Comes with `payload_base64`.
    #[serde(default)]
    content_type: String,
}

/// The fields of a payload that show its format.
#[derive(Default, Deserialize)]
struct FormatMarks {
    /// A CloudEvent has this.
    specversion: Option<String>,
    /// What the `tracker` format calls the event.
    event: Option<String>,
}

impl LeasedDelivery {
    /// `organization_id` is empty if it is not known.
    pub fn to_message<'a>(&'a self, organization_id: &'a str) -> Result<Message<'a>> {
        let marks = self.format_marks();
        let (content_type, body) = match &self.payload_base64 {
            Some(encoded) => {
                let bytes = BASE64_STANDARD
                    .decode(encoded)
                    .context("a payload cannot be read")?;
                (self.content_type.as_str(), bytes)
            }
            None if marks.specversion.is_some() => {
                ("application/cloudevents+json", self.payload.get().into())
            }
            None => ("application/json", self.payload.get().into()),
        };

        Ok(Message {
            id: self.delivery_id,
            sequence: self.sequence,
            organization_id,
            contents: Contents::Event {
                name: self.event_name(&marks),
            },
            content_type,
            body,
        })
    }

    fn format_marks(&self) -> FormatMarks {
        // Serde would also fill a struct from an array, by position.
        let json = self.payload.get();
        if !json.starts_with('{') {
            return FormatMarks::default();
        }
        serde_json::from_str(json).unwrap_or_default()
    }

    /// Returns the event's type, without a format's prefix if the body leaves that out too.
    fn event_name(&self, marks: &FormatMarks) -> &str {
        let full_name = self.event_type.as_str();
        Format::ALL
            .iter()
            .filter_map(|format| full_name.strip_prefix(format.type_prefix()?))
            .find(|short_name| marks.event.as_deref() == Some(short_name))
            .unwrap_or(full_name)
    }
}
