//! Reads JSON, with errors that name the field that is wrong.

use serde::Deserialize;

use crate::Error;

/// The key with which serde_json marks a `RawValue`.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";
/// The longest that the key can be in JSON: with its quotes, and with every character as an escape
/// of six bytes.
const MAX_RESERVED_KEY_BYTES: usize = 6 * RESERVED_KEY.len() + 2;

/// Returns the bytes as text, without any byte-order mark.
pub fn decode_utf8(bytes: &[u8]) -> Result<&str, Error> {
    let text = str::from_utf8(bytes).map_err(Error::not_json)?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// Rejects JSON that has serde_json's reserved key anywhere in it.
///
/// serde_json reads that key's string as more JSON, with a new limit on nesting, so that no stack
/// would be deep enough.
pub fn refuse_reserved_key(text: &str) -> Result<(), Error> {
    // The key's first character may be written plainly or as an escape.
    for opening in ["\"$", "\"\\u0024"] {
        // Few texts have the opening, and `contains` finds that out faster than `match_indices`.
        if !text.contains(opening) {
            continue;
        }
        for (start, _) in text.match_indices(opening) {
            if starts_with_reserved_key(&text[start..]) {
                let problem = format!("must not have the key `{RESERVED_KEY}`, which is reserved");
                return Err(Error::invalid("body", problem));
            }
        }
    }
    Ok(())
}

/// Whether `text` begins with the reserved key as a JSON string, followed by a colon.
fn starts_with_reserved_key(text: &str) -> bool {
    let candidate = &text[..text.floor_char_boundary(MAX_RESERVED_KEY_BYTES)];
    let mut strings = serde_json::Deserializer::from_str(candidate).into_iter::<String>();
    let Some(Ok(string)) = strings.next() else {
        return false;
    };

    let after_string = &text[strings.byte_offset()..];
    string == RESERVED_KEY && after_string.trim_ascii_start().starts_with(':')
}

/// Parses the valid JSON of one field. An error has the whole path, beginning with `field`.
pub fn parse_field<'a, T: Deserialize<'a>>(field: &str, json: &'a str) -> Result<T, Error> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        let path = match error.path().to_string() {
            path if path == "." => field.into(),
            path if path.starts_with('[') => format!("{field}{path}"),
            path => format!("{field}.{path}"),
        };
        reword_serde_error(path, &error.inner().to_string())
    })
}

/// Turns serde's message about the value at `path` into an error that needs no knowledge of Rust.
fn reword_serde_error(path: String, message: &str) -> Error {
    let message = match message.rsplit_once(" at line ") {
        Some((before_position, _)) => before_position,
        None => message,
    };

    if let Some(quoted_name) = message.strip_prefix("missing field ") {
        let name = quoted_name.trim_matches('`');
        Error::invalid(format!("{path}.{name}"), "is required")
    } else if message.starts_with("must ") {
        // The message is one of this crate's own.
        Error::invalid(path, message)
    } else if let Some((_, expected)) = message.rsplit_once(", expected ") {
        Error::invalid(path, format!("must be {}", in_json_words(expected)))
    } else {
        Error::invalid(path, format!("is not valid: {message}"))
    }
}

/// Translates serde's name for an expected type into JSON's.
fn in_json_words(expected: &str) -> &str {
    match expected {
        "f64" => "a number",
        "a sequence" => "an array",
        _ if expected.starts_with("struct ") => "an object",
        _ => expected,
    }
}
