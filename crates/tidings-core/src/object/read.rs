//! Reads a JSON object's members one at a time, each as the text that it has.

use std::{collections::BTreeMap, fmt};

use base64::prelude::*;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{
    Data, Error,
    json::{decode_utf8, parse_field, refuse_reserved_key},
};

/// An object's members, unparsed. Reading a member takes it out.
pub struct Members<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Members<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let text = decode_utf8(bytes)?;
        refuse_reserved_key(text)?;
        let Ok(Pairs(pairs)) = serde_json::from_str(text) else {
            // A second parse tells invalid JSON from JSON that is not an object.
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

    /// Takes and parses a member. Null counts as absent.
    pub fn optional<T: Deserialize<'a>>(&mut self, name: &str) -> Result<Option<T>, Error> {
        match self.0.remove(name) {
            Some(value) => parse_field(name, value.get()),
            None => Ok(None),
        }
    }

    pub fn required<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T, Error> {
        self.optional(name)?
            .ok_or_else(|| Error::invalid(name, "is required"))
    }

    /// Takes the event's data from the member `data`, or as base64 from the member `base64_name`. A
    /// `data` of null is data too, unless the base64 member is given beside it.
    pub fn data(&mut self, base64_name: &str) -> Result<Option<Data>, Error> {
        let json = self.0.remove("data");
        let Some(encoded) = self.optional::<String>(base64_name)? else {
            return Ok(json.map(|json| Data::Json(json.into())));
        };
        if json.is_some_and(|json| json.get() != "null") {
            return Err(Error::invalid(
                base64_name,
                "cannot be given together with data",
            ));
        }

        let bytes = BASE64_STANDARD
            .decode(encoded)
            .map_err(|_| Error::invalid(base64_name, "must be base64"))?;
        Ok(Some(Data::Binary(bytes.into())))
    }

    /// Returns the members that have not been taken.
    pub fn into_remaining(self) -> impl Iterator<Item = (String, &'a RawValue)> {
        self.0.into_iter()
    }
}

/// An object's members as a list, since a map would hide a name that is given twice.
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
