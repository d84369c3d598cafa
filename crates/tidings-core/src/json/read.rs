use std::{collections::BTreeMap, fmt};

use base64::prelude::*;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{Data, Error};

/// Without a byte-order mark.
pub fn text(bytes: &[u8]) -> Result<&str, Error> {
    let text = str::from_utf8(bytes).map_err(Error::not_json)?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// serde_json reads this key's string as more JSON, with a new limit on nesting, so that no stack
/// would be deep enough.
pub fn refuse_reserved_key(text: &str) -> Result<(), Error> {
    const KEY: &str = "$serde_json::private::RawValue";
    let is_key = |(start, _): (usize, &str)| {
        // With every character as an escape, it is six times as long.
        let near = &text[start..text.floor_char_boundary(start + 6 * KEY.len() + 2)];
        let mut strings = serde_json::Deserializer::from_str(near).into_iter::<String>();
        strings
            .next()
            .is_some_and(|string| string.is_ok_and(|string| string == KEY))
            && text[start + strings.byte_offset()..]
                .trim_ascii_start()
                .starts_with(':')
    };
    let has_key = ["\"$", "\"\\u0024"]
        .iter()
        .any(|start| text.contains(start) && text.match_indices(start).any(is_key));
    if has_key {
        Err(Error::invalid(
            "body",
            format!("must not have the key `{KEY}`, which is reserved"),
        ))
    } else {
        Ok(())
    }
}

/// Reads the valid JSON of one field. An error has the whole path.
pub fn typed<'a, T: Deserialize<'a>>(field: &str, json: &'a str) -> Result<T, Error> {
    let error =
        match serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
    let path = match error.path().to_string() {
        path if path == "." => field.into(),
        path if path.starts_with('[') => format!("{field}{path}"),
        path => format!("{field}.{path}"),
    };
    let message = error.inner().to_string();
    let message = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(message, _)| message);
    Err(
        match (
            message.strip_prefix("missing field "),
            message.rsplit_once(", expected "),
        ) {
            (Some(name), _) => {
                Error::invalid(format!("{path}.{}", name.trim_matches('`')), "is required")
            }
            _ if message.starts_with("must ") => Error::invalid(path, message),
            (_, Some((_, expected))) => {
                Error::invalid(path, format!("must be {}", in_json_words(expected)))
            }
            _ => Error::invalid(path, format!("is not valid: {message}")),
        },
    )
}

fn in_json_words(expected: &str) -> &str {
    match expected {
        "f64" => "a number",
        "a sequence" => "an array",
        _ if expected.starts_with("struct ") => "an object",
        _ => expected,
    }
}

/// An object's members, unparsed. Reading one takes it out.
pub struct Members<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Members<'a> {
    pub fn of(bytes: &'a [u8]) -> Result<Self, Error> {
        let text = text(bytes)?;
        refuse_reserved_key(text)?;
        let Ok(Pairs(pairs)) = serde_json::from_str(text) else {
            serde_json::from_str::<IgnoredAny>(text).map_err(Error::not_json)?;
            return Err(Error::invalid("body", "must be an object"));
        };
        let mut members = BTreeMap::new();
        for (name, value) in pairs {
            if members.contains_key(&name) {
                return Err(Error::invalid(name, "is given twice"));
            }
            members.insert(name, value);
        }
        Ok(Self(members))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Null counts as absent.
    pub fn optional<T: Deserialize<'a>>(&mut self, name: &str) -> Result<Option<T>, Error> {
        self.0
            .remove(name)
            .map_or(Ok(None), |value| typed(name, value.get()))
    }

    pub fn required<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T, Error> {
        self.optional(name)?
            .ok_or_else(|| Error::invalid(name, "is required"))
    }

    /// `data`, or the member that has it as base64. Null is data too, unless it only stands beside
    /// the other.
    pub fn data(&mut self, base64_name: &str) -> Result<Option<Data>, Error> {
        match (self.0.remove("data"), self.optional::<String>(base64_name)?) {
            (json, None) => Ok(json.map(|json| Data::Json(json.into()))),
            (Some(json), Some(_)) if json.get() != "null" => Err(Error::invalid(
                base64_name,
                "cannot be given together with data",
            )),
            (_, Some(encoded)) => {
                let bytes = BASE64_STANDARD
                    .decode(encoded)
                    .map_err(|_| Error::invalid(base64_name, "must be base64"))?;
                Ok(Some(Data::Binary(bytes.into())))
            }
        }
    }

    /// Those that nobody has read.
    pub fn rest(self) -> impl Iterator<Item = (String, &'a RawValue)> {
        self.0.into_iter()
    }
}

/// A map would hide a name that is given twice.
struct Pairs<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Pairs<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Pairs<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(pair) = object.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}
