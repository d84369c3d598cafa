//! Finding the events in JSON of any size, one at a time and byte for byte.
//!
//! The input is objects and arrays of objects, one after another. That covers one event, a batch,
//! JSON Lines and what `jq` prints, with no guess at which it is.

use std::{
    fmt,
    io::{self, BufRead, Read},
};

use serde::Deserialize;
use serde_json::value::RawValue;
use tidings_events::publication::MAX_EVENT_BYTES;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const NOT_UTF_8: &str = "the text is not UTF-8; save it in that encoding";

/// Where an event begins. Both count from 1.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub number: u64,
    pub line: u64,
}

pub struct Event {
    pub json: String,
    pub place: Place,
    /// How many bytes of the input lie before its end.
    pub end: u64,
}

/// What is wrong with an event, as found here or by the server.
#[derive(Debug, thiserror::Error)]
#[error("line {} (event {}): {why}", place.line, place.number)]
pub struct Fault {
    pub place: Place,
    pub why: String,
}

pub struct Events<R> {
    input: R,
    /// Of the next event, if it began at the next byte.
    place: Place,
    /// The bytes read: of this line, and in all.
    column: usize,
    offset: u64,
    is_in_array: bool,
}

impl<R: BufRead> Events<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            place: Place { number: 1, line: 1 },
            column: 0,
            offset: 0,
            is_in_array: false,
        }
    }

    pub fn next(&mut self) -> Result<Option<Event>, Fault> {
        loop {
            let next = self.input.fill_buf().map(|bytes| bytes.first().copied());
            let byte = match next.map_err(|error| self.unreadable(error))? {
                Some(byte) => byte,
                None if self.is_in_array => {
                    return Err(self.fault("the input ends before its array is closed"));
                }
                None => return Ok(None),
            };
            match (byte, self.is_in_array) {
                (b'{', _) => return self.event().map(Some),
                (b'[', false) | (b']', true) => self.is_in_array = !self.is_in_array,
                (b' ' | b'\t' | b'\r' | b'\n' | b',', _) => {}
                // Also between events, where joining files leaves one.
                (0xef, _) => {
                    self.byte_order_mark()?;
                    continue;
                }
                (0xfe | 0xff, _) => return Err(self.fault(NOT_UTF_8)),
                _ => return Err(self.not_an_event()),
            }
            self.input.consume(1);
            self.pass(&[byte]);
        }
    }

    fn byte_order_mark(&mut self) -> Result<(), Fault> {
        let mut mark = [0; BYTE_ORDER_MARK.len()];
        if self.input.read_exact(&mut mark).is_err() || mark != BYTE_ORDER_MARK {
            return Err(self.not_an_event());
        }
        self.offset += mark.len() as u64;
        Ok(())
    }

    fn event(&mut self) -> Result<Event, Fault> {
        // The parser takes one byte at a time, and none after an object's last.
        let mut bounded = self.input.by_ref().take(MAX_EVENT_BYTES as u64);
        let parsed =
            Box::<RawValue>::deserialize(&mut serde_json::Deserializer::from_reader(&mut bounded));
        let json: Box<str> = match parsed {
            Ok(json) => json.into(),
            Err(error) if error.is_eof() && bounded.limit() == 0 => {
                return Err(self.fault("an event may be at most 1 MiB, and this one is larger"));
            }
            Err(error) => return Err(self.not_json(error)),
        };
        let place = self.place;
        self.pass(json.as_bytes());
        self.place.number += 1;
        Ok(Event {
            json: json.into(),
            place,
            end: self.offset,
        })
    }

    fn pass(&mut self, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        self.place.line += bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.column = bytes
            .iter()
            .rev()
            .position(|&byte| byte == b'\n')
            .unwrap_or(self.column + bytes.len());
    }

    fn not_json(&self, error: serde_json::Error) -> Fault {
        let message = error.to_string();
        match message
            .rsplit_once(" at line ")
            .map_or(&*message, |(message, _)| message)
        {
            _ if error.is_io() => self.unreadable(error.into()),
            _ if error.is_eof() => self.fault("the input ends before this event does"),
            "invalid unicode code point" => self.fault(NOT_UTF_8),
            // The parser has counted the break, and would name the next line.
            _ if error.column() == 0 => self.fault(format!(
                "not valid JSON: line {} ends in the middle of a value",
                self.place.line + (error.line() as u64).saturating_sub(2)
            )),
            what => {
                let line = self.place.line + error.line() as u64 - 1;
                let column = error.column() + if error.line() == 1 { self.column } else { 0 };
                self.fault(format!(
                    "not valid JSON: {what} at line {line}, column {column}"
                ))
            }
        }
    }

    fn not_an_event(&self) -> Fault {
        self.fault(format!(
            "expected an event, which is a JSON object, at column {}",
            self.column + 1
        ))
    }

    fn unreadable(&self, error: io::Error) -> Fault {
        self.fault(format!("cannot read the input: {error}"))
    }

    fn fault(&self, why: impl fmt::Display) -> Fault {
        Fault {
            place: self.place,
            why: why.to_string(),
        }
    }
}
