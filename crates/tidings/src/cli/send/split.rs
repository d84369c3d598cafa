//! Finds the events in JSON input of any size, one at a time and byte for byte.
//!
//! The input is any sequence of objects and arrays of objects. That covers a single event, a batch,
//! JSON Lines and the output of `jq`, with no need to guess which it is.

use std::{
    fmt,
    io::{self, BufRead, Read},
};

use serde::Deserialize;
use serde_json::value::RawValue;
use tidings_events::publication::MAX_EVENT_BYTES;

use crate::input::file::{NOT_UTF_8, hint_for_json};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where in the input an event begins.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// Which event it is, counting from 1.
    pub number: u64,
    /// The line, counting from 1.
    pub line: u64,
}

/// One event of the input, as its original text.
pub struct Event {
    pub json: String,
    pub position: Position,
    /// How many bytes of the input lie before the event's end.
    pub end_offset: u64,
}

/// What is wrong with an event, as found here or by the server.
#[derive(Debug, thiserror::Error)]
#[error("line {} (event {}): {why}", position.line, position.number)]
pub struct BadEvent {
    pub position: Position,
    pub why: String,
}

/// Reads the events from `input`.
pub struct EventSplitter<R> {
    input: R,
    /// The position that the next event has if it begins at the next byte.
    position: Position,
    /// How many bytes of the current line have been read.
    column: usize,
    /// How many bytes have been read in all.
    offset: u64,
    is_in_array: bool,
}

impl<R: BufRead> EventSplitter<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            position: Position { number: 1, line: 1 },
            column: 0,
            offset: 0,
            is_in_array: false,
        }
    }

    /// Returns the next event, or `None` at the end of the input.
    pub fn next(&mut self) -> Result<Option<Event>, BadEvent> {
        while let Some(byte) = self.peek()? {
            match byte {
                b'{' => return self.read_event().map(Some),
                b'[' if !self.is_in_array => self.is_in_array = true,
                b']' if self.is_in_array => self.is_in_array = false,
                b' ' | b'\t' | b'\r' | b'\n' | b',' => {}
                // A byte-order mark is allowed between events too, where joining files leaves one.
                0xef => {
                    self.skip_byte_order_mark()?;
                    continue;
                }
                // These begin the byte-order marks of UTF-16.
                0xfe | 0xff => return Err(self.error(NOT_UTF_8)),
                b'`' => return Err(self.not_an_event(", but found a Markdown code fence")),
                b'/' | b'#' => return Err(self.not_an_event(", but found a comment")),
                _ => return Err(self.not_an_event("")),
            }
            self.input.consume(1);
            self.advance_past(&[byte]);
        }

        if self.is_in_array {
            return Err(self.error("the input ends before its array is closed"));
        }
        Ok(None)
    }

    fn peek(&mut self) -> Result<Option<u8>, BadEvent> {
        match self.input.fill_buf() {
            Ok(bytes) => Ok(bytes.first().copied()),
            Err(error) => Err(self.unreadable(error)),
        }
    }

    fn skip_byte_order_mark(&mut self) -> Result<(), BadEvent> {
        let mut mark = [0; BYTE_ORDER_MARK.len()];
        let result = self.input.read_exact(&mut mark);
        if result.is_err() || mark != BYTE_ORDER_MARK {
            return Err(self.not_an_event(""));
        }
        self.offset += mark.len() as u64;
        Ok(())
    }

    fn read_event(&mut self) -> Result<Event, BadEvent> {
        // The parser reads one byte at a time and none past the end of an object, so it leaves the
        // input just after the event.
        let mut bounded = self.input.by_ref().take(MAX_EVENT_BYTES as u64);
        let mut parser = serde_json::Deserializer::from_reader(&mut bounded);
        let json: Box<str> = match Box::<RawValue>::deserialize(&mut parser) {
            Ok(json) => json.into(),
            Err(error) if error.is_eof() && bounded.limit() == 0 => {
                return Err(self.error("an event may be at most 1 MiB, and this one is larger"));
            }
            Err(error) => return Err(self.not_json(error)),
        };

        let start = self.position;
        self.advance_past(json.as_bytes());
        self.position.number += 1;
        Ok(Event {
            json: json.into(),
            position: start,
            end_offset: self.offset,
        })
    }

    /// Updates the offset, line and column for `bytes`, which have just been read.
    fn advance_past(&mut self, bytes: &[u8]) {
        let line_breaks = bytes.iter().filter(|&&byte| byte == b'\n').count();
        self.offset += bytes.len() as u64;
        self.position.line += line_breaks as u64;

        let bytes_after_last_break = bytes.iter().rev().position(|&byte| byte == b'\n');
        self.column = bytes_after_last_break.unwrap_or(self.column + bytes.len());
    }

    /// Explains an error of the parser. The parser counts lines and columns from the start of the
    /// event, so they are converted to those of the whole input.
    fn not_json(&self, error: serde_json::Error) -> BadEvent {
        if error.is_io() {
            return self.unreadable(error.into());
        }
        if error.is_eof() {
            return self.error("the input ends before this event does");
        }

        let message = error.to_string();
        let reason = match message.rsplit_once(" at line ") {
            Some((reason, _position)) => reason,
            None => &message,
        };
        if reason == "invalid unicode code point" {
            return self.error(NOT_UTF_8);
        }

        let line_in_event = error.line() as u64;
        if error.column() == 0 {
            // The parser failed at a line break. It has already counted the break, and so names the
            // line after.
            let line = self.position.line + line_in_event.saturating_sub(2);
            return self.error(format!(
                "not valid JSON: line {line} ends in the middle of a value"
            ));
        }

        let line = self.position.line + line_in_event - 1;
        let column = if line_in_event == 1 {
            self.column + error.column()
        } else {
            error.column()
        };
        let hint = hint_for_json(&error);
        self.error(format!(
            "not valid JSON: {reason} at line {line}, column {column}{hint}"
        ))
    }

    /// `hint` is appended to the message.
    fn not_an_event(&self, hint: &str) -> BadEvent {
        self.error(format!(
            "expected an event, which is a JSON object, at column {}{hint}",
            self.column + 1
        ))
    }

    fn unreadable(&self, error: io::Error) -> BadEvent {
        self.error(format!("cannot read the input: {error}"))
    }

    fn error(&self, why: impl fmt::Display) -> BadEvent {
        BadEvent {
            position: self.position,
            why: why.to_string(),
        }
    }
}
