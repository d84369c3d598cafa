//! The fields of a signed body that an event has no place for, kept as its extensions.
//!
//! A field that can be a CloudEvents extension as it is becomes one, so that a filter can point at
//! it. The others are kept together in one extension, as the text of a JSON object.

use std::fmt::Write;

use serde_json::value::RawValue;
use tidings_core::events::Extension;
use tidings_events::draft::message::ORIGINAL_ID;

use super::body::Fields;

const EXTRA_FIELDS: &str = "extrafields";
pub(super) const ADDED_BY_SOURCES: [&str; 2] = [EXTRA_FIELDS, ORIGINAL_ID];

pub(super) const CLOUD_EVENT_FIELDS: [&str; 10] = [
    "specversion",
    "id",
    "source",
    "type",
    "time",
    "subject",
    "datacontenttype",
    "dataschema",
    "data",
    "data_base64",
];
/// Extensions that mean something to Tidings or to the CloudEvents SDKs, which a sender's field of
/// that name does not.
const MEANINGFUL: [&str; 12] = [
    "resourceid",
    "mailboxid",
    "actortype",
    "actorid",
    "actorname",
    "actoremail",
    "actoraddress",
    "recipients",
    "traceparent",
    "tracestate",
    "schemaurl",
    "datacontentencoding",
];

/// The length that the CloudEvents specification recommends, and some of its SDKs enforce.
const MAX_NAME_LENGTH: usize = 20;
const MAX_OWN_EXTENSIONS: usize = 32;

pub(super) fn as_extensions(fields: Fields<'_>) -> Vec<(String, Extension)> {
    let mut extensions = Vec::new();
    let mut rest = Fields::new();
    for (name, value) in fields {
        match own_extension(&name, value) {
            Some(extension) if extensions.len() < MAX_OWN_EXTENSIONS => {
                extensions.push((name, extension))
            }
            _ => _ = rest.insert(name, value),
        }
    }
    if !rest.is_empty() {
        extensions.push((
            EXTRA_FIELDS.into(),
            without_forbidden_characters(&to_json(&rest)).into(),
        ));
    }
    extensions
}

fn own_extension(name: &str, value: &RawValue) -> Option<Extension> {
    let is_taken = CLOUD_EVENT_FIELDS.contains(&name)
        || MEANINGFUL.contains(&name)
        || ADDED_BY_SOURCES.contains(&name);
    if is_taken
        || !is_attribute_name(name)
        || name.len() > MAX_NAME_LENGTH
        || has_forbidden_character(value)
    {
        return None;
    }
    serde_json::from_str(value.get()).ok()
}

/// An object with each value byte for byte.
pub(super) fn to_json(fields: &Fields<'_>) -> String {
    serde_json::to_string(fields).expect("its keys are strings")
}

pub(super) fn is_attribute_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

/// Whether it is a string that no CloudEvents attribute may hold.
pub(super) fn has_forbidden_character(value: &RawValue) -> bool {
    serde_json::from_str::<String>(value.get()).is_ok_and(|text| text.contains(is_forbidden))
}

/// Control characters and Unicode's noncharacters.
fn is_forbidden(character: char) -> bool {
    let is_noncharacter =
        ('\u{fdd0}'..='\u{fdef}').contains(&character) || u32::from(character) & 0xfffe == 0xfffe;
    character.is_control() || is_noncharacter
}

/// The same JSON, spelt so that an attribute may hold it.
fn without_forbidden_characters(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            // JSON has these only between its tokens, and the other forbidden ones only inside
            // strings.
            '\n' | '\r' | '\t' => text.push(' '),
            _ if is_forbidden(character) => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    write!(text, "\\u{unit:04x}").expect("a string takes any text");
                }
            }
            _ => text.push(character),
        }
    }
    text
}
