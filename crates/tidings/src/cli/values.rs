//! Parsers for the values of flags.

use std::{str::FromStr, time::Duration};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use tidings_core::EventTime;
use tidings_engine::routing::{InvalidType, TypePattern};

use crate::config;

/// Returns a parser that accepts the name of any value in `all`. The help and the shell completions
/// list those names.
pub fn one_of<T>(
    all: &'static [T],
    name_of: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = String> + Copy + Send + Sync,
{
    let names = all.iter().copied().map(name_of);
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

pub fn type_pattern(text: &str) -> Result<TypePattern, InvalidType> {
    text.to_owned().try_into()
}

/// Checks that `text` is JSON, and keeps it byte for byte.
pub fn json(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str(text).map_err(|error| format!("must be JSON: {error}"))
}

/// A flag's JSON, which is sent as it was typed.
#[derive(Clone, Serialize)]
pub struct Json(Box<RawValue>);

impl FromStr for Json {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        json(text).map(Self)
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    config::parse_duration(text).ok_or("must be a duration such as 90s, 2h or 7d")
}

/// Parses a time, or a duration before now.
pub fn past_time(text: &str) -> Result<EventTime, &'static str> {
    absolute_or_relative_time(text, Timestamp::checked_sub)
}

/// Parses a time, or a duration from now.
pub fn future_time(text: &str) -> Result<EventTime, &'static str> {
    absolute_or_relative_time(text, Timestamp::checked_add)
}

/// Parses a time, or else a duration, which `shift` applies to the current time.
fn absolute_or_relative_time(
    text: &str,
    shift: fn(Timestamp, Duration) -> Result<Timestamp, jiff::Error>,
) -> Result<EventTime, &'static str> {
    const EXPECTED: &str = "must be a time such as 2026-07-18T10:00:00Z, or a duration such as 2h";

    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    let offset = duration(text).map_err(|_| EXPECTED)?;
    let time = shift(Timestamp::now(), offset).map_err(|_| EXPECTED)?;
    Ok(time.into())
}

/// The value of a flag that can also clear its field: the empty string is sent as null.
#[derive(Clone, Serialize)]
pub struct Clearable<T>(Option<T>);

impl<T: FromStr> FromStr for Clearable<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        if text.is_empty() {
            return Ok(Self(None));
        }
        let value = text.parse()?;
        Ok(Self(Some(value)))
    }
}
