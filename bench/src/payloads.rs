//! Real JSON documents, which a load publishes in turn as its events' data.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value, value::RawValue};

pub struct Payloads(Vec<String>);

impl Payloads {
    /// Reads one file, or the `.json` and `.jsonl` files in a folder and in those below it.
    pub fn read(path: &Path) -> Result<Self> {
        let payloads = read_path(path)?;
        ensure!(!payloads.is_empty(), "{} has no payloads", path.display());
        Ok(Self(payloads))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn of_event(&self, event_number: usize) -> &str {
        &self.0[event_number % self.0.len()]
    }

    /// Returns the total size of the payloads of a load's first `events` events.
    pub fn bytes_of_events(&self, events: usize) -> usize {
        (0..events).map(|number| self.of_event(number).len()).sum()
    }

    /// Returns whether `body`, in the `standard` format, has exactly the event's payload as its
    /// data.
    pub fn is_data_of(&self, event_number: usize, body: &[u8]) -> bool {
        let payload = self.of_event(event_number).as_bytes();
        body.strip_suffix(b"}")
            .and_then(|rest| rest.strip_suffix(payload))
            .is_some_and(|rest| rest.ends_with(br#""data":"#))
    }
}

fn read_path(path: &Path) -> Result<Vec<String>> {
    let name = || path.display().to_string();
    if !path.is_dir() {
        let text = fs::read_to_string(path).with_context(name)?;
        return parse(&text).with_context(name);
    }

    let mut children = Vec::new();
    for entry in fs::read_dir(path).with_context(name)? {
        children.push(entry?.path());
    }
    children.sort();

    let mut payloads = Vec::new();
    for child in children {
        let is_json = child
            .extension()
            .is_some_and(|extension| extension == "json" || extension == "jsonl");
        if is_json || child.is_dir() {
            payloads.extend(read_path(&child)?);
        }
    }
    Ok(payloads)
}

/// Returns the payloads in a file's text. Each document is one payload, byte for byte, unless it is
/// an array.
fn parse(text: &str) -> Result<Vec<String>> {
    let mut payloads = Vec::new();
    for document in Deserializer::from_str(text).into_iter::<&RawValue>() {
        let document = document?.get();
        if !document.starts_with('[') {
            payloads.push(document.to_owned());
            continue;
        }

        // These lose the array's indentation, which no sender would send, and which would make them
        // seem to compress better than they do.
        for element in serde_json::from_str::<Vec<Value>>(document)? {
            match element["examples"].as_array() {
                Some(examples) => payloads.extend(examples.iter().map(Value::to_string)),
                None => payloads.push(element.to_string()),
            }
        }
    }
    Ok(payloads)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_keeps_its_bytes_and_an_array_gives_its_elements_or_their_examples() {
        let text = "{\"a\": 1.10}\n[{\"b\": 2}, {\"examples\": [{\"c\": 3}, {\"d\": 4}]}]\n";
        let expected = [r#"{"a": 1.10}"#, r#"{"b":2}"#, r#"{"c":3}"#, r#"{"d":4}"#];
        assert_eq!(parse(text).unwrap(), expected);
    }

    #[test]
    fn data_that_differs_only_in_its_spacing_is_not_the_payload() {
        let payloads = Payloads(vec![r#"{"a": 1}"#.into()]);
        assert!(payloads.is_data_of(0, br#"{"id":"0/0","data":{"a": 1}}"#));
        assert!(!payloads.is_data_of(0, br#"{"id":"0/0","data":{"a":1}}"#));
    }
}
