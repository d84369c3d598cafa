//! JSON bodies: 400 if it is not JSON, and 422 with the field if it is not the JSON that was
//! wanted.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::value::RawValue;
use serde_path_to_error::Segment;

use crate::error::{Error, Findings, Result};

/// The body as text, without a byte-order mark.
pub fn text(body: &[u8]) -> Result<&str> {
    let text = str::from_utf8(body)
        .map_err(|error| Error::Unreadable(format!("The body is not UTF-8: {error}")))?;
    tidings_core::refuse_reserved_key(text)?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::Unreadable(format!("The body is not valid JSON: {error}"))
}

pub fn object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    if let Ok(Object(value)) = serde_json::from_str(text) {
        return Ok(value);
    }
    // Tracking the path costs time, so only a request that has already failed pays for it.
    serde_json::from_str::<IgnoredAny>(text).map_err(unreadable)?;
    let tracked = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text));
    tracked.map(|Object(value)| value).map_err(invalid)
}

/// The items of an array, unparsed, or `None` if there are more than `max`.
pub fn items(text: &str, max: usize) -> Result<Option<Vec<&RawValue>>> {
    struct Items(usize);

    impl<'de> Visitor<'de> for Items {
        type Value = Option<Vec<&'de RawValue>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
            let mut items = Some(Vec::new());
            while let Some(item) = array.next_element()? {
                items.take_if(|items| items.len() == self.0);
                items.iter_mut().for_each(|items| items.push(item));
            }
            Ok(items)
        }
    }

    let mut deserializer = serde_json::Deserializer::from_str(text);
    let items = deserializer
        .deserialize_seq(Items(max))
        .map_err(unreadable)?;
    deserializer.end().map(|()| items).map_err(unreadable)
}

/// How many objects and arrays deep valid JSON goes.
pub fn depth(text: &str) -> usize {
    let (mut bytes, mut depth, mut deepest) = (text.bytes(), 0usize, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'[' | b'{' => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
                    bytes.next();
                }
            }
            _ => {}
        }
    }
    deepest
}

/// Restates serde's message as what is wrong with a field.
pub fn invalid<E: fmt::Display>(error: serde_path_to_error::Error<E>) -> Error {
    let message = error.inner().to_string();
    let message = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(message, _)| message);
    let (mut names, mut item) = (Vec::new(), String::new());
    for segment in error.path() {
        match segment {
            Segment::Seq { index } => item = format!("item {index} "),
            other => names.push(other.to_string()),
        }
    }
    let quoted = |prefix: &str| {
        message
            .strip_prefix(prefix)
            .map(|name| name.trim_matches('`').to_owned())
    };
    let expected = message
        .rsplit_once(", expected ")
        .map(|(_, expected)| expected);
    let what = if let Some(name) = quoted("missing field ") {
        names.push(name);
        "is required".into()
    } else if let Some(name) = quoted("duplicate field ") {
        names.push(name);
        "is given twice".into()
    } else if message.starts_with("unknown field ") {
        format!(
            "is not a known field{}",
            expected.map_or(String::new(), |known| format!("; expected {known}"))
        )
    } else if let Some(expected) = expected {
        // Without the value, which may be a secret.
        let expected = match expected {
            "u32" => "a whole number, not negative or huge",
            "a sequence" => "an array",
            "a map" => "an object",
            other => other,
        };
        format!("must be {expected}")
    } else if message.starts_with("must ") {
        message.into()
    } else {
        format!("is not valid: {message}")
    };
    Error::invalid(
        if names.is_empty() {
            Findings::WHOLE.into()
        } else {
            names.join(".")
        },
        item + &what,
    )
}

/// A struct that must be written as an object. By itself, serde would also read it from an array.
#[derive(Clone, Debug)]
pub struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(fields))
            }
        }

        deserializer.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn brackets_in_strings_are_not_nesting() {
        for (text, depth) in [
            ("1", 0),
            (r#"{"a":[[]],"b":{}}"#, 3),
            (r#"["[[\"[[","\\",[]]"#, 2),
        ] {
            assert_eq!(super::depth(text), depth, "{text}");
        }
    }
}
