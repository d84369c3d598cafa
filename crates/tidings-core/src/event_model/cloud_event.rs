//! The event, and the specification's JSON format.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

use super::{EventData, Extension};
use crate::{
    Data, Error, EventTime,
    data::is_content_type,
    json,
    object::{Members, ObjectWriter},
};

pub(super) const SPEC_VERSION: &str = "1.0";

/// A CloudEvent 1.0 of any type.
///
/// ```
/// use tidings_core::{Data, JsonText, events::CloudEvent};
///
/// let mut event = CloudEvent::new("7", "https://shop.example", "invoice.paid");
/// event.set_extension("region", "eu")?;
/// event.data = Some(Data::Json(JsonText::new(r#"{"total": 1.10}"#)?));
///
/// let json = r#"{"specversion":"1.0","id":"7","source":"https://shop.example","type":"invoice.paid","region":"eu","data":{"total": 1.10}}"#;
/// assert_eq!(event.to_json(), json.as_bytes());
/// assert_eq!(CloudEvent::from_json(json.as_bytes())?, event);
/// # Ok::<(), tidings_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudEvent {
    /// The event's id, which is unique within its source.
    pub id: String,
    /// Where the event happened, as a URI reference.
    pub source: String,
    /// The attribute `type`.
    pub event_type: String,
    /// When the event happened.
    pub time: Option<EventTime>,
    /// What in the source the event concerns.
    pub subject: Option<String>,
    /// The attribute `datacontenttype`. With none, data that is not binary is JSON.
    pub data_content_type: Option<String>,
    /// The attribute `dataschema`: a URI.
    pub data_schema: Option<String>,
    /// The event's data, which the JSON format has as `data` or as `data_base64`.
    pub data: Option<Data>,
    pub(super) extensions: BTreeMap<String, Extension>,
}

impl CloudEvent {
    /// Creates an event with only the required attributes.
    pub fn new(
        id: impl Into<String>,
        source: impl Into<String>,
        event_type: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            source: source.into(),
            event_type: event_type.into(),
            time: None,
            subject: None,
            data_content_type: None,
            data_schema: None,
            data: None,
            extensions: BTreeMap::new(),
        }
    }

    /// Reads the JSON format, as in a body of the type `application/cloudevents+json`.
    pub fn from_json(json: &[u8]) -> Result<Self, Error> {
        Self::from_members(Members::parse(json)?)
    }

    pub(crate) fn from_members(mut members: Members<'_>) -> Result<Self, Error> {
        check_version(&members.required::<String>("specversion")?)?;
        let mut event = Self {
            id: members.required("id")?,
            source: members.required("source")?,
            event_type: members.required("type")?,
            time: members.optional("time")?,
            subject: members.optional("subject")?,
            data_content_type: members.optional("datacontenttype")?,
            data_schema: members.optional("dataschema")?,
            data: members.data("data_base64")?,
            extensions: BTreeMap::new(),
        };
        for (name, value) in members.into_remaining() {
            if let Some(value) = json::parse_field::<Option<Extension>>(&name, value.get())? {
                event.set_extension(&name, value)?;
            }
        }
        event.check()?;
        Ok(event)
    }

    /// Checks the attributes against the specification. An event that was parsed has already passed
    /// this check.
    pub fn check(&self) -> Result<(), Error> {
        for (name, text) in self.required_texts().chain(self.optional_texts()) {
            let problem = match name {
                _ if text.is_empty() => "must not be empty",
                "source" if fluent_uri::UriRef::parse(text.as_str()).is_err() => {
                    "must be a URI reference"
                }
                "dataschema" if fluent_uri::Uri::parse(text.as_str()).is_err() => {
                    "must be an absolute URI"
                }
                "datacontenttype" if !is_content_type(text) => {
                    "must be a media type, such as application/json"
                }
                _ if text.contains(is_forbidden) => HAS_FORBIDDEN_CHARACTER,
                _ => continue,
            };
            return Err(Error::invalid(name, problem));
        }

        for (name, value) in self.extensions() {
            if value
                .as_str()
                .is_some_and(|text| text.contains(is_forbidden))
            {
                return Err(Error::invalid(name, HAS_FORBIDDEN_CHARACTER));
            }
        }
        Ok(())
    }

    /// Returns the name and the value of each required text attribute.
    fn required_texts(&self) -> impl Iterator<Item = (&'static str, &String)> {
        [
            ("id", &self.id),
            ("source", &self.source),
            ("type", &self.event_type),
        ]
        .into_iter()
    }

    /// Returns the name and the value of each optional text attribute that is set.
    fn optional_texts(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let all = [
            ("subject", &self.subject),
            ("datacontenttype", &self.data_content_type),
            ("dataschema", &self.data_schema),
        ];
        all.into_iter()
            .filter_map(|(name, text)| Some((name, text.as_ref()?)))
    }

    /// Writes the JSON format, compact around the verbatim data. A character that no attribute may
    /// hold, such as a line break, is written as U+FFFD.
    pub fn to_json(&self) -> Vec<u8> {
        let mut object = ObjectWriter::with_room_for(self.data.as_ref());
        object.member("specversion", SPEC_VERSION);
        for (name, text) in self.required_texts() {
            object.member(name, replace_forbidden(text));
        }
        if let Some(time) = &self.time {
            object.member("time", time);
        }
        for (name, text) in self.optional_texts() {
            object.member(name, replace_forbidden(text));
        }
        for (name, value) in self.extensions() {
            match value {
                Extension::String(text) => object.member(name, replace_forbidden(text)),
                other => object.member(name, other),
            }
        }
        match &self.data {
            Some(Data::Json(json)) => object.verbatim("data", json),
            Some(Data::Binary(bytes)) => object.base64("data_base64", bytes),
            None => {}
        }
        object.finish()
    }

    /// Parses the event's data as one of the catalogue's types.
    pub fn typed_data(&self) -> Result<EventData, Error> {
        if !EventData::TYPES.contains(&self.event_type.as_str()) {
            return Err(Error::UnknownType(self.event_type.clone()));
        }
        match &self.data {
            Some(Data::Json(json)) => EventData::parse(&self.event_type, json),
            _ => Err(Error::invalid("data", "must be a JSON object")),
        }
    }
}

pub(super) fn check_version(version: &str) -> Result<(), Error> {
    if version == SPEC_VERSION {
        Ok(())
    } else {
        Err(Error::invalid("specversion", "must be \"1.0\""))
    }
}

const HAS_FORBIDDEN_CHARACTER: &str = "must not hold a control character or a Unicode noncharacter";

/// Whether the specification forbids this character in an attribute.
fn is_forbidden(c: char) -> bool {
    // The noncharacters are one block, and the last two code points of every plane.
    let is_noncharacter = ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe;
    c.is_control() || is_noncharacter
}

fn replace_forbidden(text: &str) -> Cow<'_, str> {
    if text.contains(is_forbidden) {
        text.replace(is_forbidden, "\u{fffd}").into()
    } else {
        text.into()
    }
}

/// With `serde_json`, this writes what [`CloudEvent::to_json`] does. So a `Vec` of events is
/// written as a batch.
impl Serialize for CloudEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<&RawValue>(&self.to_json())
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }
}

/// With `serde_json`, this reads what [`CloudEvent::from_json`] does. So a batch is read as a `Vec`
/// of events.
impl<'de> Deserialize<'de> for CloudEvent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        Self::from_json(json.get().as_bytes()).map_err(de::Error::custom)
    }
}
