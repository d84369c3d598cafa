//! The values of flags, as people write them.

use std::{str::FromStr, time::Duration};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use tidings_core::EventTime;
use tidings_engine::routing::{InvalidType, TypePattern};

use crate::config;

/// One of a vocabulary's words, which the help and the completions then list.
pub fn word<T>(
    all: &'static [T],
    spelling: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = String> + Copy + Send + Sync,
{
    PossibleValuesParser::new(all.iter().copied().map(spelling)).try_map(|word| word.parse())
}

pub fn pattern(text: &str) -> Result<TypePattern, InvalidType> {
    text.to_owned().try_into()
}

/// Byte for byte.
pub fn json(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str(text).map_err(|error| format!("must be JSON: {error}"))
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    config::duration(text).ok_or("must be a duration such as 90s, 2h or 7d")
}

/// A time, or a duration before now.
pub fn past(text: &str) -> Result<EventTime, &'static str> {
    time(text, Timestamp::checked_sub)
}

/// A time, or a duration from now.
pub fn future(text: &str) -> Result<EventTime, &'static str> {
    time(text, Timestamp::checked_add)
}

fn time(
    text: &str,
    shift: fn(Timestamp, Duration) -> Result<Timestamp, jiff::Error>,
) -> Result<EventTime, &'static str> {
    let relative = || Some(shift(Timestamp::now(), duration(text).ok()?).ok()?.into());
    text.parse()
        .ok()
        .or_else(relative)
        .ok_or("must be a time such as 2026-07-18T10:00:00Z, or a duration such as 2h")
}

/// A field that the empty text sets to null.
#[derive(Clone, Serialize)]
pub struct Clearable<T>(Option<T>);

impl<T: FromStr> FromStr for Clearable<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        (!text.is_empty())
            .then(|| text.parse())
            .transpose()
            .map(Self)
    }
}
