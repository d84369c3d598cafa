//! Attributes beyond the specification's own, and those in which Tidings puts an actor and a
//! resource.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use super::CloudEvent;
use crate::{Error, envelope::Actor};

/// The specification's own names, which no extension may have.
const RESERVED_NAMES: &[&str] = &[
    "specversion",
    "id",
    "source",
    "type",
    "time",
    "subject",
    "datacontenttype",
    "dataschema",
    "data",
];
/// The extensions that hold an [`Actor`], in the order of its fields.
const ACTOR_EXTENSIONS: [&str; 5] = [
    "actortype",
    "actorid",
    "actorname",
    "actoremail",
    "actoraddress",
];

/// An extension's value. URIs, times and binary values are strings, as in the JSON format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Extension {
    /// `true` or `false`.
    Boolean(bool),
    /// A whole number.
    Integer(i32),
    /// Text. Every value read from a header is this.
    String(String),
}

impl Extension {
    /// Returns the text, if the value is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self {
            Some(text)
        } else {
            None
        }
    }
}

// A derived implementation would copy all of an object or array before it refused it.
impl<'de> Deserialize<'de> for Extension {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(ExtensionVisitor)?
            .ok_or_else(|| de::Error::custom("must be a string, a boolean or a 32-bit integer"))
    }
}

/// Gives `None` for a value that no extension can have.
struct ExtensionVisitor;

impl<'de> Visitor<'de> for ExtensionVisitor {
    type Value = Option<Extension>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a boolean or a 32-bit integer")
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Some(Extension::Boolean(value)))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self::Value, E> {
        Ok(i32::try_from(value).ok().map(Extension::Integer))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self::Value, E> {
        Ok(i32::try_from(value).ok().map(Extension::Integer))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Some(Extension::String(value.to_owned())))
    }

    fn visit_bytes<E: de::Error>(self, value: &[u8]) -> Result<Self::Value, E> {
        std::str::from_utf8(value).map_or(Ok(None), |text| self.visit_str(text))
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, array: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(array).map(|_| None)
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_map(object).map(|_| None)
    }
}

/// Writes the value as the specification's canonical string.
impl fmt::Display for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::String(value) => value.fmt(f),
        }
    }
}

impl From<bool> for Extension {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

impl From<i32> for Extension {
    fn from(value: i32) -> Self {
        Self::Integer(value)
    }
}

impl From<&str> for Extension {
    fn from(value: &str) -> Self {
        Self::String(value.into())
    }
}

impl From<String> for Extension {
    fn from(value: String) -> Self {
        Self::String(value)
    }
}

impl CloudEvent {
    /// Returns the extension with this name.
    pub fn extension(&self, name: &str) -> Option<&Extension> {
        self.extensions.get(name)
    }

    /// Returns all extensions, in the order of their names.
    pub fn extensions(&self) -> impl Iterator<Item = (&str, &Extension)> {
        self.extensions
            .iter()
            .map(|(name, value)| (name.as_str(), value))
    }

    /// Sets an extension. The name must be lower-case letters and digits, and not one of the
    /// specification's own.
    pub fn set_extension(&mut self, name: &str, value: impl Into<Extension>) -> Result<(), Error> {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        if name.is_empty() || !name.bytes().all(is_allowed) {
            return Err(Error::invalid(
                name,
                "is not a CloudEvents attribute, whose name has only a-z and 0-9",
            ));
        }
        if RESERVED_NAMES.contains(&name) {
            return Err(Error::invalid(name, "cannot be an extension"));
        }
        self.extensions.insert(name.into(), value.into());
        Ok(())
    }

    /// Removes an extension, and returns the value that it had.
    pub fn remove_extension(&mut self, name: &str) -> Option<Extension> {
        self.extensions.remove(name)
    }

    /// Returns who caused the event, from the extensions `actortype`, `actorid`, `actorname`,
    /// `actoremail` and `actoraddress`.
    pub fn actor(&self) -> Actor {
        let [kind, id, name, email, address] =
            ACTOR_EXTENSIONS.map(|name| self.extension(name).map(Extension::to_string));
        Actor {
            kind,
            id,
            name,
            email,
            address,
        }
    }

    /// Sets the five extensions that [`CloudEvent::actor`] reads, and removes each that `actor`
    /// lacks.
    pub fn set_actor(&mut self, actor: Actor) {
        let values = [actor.kind, actor.id, actor.name, actor.email, actor.address];
        for (name, value) in ACTOR_EXTENSIONS.into_iter().zip(values) {
            match value {
                Some(value) => self.extensions.insert(name.into(), value.into()),
                None => self.extensions.remove(name),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::de::value::{self, BytesDeserializer};

    use super::*;

    #[test]
    fn every_other_value_is_refused_in_the_same_words() {
        for json in ["null", "1.5", "2147483648", "[1]", r#"{"a":1}"#] {
            let error = serde_json::from_str::<Extension>(json).unwrap_err();
            let expected = "must be a string, a boolean or a 32-bit integer";
            assert_eq!(error.to_string(), expected, "{json}");
        }
    }

    #[test]
    fn bytes_that_are_text_are_a_string() {
        let bytes = BytesDeserializer::<value::Error>::new(b"eu");
        let extension = Extension::deserialize(bytes).unwrap();
        assert_eq!(extension, Extension::String("eu".into()));
    }
}
