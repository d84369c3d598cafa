//! Numbers, times and JSON, as people read them.

use std::time::Duration;

use base64::prelude::*;
use jsonformat::Indentation;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tidings_engine::Time;
use tidings_events::input::json::depth;

use super::frame::Facts;

/// Indenting makes JSON up to its depth times as long.
const MAX_INDENTED_BYTES: usize = 64 << 10;
const MAX_INDENTED_DEPTH: usize = 32;

/// `12,345`.
pub fn count(number: impl ToString) -> String {
    let mut digits = number.to_string();
    (1..digits.len())
        .rev()
        .skip(2)
        .step_by(3)
        .for_each(|at| digits.insert(at, ','));
    digits
}

/// `1 attempt`, `2,000 attempts`.
pub fn counted(number: impl ToString, one: &str, many: &str) -> String {
    let number = count(number);
    format!("{number} {}", if number == "1" { one } else { many })
}

/// `84 ms`, `1.5 s`.
pub fn latency(milliseconds: &(impl Copy + Into<i64>)) -> String {
    match (*milliseconds).into() {
        0 => "<1 ms".into(),
        short @ ..1000 => format!("{short} ms"),
        long => format!("{} s", (long as f64 / 100.0).round() / 10.0),
    }
}

/// In its largest whole unit.
pub fn period(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn capitalized(word: &str) -> String {
    word.chars()
        .take(1)
        .flat_map(char::to_uppercase)
        .chain(word.chars().skip(1))
        .collect()
}

/// Only the spacing changes.
pub fn indented(json: &str) -> String {
    if json.len() > MAX_INDENTED_BYTES || depth(json) > MAX_INDENTED_DEPTH {
        return json.into();
    }
    jsonformat::format(json, Indentation::TwoSpace)
        .trim_end()
        .into()
}

/// Data that is not JSON: as text if it is that, and otherwise left as it is.
pub fn decoded(base64: &str) -> String {
    let text = BASE64_STANDARD
        .decode(base64)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    text.unwrap_or_else(|| format!("Binary, in base64: {base64}"))
}

/// A string without its quotes, and null as nothing.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// As part of a URL.
pub fn escaped(text: impl ToString) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');
    utf8_percent_encode(&text.to_string(), RESERVED).to_string()
}

impl Facts {
    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// On the visitor's clock.
    pub fn format(&self, time: &Time, pattern: &str) -> String {
        time.timestamp()
            .to_zoned_datetime(self.zone.clone())
            .strftime(pattern)
            .to_string()
    }

    pub fn at(&self, time: &Time) -> String {
        let is_this_year = self.format(time, "%Y") == self.format(&self.now, "%Y");
        self.format(
            time,
            if is_this_year {
                "%-d %b, %H:%M:%S"
            } else {
                "%-d %b %Y, %H:%M"
            },
        )
    }

    pub fn ago(&self, time: &Time) -> String {
        match (self.now.since(*time), time.since(self.now)) {
            (_, ahead) if ahead.as_secs() > 0 => format!("in {}", period(ahead)),
            (past, _) if past.as_secs() >= 60 => format!("{} ago", period(past)),
            _ => "just now".into(),
        }
    }

    /// For a `datetime-local` field.
    pub fn typed(&self, time: Time) -> String {
        self.format(&time, "%Y-%m-%dT%H:%M")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_parted() {
        assert_eq!(
            [0, 999, 1000, 123_456, 1_234_567].map(super::count),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
    }
}
