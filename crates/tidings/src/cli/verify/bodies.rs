//! Guesses what a body was before an editor, a shell or a framework changed it.

use std::fmt::Write;

use serde::de::IgnoredAny;

/// The description of the guesses that write the body's JSON in another style.
pub const JSON_REWRITTEN: &str = "its JSON was parsed and written again";

/// Returns the bodies that `body` may have been made from, each after a description of the change.
/// The smallest changes come first.
pub fn possible_originals(body: &[u8]) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    const BREAK_REMOVED: &str = "the line break at its end was removed";

    let without_break = body
        .strip_suffix(b"\r\n")
        .or(body.strip_suffix(b"\n"))
        .unwrap_or(body);
    let changed_ends = [
        ("a line break was added at its end", without_break.into()),
        (BREAK_REMOVED, [body, b"\n"].concat()),
        (BREAK_REMOVED, [body, b"\r\n"].concat()),
        ("white space was added around it", body.trim_ascii().into()),
    ];

    let changed_text = str::from_utf8(body)
        .into_iter()
        .flat_map(text_originals)
        .map(|(change, text)| (change, text.into_bytes()));
    changed_ends.into_iter().chain(changed_text)
}

/// Returns the guesses that apply only to a body that is text.
fn text_originals(body: &str) -> impl Iterator<Item = (&'static str, String)> {
    let text = body.trim_start_matches('\u{feff}');
    let with_lf = text.replace("\r\n", "\n");
    let with_crlf = with_lf.replace('\n', "\r\n");
    let editor_changes = [
        ("a byte-order mark was added", text.to_owned()),
        ("its line breaks were changed from LF to CRLF", with_lf),
        ("its line breaks were changed from CRLF to LF", with_crlf),
    ];

    // An editor that makes one of those changes may also end the last line.
    let edited = editor_changes.into_iter().flat_map(|(change, text)| {
        let trimmed = text.trim_ascii_end().to_owned();
        [(change, text), (change, trimmed)]
    });

    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    let styles: &[JsonStyle] = if is_json { &JSON_STYLES } else { &[] };
    let rewritten = styles
        .iter()
        .map(move |style| (JSON_REWRITTEN, style.rewrite(text)));
    edited.chain(rewritten)
}

/// How an encoder writes JSON.
struct JsonStyle {
    /// What it writes after a comma or a colon.
    space: &'static str,
    escapes: Escapes,
}

/// Which characters of a string an encoder escapes.
#[derive(PartialEq)]
enum Escapes {
    /// The same ones as in the body at hand.
    Unchanged,
    /// Only those that JSON requires.
    Minimal,
    NonAscii,
    NonAsciiAndSlashes,
}

/// The styles to try, which include the defaults of common languages.
const JSON_STYLES: [JsonStyle; 6] = [
    JsonStyle::compact(Escapes::Unchanged),
    JsonStyle::compact(Escapes::Minimal), // JavaScript
    JsonStyle::compact(Escapes::NonAscii),
    JsonStyle::compact(Escapes::NonAsciiAndSlashes), // PHP
    JsonStyle::spaced(Escapes::Unchanged),
    JsonStyle::spaced(Escapes::NonAscii), // Python
];

impl JsonStyle {
    const fn compact(escapes: Escapes) -> Self {
        Self { space: "", escapes }
    }

    const fn spaced(escapes: Escapes) -> Self {
        Self {
            space: " ",
            escapes,
        }
    }

    /// Writes valid `json` in this style. It works token by token, so that numbers and the order of
    /// keys stay as they are.
    fn rewrite(&self, json: &str) -> String {
        let mut output = String::with_capacity(json.len());
        let mut rest = json;
        while let Some(first) = rest.chars().next() {
            let length = if first == '"' {
                string_token_length(rest)
            } else {
                first.len_utf8()
            };
            let (token, after) = rest.split_at(length);
            match first {
                '"' => self.write_string(token, &mut output),
                ',' | ':' => output.extend([token, self.space]),
                _ if first.is_ascii_whitespace() => {}
                _ => output.push_str(token),
            }
            rest = after;
        }
        output
    }

    /// Writes a string token, quotes included, with this style's escapes.
    fn write_string(&self, token: &str, output: &mut String) {
        let text = match serde_json::from_str::<String>(token) {
            Ok(text) if self.escapes != Escapes::Unchanged => text,
            _ => {
                output.push_str(token);
                return;
            }
        };

        let minimally_escaped = serde_json::Value::from(text).to_string();
        for c in minimally_escaped.chars() {
            if c == '/' && self.escapes == Escapes::NonAsciiAndSlashes {
                output.push_str(r"\/");
            } else if c.is_ascii() || self.escapes == Escapes::Minimal {
                output.push(c);
            } else {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(output, r"\u{unit:04x}");
                }
            }
        }
    }
}

/// Returns the length in bytes of the JSON string with which `json` begins. It is at least 1, so
/// that the caller always advances.
fn string_token_length(json: &str) -> usize {
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
    values.next();
    values.byte_offset().max(1)
}
