//! An event's data, kept as the bytes that its publisher wrote.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize, Serializer, de::IgnoredAny, ser};
use serde_json::value::RawValue;

use crate::{Error, json};

/// Valid JSON, byte for byte as it was written: key order, spacing, `1.10` and long integers
/// survive.
///
/// ```
/// let json = tidings_core::JsonText::new(r#"{"b": 1.10, "a": 2}"#)?;
/// assert_eq!(json.as_str(), r#"{"b": 1.10, "a": 2}"#);
/// assert_eq!(json.parse::<serde_json::Value>()?["a"], 2);
/// # Ok::<(), tidings_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonText(Arc<str>);

impl JsonText {
    /// Checks that `text` is JSON.
    pub fn new(text: &str) -> Result<Self, Error> {
        serde_json::from_str::<IgnoredAny>(text).map_err(Error::not_json)?;
        json::refuse_reserved_key(text)?;
        Ok(Self(text.into()))
    }

    /// Encodes a value compactly. A whole `f64` is written without a fraction.
    pub fn encode(value: &impl Serialize) -> Result<Self, Error> {
        let text = json::php::encode(value, json::php::Encoding::Unescaped)?;
        Ok(Self(text.into()))
    }

    /// Returns the JSON as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Parses the JSON into a type. An error names the path, beginning with `data`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        // A `JsonText` that was made from a `RawValue` has not been checked for the key yet.
        json::refuse_reserved_key(&self.0)?;
        json::parse_field("data", &self.0)
    }
}

impl From<&RawValue> for JsonText {
    fn from(value: &RawValue) -> Self {
        Self(value.get().into())
    }
}

/// With `serde_json`, the text is written unchanged.
impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0)
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }
}

/// What an event carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    /// JSON; or text of another content type, as a JSON string.
    Json(JsonText),
    /// Any other bytes. In an envelope they are base64.
    Binary(Arc<[u8]>),
}

impl Data {
    /// Returns the data alone, as a body of this content type. Text of a type other than JSON is
    /// taken out of its JSON string.
    ///
    /// ```
    /// use tidings_core::{Data, JsonText};
    ///
    /// let data = Data::Json(JsonText::new(r#""a,b\n""#)?);
    /// assert_eq!(*data.to_bytes(Some("text/csv")), *b"a,b\n");
    /// assert_eq!(*data.to_bytes(None), *br#""a,b\n""#);
    /// # Ok::<(), tidings_core::Error>(())
    /// ```
    pub fn to_bytes(&self, content_type: Option<&str>) -> Cow<'_, [u8]> {
        match self {
            Self::Binary(bytes) => Cow::Borrowed(bytes),
            Self::Json(json) => {
                if !self.is_json(content_type)
                    && let Ok(text) = json.parse::<String>()
                {
                    Cow::Owned(text.into())
                } else {
                    Cow::Borrowed(json.0.as_bytes())
                }
            }
        }
    }

    /// Reads a body, as the reverse of [`Data::to_bytes`]. With no content type, the body is JSON
    /// if it parses as JSON, and otherwise binary.
    pub(crate) fn from_bytes(bytes: &[u8], content_type: Option<&str>) -> Result<Self, Error> {
        let Some(content_type) = content_type else {
            return Ok(Self::from_json_bytes(bytes).unwrap_or_else(|_| Self::Binary(bytes.into())));
        };

        if is_json_type(content_type) {
            Self::from_json_bytes(bytes)
        } else if is_utf8_text_type(content_type)
            && let Ok(text) = str::from_utf8(bytes)
        {
            JsonText::encode(&text).map(Self::Json)
        } else {
            Ok(Self::Binary(bytes.into()))
        }
    }

    fn from_json_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let text = json::decode_utf8(bytes)?;
        JsonText::new(text).map(Self::Json)
    }

    /// Whether [`Data::to_bytes`] gives JSON for this content type.
    pub fn is_json(&self, content_type: Option<&str>) -> bool {
        matches!(self, Self::Json(_)) && content_type.is_none_or(is_json_type)
    }
}

/// Returns a content type's `type/subtype`, in lower case and without parameters.
fn media_type(content_type: &str) -> String {
    content_type
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
}

fn is_json_type(content_type: &str) -> bool {
    let media_type = media_type(content_type);
    media_type.ends_with("/json") || media_type.ends_with("+json")
}

fn is_utf8_text_type(content_type: &str) -> bool {
    let media_type = media_type(content_type);
    let lowercase = content_type.to_ascii_lowercase();
    let charset = lowercase
        .split(';')
        .find_map(|parameter| parameter.trim().strip_prefix("charset="));
    match charset {
        Some(charset) => matches!(charset.trim_matches('"'), "utf-8" | "us-ascii"),
        None => {
            media_type.starts_with("text/")
                || media_type.ends_with("/xml")
                || media_type.ends_with("+xml")
        }
    }
}

/// Whether `text` is `type/subtype`, perhaps with parameters, and is fit to be a header's value.
pub(crate) fn is_content_type(text: &str) -> bool {
    let is_printable = text
        .bytes()
        .all(|byte| byte.is_ascii_graphic() || byte == b' ');
    // A type and a subtype allow the same characters as a header's name.
    let is_token = |word: &str| http::HeaderName::try_from(word).is_ok();
    is_printable
        && media_type(text)
            .split_once('/')
            .is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype))
}
