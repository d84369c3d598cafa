//! JSON as PHP's `json_encode` writes it.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::Error;

/// Which flags PHP's `json_encode` is given. Both encodings are the same JSON to any parser.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// `JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE`: `"a/ż"`.
    #[default]
    Unescaped,
    /// No flags: `"a\/\u017c"`.
    Escaped,
}

pub fn encode(value: &impl Serialize, encoding: Encoding) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let mut serializer = Serializer::with_formatter(&mut bytes, PhpFormatter(encoding));
    value
        .serialize(&mut serializer)
        .map_err(|error| Error::invalid("data", format!("cannot be written as JSON: {error}")))?;
    String::from_utf8(bytes).map_err(Error::not_json)
}

/// Writes strings and floats as PHP does. serde_json already escapes quotes, backslashes and
/// control characters as PHP does.
struct PhpFormatter(Encoding);

impl Formatter for PhpFormatter {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        writer: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        let needs_escape = |c: char| match self.0 {
            Encoding::Unescaped => matches!(c, '\u{2028}' | '\u{2029}'),
            Encoding::Escaped => c == '/' || !c.is_ascii(),
        };
        while let Some((offset, c)) = text.char_indices().find(|&(_, c)| needs_escape(c)) {
            writer.write_all(&text.as_bytes()[..offset])?;
            if c == '/' {
                writer.write_all(br"\/")?;
            } else {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    write!(writer, "\\u{unit:04x}")?;
                }
            }
            text = &text[offset + c.len_utf8()..];
        }
        writer.write_all(text.as_bytes())
    }

    fn write_f64<W: ?Sized + Write>(&mut self, writer: &mut W, number: f64) -> io::Result<()> {
        let (digits, power) = shortest_digits(number.abs());
        let sign = if number.is_sign_negative() { "-" } else { "" };
        let places = power.unsigned_abs() as usize;

        match power {
            // A small fraction, such as 0.00125.
            -4..0 => {
                let zeros = "0".repeat(places - 1);
                write!(writer, "{sign}0.{zeros}{digits}")
            }
            // A whole number, padded with zeros, such as 12500.
            0..17 if digits.len() <= places + 1 => {
                write!(writer, "{sign}{digits:0<width$}", width = places + 1)
            }
            // A number with a fraction, such as 12.5.
            0..17 => {
                let (whole, fraction) = digits.split_at(places + 1);
                write!(writer, "{sign}{whole}.{fraction}")
            }
            // Scientific notation, which always has a fraction, such as 1.0e+25.
            _ => {
                let (first, fraction) = digits.split_at(1);
                write!(writer, "{sign}{first}.{fraction:0<1}e{power:+}")
            }
        }
    }

    fn write_f32<W: ?Sized + Write>(&mut self, writer: &mut W, number: f32) -> io::Result<()> {
        // The number is widened by way of its digits, so that 0.1 stays 0.1.
        let widened = number.to_string().parse().unwrap_or(f64::from(number));
        self.write_f64(writer, widened)
    }
}

/// Returns the fewest digits that read back as this finite number, and the power of ten of the
/// first digit.
fn shortest_digits(number: f64) -> (String, i32) {
    // Of two forms that are equally near, `{:e}` takes the greater. PHP takes the even one, as
    // rounding to a precision does.
    let shortest = format!("{number:e}");
    // The precision counts what stands before the `e`, less the first digit and the point.
    let precision = shortest.find('e').unwrap_or(0).saturating_sub(2);
    let rounded = format!("{number:.precision$e}");
    let text = if rounded.parse() == Ok(number) {
        rounded
    } else {
        shortest
    };

    let (digits, power) = text.split_once('e').unwrap_or((&text, "0"));
    (digits.replace('.', ""), power.parse().unwrap_or(0))
}
