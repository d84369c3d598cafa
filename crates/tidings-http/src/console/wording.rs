//! Formats numbers, times and JSON for people to read. Templates call most of these functions.

use std::time::Duration;

use base64::prelude::*;
use jsonformat::Indentation;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tidings_engine::Time;
use tidings_events::input::json::depth;

use super::context::ContextData;

/// JSON that is larger or deeper than these limits is not indented, since indenting can multiply
/// its length by its depth.
const MAX_INDENTED_BYTES: usize = 64 << 10;
const MAX_INDENTED_DEPTH: usize = 32;

/// Writes a whole number with commas between its thousands, as in `12,345`.
pub fn count(number: impl ToString) -> String {
    let mut digits = number.to_string();
    let mut ungrouped = digits.len();
    while ungrouped > 3 {
        ungrouped -= 3;
        digits.insert(ungrouped, ',');
    }
    digits
}

/// Writes a number with its noun, as in `1 attempt` or `2,000 attempts`.
pub fn counted(number: impl ToString, singular: &str, plural: &str) -> String {
    let number = count(number);
    let noun = if number == "1" { singular } else { plural };
    format!("{number} {noun}")
}

/// Writes how long an attempt took, as in `84 ms` or `1.5 s`. A lease may take minutes or hours.
pub fn latency(milliseconds: &(impl Copy + Into<i64>)) -> String {
    let milliseconds: i64 = (*milliseconds).into();
    let to_a_tenth = |unit_ms: f64| (milliseconds as f64 * 10.0 / unit_ms).round() / 10.0;
    match milliseconds {
        0 => "<1 ms".into(),
        ..1000 => format!("{milliseconds} ms"),
        1000..120_000 => format!("{} s", to_a_tenth(1000.0)),
        120_000..7_200_000 => format!("{} min", to_a_tenth(60_000.0)),
        _ => format!("{} h", to_a_tenth(3_600_000.0)),
    }
}

/// Writes a duration exactly, as in `1 min 30 s` or `90 days`. Days are used only from two days up.
pub fn period(duration: Duration) -> String {
    let parts = period_parts(duration);
    if parts.is_empty() {
        return "0 s".into();
    }
    parts.join(" ")
}

/// Writes a duration in its largest whole unit.
fn rough_period(duration: Duration) -> String {
    period_parts(duration)
        .into_iter()
        .next()
        .unwrap_or_default()
}

/// Divides a duration into its units, largest first, and writes each that is not zero.
fn period_parts(duration: Duration) -> Vec<String> {
    const SECOND: u128 = 1000;
    const MINUTE: u128 = 60 * SECOND;
    const HOUR: u128 = 60 * MINUTE;
    const DAY: u128 = 24 * HOUR;

    let mut remaining = duration.as_millis();
    let mut parts = Vec::new();
    for (unit, name) in [
        (DAY, "days"),
        (HOUR, "h"),
        (MINUTE, "min"),
        (SECOND, "s"),
        (1, "ms"),
    ] {
        let count = remaining / unit;
        let min_count = if unit == DAY { 2 } else { 1 };
        if count >= min_count {
            parts.push(format!("{count} {name}"));
            remaining %= unit;
        }
    }
    parts
}

/// Ends a message with a full stop, unless it has one.
pub fn sentence(message: &str) -> String {
    format!("{}.", message.trim_end_matches('.'))
}

pub fn capitalized(word: &str) -> String {
    let mut letters = word.chars();
    match letters.next() {
        Some(first) => first.to_uppercase().chain(letters).collect(),
        None => String::new(),
    }
}

/// Indents JSON. Only its spacing changes.
pub fn indented(json: &str) -> String {
    if json.len() > MAX_INDENTED_BYTES || depth(json) > MAX_INDENTED_DEPTH {
        return json.into();
    }
    let formatted = jsonformat::format(json, Indentation::TwoSpace);
    formatted.trim_end().into()
}

/// Shows an event's data that is not JSON. It is decoded if it is text, and otherwise left in
/// base64.
pub fn decoded(base64: &str) -> String {
    if let Ok(bytes) = BASE64_STANDARD.decode(base64)
        && let Ok(text) = String::from_utf8(bytes)
    {
        return text;
    }
    format!("Binary, in base64: {base64}")
}

/// Writes a JSON value, but a string without its quotes, and null as nothing.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Percent-encodes text for use as part of a URL.
pub fn escaped(text: impl ToString) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');
    utf8_percent_encode(&text.to_string(), RESERVED).to_string()
}

impl ContextData {
    /// The IANA name of the visitor's time zone.
    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// Formats a time in the visitor's time zone, by a `strftime` pattern.
    pub fn format(&self, time: &Time, pattern: &str) -> String {
        time.timestamp()
            .to_zoned_datetime(self.zone.clone())
            .strftime(pattern)
            .to_string()
    }

    /// Writes a date and time. One in this year has seconds, and any other has its year instead.
    pub fn at(&self, time: &Time) -> String {
        let is_this_year = self.format(time, "%Y") == self.format(&self.now, "%Y");
        let pattern = if is_this_year {
            "%-d %b, %H:%M:%S"
        } else {
            "%-d %b %Y, %H:%M"
        };
        self.format(time, pattern)
    }

    /// Writes a time relative to now, as in `5 min ago`, `just now` or `in 2 h`.
    pub fn ago(&self, time: &Time) -> String {
        let remaining = time.since(self.now);
        let elapsed = self.now.since(*time);
        if remaining.as_secs() > 0 {
            format!("in {}", rough_period(remaining))
        } else if elapsed.as_secs() >= 60 {
            format!("{} ago", rough_period(elapsed))
        } else {
            "just now".into()
        }
    }

    /// Writes a time as the value of a `datetime-local` input.
    pub fn datetime_input_value(&self, time: Time) -> String {
        self.format(&time, "%Y-%m-%dT%H:%M")
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    #[test]
    fn a_period_is_written_exactly() {
        let periods =
            [0, 500, 90_000, 5_400_000, 86_400_000, 183_600_000].map(Duration::from_millis);
        assert_eq!(
            periods.map(super::period),
            [
                "0 s",
                "500 ms",
                "1 min 30 s",
                "1 h 30 min",
                "24 h",
                "2 days 3 h"
            ]
        );
    }

    #[test]
    fn a_latency_is_written_in_a_unit_that_suits_it() {
        assert_eq!(
            [84, 1540, 60_000, 150_000, 43_200_000].map(|ms: u32| super::latency(&ms)),
            ["84 ms", "1.5 s", "60 s", "2.5 min", "12 h"]
        );
    }

    #[test]
    fn thousands_are_separated_by_commas() {
        assert_eq!(
            [0, 999, 1000, 123_456, 1_234_567].map(super::count),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
    }
}
