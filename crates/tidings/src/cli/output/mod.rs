//! Everything that the commands print.
//!
//! A client command's results go to standard output, and all else to standard error. Control
//! characters in text that others wrote are escaped, so that such text cannot control the terminal.

mod table;

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::value::RawValue;

pub use self::table::{Column, Table, field_text};

/// Prints results in the format that the user chose.
#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON for scripts, one object on each line
    #[arg(long, global = true)]
    pub json: bool,
}

/// The program that reads standard output has closed it, as `head` does. This ends the command, but
/// with success.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct StdoutClosed;

impl Output {
    /// Prints one line: `json` with `--json`, and otherwise `text`.
    pub fn print_line(self, json: &(impl Serialize + ?Sized), text: impl Display) -> Result<()> {
        let line = if self.json {
            json_line(&serde_json::to_string(json)?)
        } else {
            escape_controls(&text.to_string())
        };
        print(line + "\n")
    }

    /// Prints an object of the API: as one line with `--json`, and otherwise with a line for each
    /// field.
    pub fn print_object(self, object: &RawValue) -> Result<()> {
        if self.json {
            self.print_line(object, "")
        } else {
            print(table::format_fields(object)?)
        }
    }
}

/// Writes `bytes` to standard output without escaping them.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    match io::stdout().write_all(bytes.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints a line of the program's own to standard output. Errors are ignored, because a closed pipe
/// is no reason to stop a server.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// Prints a line to standard error, where it does not mix with the results.
pub fn note(line: impl Display) {
    let line = escape_controls(&line.to_string());
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes a number with its noun, as in "1 event" and "2 events".
pub fn pluralize(number: u64, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", indicatif::HumanCount(number))
}

/// Replaces each character that a terminal would obey with an escape.
pub fn escape_controls(text: &str) -> String {
    replace_unsafe(text, |c| c.escape_default().to_string())
}

/// Returns the same JSON value on one line that is safe to print. In valid JSON, raw tabs and line
/// breaks are only ever spacing, so they are dropped. Other unsafe characters can only be in
/// strings, so they are escaped.
fn json_line(json: &str) -> String {
    replace_unsafe(json, |c| {
        if c.is_ascii_whitespace() {
            String::new()
        } else {
            format!("\\u{:04x}", u32::from(c))
        }
    })
}

fn replace_unsafe(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            safe.push_str(&replacement(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Whether `c` is a control character, or one that breaks a line or changes the direction of text.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
