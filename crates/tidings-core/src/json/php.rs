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
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, Php(encoding)));
    written
        .map_err(|error| Error::invalid("data", format!("cannot be written as JSON: {error}")))?;
    String::from_utf8(bytes).map_err(Error::not_json)
}

/// serde_json already escapes quotes, backslashes and control characters as PHP does.
struct Php(Encoding);

impl Formatter for Php {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        writer: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        let is_escaped = |c: char| match self.0 {
            Encoding::Unescaped => matches!(c, '\u{2028}' | '\u{2029}'),
            Encoding::Escaped => c == '/' || !c.is_ascii(),
        };
        while let Some((at, c)) = text.char_indices().find(|&(_, c)| is_escaped(c)) {
            writer.write_all(&text.as_bytes()[..at])?;
            match c {
                '/' => writer.write_all(br"\/")?,
                _ => c
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .try_for_each(|unit| write!(writer, "\\u{unit:04x}"))?,
            }
            text = &text[at + c.len_utf8()..];
        }
        writer.write_all(text.as_bytes())
    }

    fn write_f64<W: ?Sized + Write>(&mut self, writer: &mut W, number: f64) -> io::Result<()> {
        let (digits, power) = shortest_digits(number.abs());
        let (sign, places) = (
            if number.is_sign_negative() { "-" } else { "" },
            power.unsigned_abs() as usize,
        );
        match power {
            -4..0 => write!(writer, "{sign}0.{}{digits}", "0".repeat(places - 1)),
            0..17 if digits.len() <= places + 1 => {
                write!(writer, "{sign}{digits:0<width$}", width = places + 1)
            }
            0..17 => write!(
                writer,
                "{sign}{}.{}",
                &digits[..=places],
                &digits[places + 1..]
            ),
            _ => write!(
                writer,
                "{sign}{}.{:0<1}e{power:+}",
                &digits[..1],
                &digits[1..]
            ),
        }
    }

    fn write_f32<W: ?Sized + Write>(&mut self, writer: &mut W, number: f32) -> io::Result<()> {
        // By its digits, so that 0.1 stays 0.1.
        self.write_f64(writer, number.to_string().parse().unwrap_or(number.into()))
    }
}

/// The fewest digits that read back as a finite number, and the power of ten of the first.
fn shortest_digits(number: f64) -> (String, i32) {
    // Of two that are equally near, `{:e}` takes the greater. PHP takes the even one, as rounding
    // to a precision does.
    let shortest = format!("{number:e}");
    let rounded = format!(
        "{number:.*e}",
        shortest.find('e').unwrap_or(0).saturating_sub(2)
    );
    let text = if rounded.parse() == Ok(number) {
        rounded
    } else {
        shortest
    };
    let (digits, power) = text.split_once('e').unwrap_or((&text, "0"));
    (digits.replace('.', ""), power.parse().unwrap_or(0))
}
