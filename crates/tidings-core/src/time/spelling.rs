//! The ways in which databases and languages print a time with its offset.

use jiff::fmt::rfc2822;

use super::{MAX_BYTES, has_shape};

/// Respells a time as RFC 3339, without checking its values. Returns `None` if it has no offset, or
/// is no time at all.
pub(super) fn to_rfc_3339(text: &str) -> Option<String> {
    // A zone's name may take as much room again as the time.
    if text.len() > 2 * MAX_BYTES || !text.is_ascii() {
        return None;
    }
    let text = text.trim_ascii();
    from_iso_8601(text).or_else(|| from_rfc_2822(text))
}

fn from_iso_8601(text: &str) -> Option<String> {
    let (date, rest) = text.split_once(['T', 't', ' '])?;
    let time_length = rest.find(|c| !matches!(c, '0'..='9' | ':' | '.' | ','))?;
    let (time, zone) = rest.split_at(time_length);
    let (clock, fraction) = time.split_at(time.find(['.', ',']).unwrap_or(time.len()));

    let date = reshape(date, "0000-00-00")?;
    let clock = match reshape(clock, "00:00") {
        Some(minute) if fraction.is_empty() => minute + ":00",
        _ => reshape(clock, "00:00:00")?,
    };
    let fraction = fraction.replace(',', ".");
    let offset = to_offset(zone.trim_ascii_start())?;
    Some(format!("{date}T{clock}{fraction}{offset}"))
}

/// Reads what follows the time of day. Java and Go print the zone's name after the offset, to which
/// it adds nothing.
fn to_offset(zone: &str) -> Option<String> {
    let (offset, name) = zone.split_at(zone.find(['[', ' ']).unwrap_or(zone.len()));
    let is_bracketed = name.starts_with('[') && name.ends_with(']');
    if !is_bracketed && !is_abbreviation(name.trim_ascii_start(), offset) {
        return None;
    }

    if ["Z", "UTC", "GMT"].contains(&offset.to_ascii_uppercase().as_str()) {
        return (name.is_empty() || is_bracketed).then(|| "Z".into());
    }
    let (sign @ ("+" | "-"), digits) = offset.split_at_checked(1)? else {
        return None;
    };
    if has_shape(digits, "00") {
        return Some(format!("{sign}{digits}:00"));
    }
    Some(format!("{sign}{}", reshape(digits, "00:00")?))
}

/// Whether `name` is made of letters. For a zone that has no such name, Go repeats the offset, as in
/// `+0545 +0545` and `-0300 -03`.
fn is_abbreviation(name: &str, offset: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphabetic())
        || matches!(offset.strip_prefix(name), Some("" | "00"))
}

/// Returns `text` in the given shape, if it has that with or without the separators.
fn reshape(text: &str, shape: &str) -> Option<String> {
    if has_shape(text, shape) {
        return Some(text.into());
    }
    if !has_shape(text, &shape.replace(['-', ':'], "")) {
        return None;
    }

    let mut digits = text.chars();
    let fill = |wanted| match wanted {
        '0' => digits.next(),
        separator => Some(separator),
    };
    shape.chars().map(fill).collect()
}

/// Reads the form that mail and HTTP have.
fn from_rfc_2822(text: &str) -> Option<String> {
    // jiff takes a name that it does not know for UTC, and names such as CST have several meanings.
    let (_, zone) = text.rsplit_once(' ')?;
    if !zone.starts_with(['+', '-']) && !["GMT", "UT", "UTC"].contains(&zone) {
        return None;
    }
    let time = rfc2822::parse(text).ok()?;
    Some(time.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string())
}
