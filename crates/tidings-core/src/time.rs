//! The time at which an event happened.

mod spelling;

use std::{fmt, str::FromStr};

use jiff::{
    Timestamp,
    tz::{Offset, TimeZone},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An RFC 3339 time that remembers how it was written, so that its offset and precision survive a
/// round trip.
///
/// Other spellings that name one instant beyond doubt are read too, and become RFC 3339 with the same
/// offset. Examples are `2026-07-18 10:00:00+0000`, `2026-07-18 10:00:00 UTC` and
/// `2026-07-18T12:00+02:00[Europe/Paris]`.
///
/// ```
/// let time: tidings_core::EventTime = "2026-07-18T12:00:00+02:00".parse()?;
/// assert_eq!(time.as_str(), "2026-07-18T12:00:00+02:00");
/// assert_eq!(time.timestamp().to_string(), "2026-07-18T10:00:00Z");
/// # Ok::<(), tidings_core::InvalidTime>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventTime {
    text: String,
    timestamp: Timestamp,
}

/// The text is not an RFC 3339 time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("must be an RFC 3339 time with an offset, before 9999-12-30, such as 2026-07-18T10:00:00Z")]
#[non_exhaustive]
pub struct InvalidTime;

/// 0000-01-01T00:00:00Z. An earlier instant has no RFC 3339 form in UTC.
const EARLIEST_SECOND: i64 = -62_167_219_200;

/// The longest text that is accepted. It has room for far more digits than any clock has.
const MAX_BYTES: usize = 64;

/// The largest offset that Java reads, without its sign.
const MAX_PORTABLE_OFFSET: &str = "18:00";

/// What stands before the fraction and the offset, as [`has_shape`] takes it.
const DATE_TIME_SHAPE: &str = "0000-00-00T00:00:00";

impl EventTime {
    /// Returns the time as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Writes a time to the second, with the zone's offset: `2026-10-29T20:10:36+01:00`, and
    /// `+00:00` for UTC.
    pub(crate) fn in_zone(timestamp: Timestamp, zone: &TimeZone) -> Result<Self, InvalidTime> {
        // Before 1972 some zones had seconds in their offsets, which RFC 3339 cannot write.
        let offset_minutes = zone.to_offset(timestamp).seconds() / 60;
        let offset = Offset::from_seconds(offset_minutes * 60).map_err(|_| InvalidTime)?;
        format!("{:.0}", timestamp.display_with_offset(offset)).parse()
    }

    /// Returns the same time, spelt so that every common parser reads it.
    ///
    /// RFC 3339 allows more than Python's, Go's or Java's parsers do. So a second of 60 becomes 59,
    /// letters become upper case, a fraction ends after nine digits, and an offset of more than 18
    /// hours becomes UTC.
    pub fn to_portable(&self) -> Self {
        let text = match split(&self.text) {
            Some((date_time, fraction, offset)) if offset[1..] <= *MAX_PORTABLE_OFFSET => {
                let date_time = date_time.replace(":60", ":59");
                let nanoseconds = to_nanoseconds(fraction);
                format!("{date_time}{nanoseconds}{offset}").to_ascii_uppercase()
            }
            _ => self.timestamp.to_string(),
        };
        Self {
            text,
            timestamp: self.timestamp,
        }
    }

    /// Returns the instant that the text names.
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }
}

/// Writes the time in UTC with milliseconds. Anything finer is dropped.
impl From<Timestamp> for EventTime {
    fn from(timestamp: Timestamp) -> Self {
        let text = format!("{timestamp:.3}");
        Self {
            timestamp: text.parse().unwrap_or(timestamp),
            text,
        }
    }
}

impl FromStr for EventTime {
    type Err = InvalidTime;

    fn from_str(text: &str) -> Result<Self, InvalidTime> {
        Self::from_rfc_3339(text).or_else(|_| {
            let respelt = spelling::to_rfc_3339(text).ok_or(InvalidTime)?;
            Self::from_rfc_3339(&respelt)
        })
    }
}

impl EventTime {
    fn from_rfc_3339(text: &str) -> Result<Self, InvalidTime> {
        // jiff checks the values, but also takes ISO 8601 forms that RFC 3339 rules out.
        let (date_time, fraction, offset) = split(text).ok_or(InvalidTime)?;
        let is_well_formed = text.len() <= MAX_BYTES
            && has_shape(date_time, DATE_TIME_SHAPE)
            && is_valid_fraction(fraction)
            && is_valid_offset(offset);
        if !is_well_formed {
            return Err(InvalidTime);
        }

        let nanoseconds = to_nanoseconds(fraction);
        let timestamp: Timestamp = format!("{date_time}{nanoseconds}{offset}")
            .parse()
            .map_err(|_| InvalidTime)?;
        if timestamp.as_nanosecond() < i128::from(EARLIEST_SECOND) * 1_000_000_000 {
            return Err(InvalidTime);
        }
        Ok(Self {
            text: text.to_owned(),
            timestamp,
        })
    }
}

/// Splits a time into what stands before the fraction, the fraction, and the offset.
fn split(text: &str) -> Option<(&str, &str, &str)> {
    let (date_time, rest) = text.split_at_checked(DATE_TIME_SHAPE.len())?;
    let (fraction, offset) = rest.split_at(rest.find(['Z', 'z', '+', '-'])?);
    Some((date_time, fraction, offset))
}

/// Cuts a valid fraction to its point and nine digits, which is all that jiff reads.
fn to_nanoseconds(fraction: &str) -> &str {
    &fraction[..fraction.len().min(10)]
}

/// Whether `fraction` is empty, or is a point and at least one digit.
fn is_valid_fraction(fraction: &str) -> bool {
    match fraction.strip_prefix('.') {
        Some(digits) => !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()),
        None => fraction.is_empty(),
    }
}

/// Whether `offset`, which begins with `Z` or a sign, is `Z` alone or has hours below 24 and
/// minutes.
fn is_valid_offset(offset: &str) -> bool {
    let unsigned = &offset[1..];
    has_shape(offset, "Z") || (has_shape(unsigned, "00:00") && unsigned < "24")
}

/// Whether `text` matches `shape`, in which `0` stands for any digit. Letters match in either case.
pub(crate) fn has_shape(text: &str, shape: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| match wanted {
        b'0' => byte.is_ascii_digit(),
        _ => byte.eq_ignore_ascii_case(&wanted),
    };
    text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(fits)
}

impl fmt::Display for EventTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Serialize for EventTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for EventTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rfc_3339_times_keep_their_text_and_name_the_right_instant() {
        for (text, utc) in [
            ("2026-07-18T10:00:00Z", "2026-07-18T10:00:00Z"),
            ("2026-07-18t10:00:00.5z", "2026-07-18T10:00:00.5Z"),
            (
                "2026-07-18T04:30:00.123456789123-05:30",
                "2026-07-18T10:00:00.123456789Z",
            ),
            ("2016-12-31T23:59:60Z", "2016-12-31T23:59:59Z"),
        ] {
            let time: EventTime = text.parse().unwrap();
            assert_eq!(time.as_str(), text);
            assert_eq!(time.timestamp().to_string(), utc);
        }
    }

    #[test]
    fn other_spellings_of_one_instant_become_rfc_3339_with_the_same_offset() {
        for (text, respelt) in [
            ("2026-07-18 10:00:00Z", "10:00:00Z"),
            ("2026-07-18T10:00:00.500+0000", "10:00:00.500+00:00"),
            ("2026-07-18 10:00:00.123456-07", "10:00:00.123456-07:00"),
            ("2026-07-18 10:00:00 UTC", "10:00:00Z"),
            ("2026-07-18 10:00:00.5 +0200 CEST", "10:00:00.5+02:00"),
            ("2026-07-18 10:00:00 +0545 +0545", "10:00:00+05:45"),
            ("2026-07-18 10:00:00 -0300 -03", "10:00:00-03:00"),
            ("2026-07-18 10:00:00 +0000 UTC", "10:00:00+00:00"),
            ("2026-07-18T10:00+02:00[Europe/Paris]", "10:00:00+02:00"),
            ("20260718T100000,25Z", "10:00:00.25Z"),
            ("Sat, 18 Jul 2026 10:00:00 GMT", "10:00:00+00:00"),
            ("Sat, 18 Jul 2026 10:00:00 -0330", "10:00:00-03:30"),
        ] {
            let time: EventTime = text.parse().expect(text);
            assert_eq!(time.as_str(), format!("2026-07-18T{respelt}"));
        }
    }

    #[test]
    fn a_portable_time_is_the_same_instant_in_a_spelling_that_all_parsers_read() {
        for (text, portable) in [
            (
                "2026-07-18T10:00:00.50-00:00",
                "2026-07-18T10:00:00.50-00:00",
            ),
            ("2026-07-18t10:15:60z", "2026-07-18T10:15:59Z"),
            (
                "2026-07-18T10:00:00.1234567891Z",
                "2026-07-18T10:00:00.123456789Z",
            ),
            ("2026-07-18T20:00:00+19:00", "2026-07-18T01:00:00Z"),
        ] {
            let time: EventTime = text.parse().unwrap();
            assert_eq!(time.to_portable(), portable.parse().unwrap());
        }
    }

    #[test]
    fn anything_else_is_rejected() {
        for text in [
            "",
            "yesterday",
            "2026-07-18",
            "2026-07-18T10:00:00",
            "2026-07-18 10:00:00",
            "2026-07-18+10:00",
            "2026-07-18 10:00:00 CST",
            "2026-07-18 10:00:00 +05 30",
            "2026-07-18T10:00:00 02:00",
            "2026-07-18T10:00:00[Europe/Paris]",
            "2026-02-30T10:00:00Z",
            "2026-07-18T10:00:00.Z",
            "2026-07-18T10:00:00+24:00",
            "2026-07-18T10:00:0żZ",
            "0000-01-01T00:00:00+01:00",
            "2026-07-18T10:00:00.00000000000000000000000000000000000000000000Z",
        ] {
            assert_eq!(text.parse::<EventTime>(), Err(InvalidTime), "{text}");
        }
    }
}
