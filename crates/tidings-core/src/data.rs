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
        json::refuse_reserved_key(text).map(|()| Self(text.into()))
    }

    /// Encodes a value compactly. A whole `f64` is written without a fraction.
    pub fn encode(value: &impl Serialize) -> Result<Self, Error> {
        json::php::encode(value, json::php::Encoding::Unescaped).map(|text| Self(text.into()))
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads it into a type. An error names the path, beginning with `data`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        // One that was made from a `RawValue` has not been looked at.
        json::refuse_reserved_key(&self.0)?;
        json::typed("data", &self.0)
    }
}

impl From<&RawValue> for JsonText {
    fn from(value: &RawValue) -> Self {
        Self(value.get().into())
    }
}

/// `serde_json` writes it as it is.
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
    /// The data alone, as a body of this content type: text is no longer a JSON string.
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
                let text = content_type
                    .filter(|kind| !is_json(kind))
                    .and_then(|_| json.parse::<String>().ok());
                text.map_or(Cow::Borrowed(json.0.as_bytes()), |text| {
                    Cow::Owned(text.into())
                })
            }
        }
    }

    /// The reverse of [`Data::to_bytes`]. With no content type, it is JSON if it can be.
    pub(crate) fn from_bytes(bytes: &[u8], content_type: Option<&str>) -> Result<Self, Error> {
        let (as_json, binary) = (
            || JsonText::new(json::text(bytes)?).map(Self::Json),
            || Self::Binary(bytes.into()),
        );
        match (content_type, str::from_utf8(bytes)) {
            (None, _) => Ok(as_json().unwrap_or_else(|_| binary())),
            (Some(kind), _) if is_json(kind) => as_json(),
            (Some(kind), Ok(text)) if is_utf8_text(kind) => JsonText::encode(&text).map(Self::Json),
            _ => Ok(binary()),
        }
    }

    /// Whether [`Data::to_bytes`] gives JSON for this content type.
    pub fn is_json(&self, content_type: Option<&str>) -> bool {
        matches!(self, Self::Json(_)) && content_type.is_none_or(is_json)
    }
}

/// In lower case, and without parameters.
fn essence(content_type: &str) -> String {
    content_type
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
}

fn is_json(content_type: &str) -> bool {
    let essence = essence(content_type);
    essence.ends_with("/json") || essence.ends_with("+json")
}

fn is_utf8_text(content_type: &str) -> bool {
    let (essence, whole) = (essence(content_type), content_type.to_ascii_lowercase());
    match whole
        .split(';')
        .find_map(|parameter| parameter.trim().strip_prefix("charset="))
    {
        Some(charset) => matches!(charset.trim_matches('"'), "utf-8" | "us-ascii"),
        None => {
            essence.starts_with("text/") || essence.ends_with("/xml") || essence.ends_with("+xml")
        }
    }
}

/// `type/subtype` and perhaps parameters, fit to be a header's value.
pub(crate) fn is_content_type(text: &str) -> bool {
    let is_token = |word: &str| http::HeaderName::try_from(word).is_ok();
    text.bytes()
        .all(|byte| byte.is_ascii_graphic() || byte == b' ')
        && essence(text)
            .split_once('/')
            .is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype))
}
