//! What the commands print. Results go to standard output, and all else to standard error. Text
//! that others wrote never reaches a terminal as anything but text.

mod table;

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::value::RawValue;
pub use table::{Column, Table, cell};

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON for scripts, one object on each line
    #[arg(long, global = true)]
    pub json: bool,
}

/// The reader has had enough, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

impl Output {
    /// `for_people` is one line.
    pub fn line(self, json: &(impl Serialize + ?Sized), for_people: impl Display) -> Result<()> {
        let line = if self.json {
            json_line(&serde_json::to_string(json)?)
        } else {
            plain(&for_people.to_string())
        };
        print(line + "\n")
    }

    /// For people, a field on each line.
    pub fn object(self, object: &RawValue) -> Result<()> {
        if self.json {
            self.line(object, "")
        } else {
            print(table::fields(object)?)
        }
    }
}

/// As it is.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    match io::stdout().write_all(bytes.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        result => result.context("cannot write to standard output"),
    }
}

/// A line for people, beside the results.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(&line.to_string()));
}

/// "1 event", "2 events".
pub fn count(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(number),
        if number == 1 { "" } else { "s" }
    )
}

/// Control characters, and those that break a line or reorder it.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, write: impl Fn(char) -> String) -> String {
    text.chars()
        .fold(String::with_capacity(text.len()), |mut escaped, c| {
            if is_unsafe(c) {
                escaped.push_str(&write(c))
            } else {
                escaped.push(c)
            }
            escaped
        })
}

/// With each character that a terminal would obey written as an escape.
pub fn plain(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// The same JSON on one line. Tabs and line breaks in it are only ever spacing, and the others are
/// in strings.
fn json_line(json: &str) -> String {
    escape(json, |c| {
        if c.is_ascii_whitespace() {
            String::new()
        } else {
            format!("\\u{:04x}", u32::from(c))
        }
    })
}
