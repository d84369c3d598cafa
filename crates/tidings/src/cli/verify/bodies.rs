//! What a body may have been before an editor, a shell or a framework changed it.

use std::fmt::Write;

use serde::de::IgnoredAny;

pub const REWRITTEN: &str = "its JSON was parsed and written again";

/// Each with words that say what has happened to it since. The least change comes first.
pub fn originals(body: &[u8]) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    let without_break = body
        .strip_suffix(b"\r\n")
        .or(body.strip_suffix(b"\n"))
        .unwrap_or(body);
    let ends = [
        ("a line break was added at its end", without_break.into()),
        (
            "the line break at its end was removed",
            [body, b"\n"].concat(),
        ),
        (
            "the line break at its end was removed",
            [body, b"\r\n"].concat(),
        ),
        ("white space was added around it", body.trim_ascii().into()),
    ];
    ends.into_iter().chain(
        str::from_utf8(body)
            .into_iter()
            .flat_map(of_text)
            .map(|(words, text)| (words, text.into())),
    )
}

fn of_text(body: &str) -> impl Iterator<Item = (&'static str, String)> {
    let text = body.trim_start_matches('\u{feff}');
    let unix = text.replace("\r\n", "\n");
    let saved = [
        ("a byte-order mark was added", text.to_owned()),
        ("its line breaks were changed from LF to CRLF", unix.clone()),
        (
            "its line breaks were changed from CRLF to LF",
            unix.replace('\n', "\r\n"),
        ),
    ];
    // An editor that does one of those also ends the last line.
    let saved = saved
        .into_iter()
        .flat_map(|(words, text)| [(words, text.clone()), (words, text.trim_ascii_end().into())]);
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    saved.chain(
        STYLES
            .iter()
            .filter(move |_| is_json)
            .map(move |style| (REWRITTEN, style.write(text))),
    )
}

/// How an encoder writes JSON.
struct Style {
    /// After a comma or a colon.
    space: &'static str,
    escapes: Escapes,
}

#[derive(PartialEq)]
enum Escapes {
    Unchanged,
    Fewest,
    NonAscii,
    NonAsciiAndSlashes,
}

/// Compact, and then as JavaScript, PHP and Python do by default.
const STYLES: [Style; 6] = [
    Style {
        space: "",
        escapes: Escapes::Unchanged,
    },
    Style {
        space: "",
        escapes: Escapes::Fewest,
    },
    Style {
        space: "",
        escapes: Escapes::NonAscii,
    },
    Style {
        space: "",
        escapes: Escapes::NonAsciiAndSlashes,
    },
    Style {
        space: " ",
        escapes: Escapes::Unchanged,
    },
    Style {
        space: " ",
        escapes: Escapes::NonAscii,
    },
];

impl Style {
    /// Token by token, so that numbers and the order of keys stay as they are.
    fn write(&self, mut json: &str) -> String {
        let mut written = String::with_capacity(json.len());
        while let Some(first) = json.chars().next() {
            let mut length = first.len_utf8();
            match first {
                '"' => {
                    let mut strings =
                        serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
                    strings.next();
                    length = strings.byte_offset().max(length);
                    self.string(&json[..length], &mut written);
                }
                ',' | ':' => written.extend([&json[..length], self.space]),
                _ if first.is_ascii_whitespace() => {}
                _ => written.push(first),
            }
            json = &json[length..];
        }
        written
    }

    fn string(&self, token: &str, written: &mut String) {
        let text = serde_json::from_str::<String>(token)
            .ok()
            .filter(|_| self.escapes != Escapes::Unchanged);
        let Some(text) = text else {
            return written.push_str(token);
        };
        for c in serde_json::Value::from(text).to_string().chars() {
            match c {
                '/' if self.escapes == Escapes::NonAsciiAndSlashes => written.push_str(r"\/"),
                _ if c.is_ascii() || self.escapes == Escapes::Fewest => written.push(c),
                _ => c
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .for_each(|unit| write!(written, r"\u{unit:04x}").unwrap_or(())),
            }
        }
    }
}
