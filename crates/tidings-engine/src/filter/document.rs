//! Looks values up in an event's JSON, parsing no more of it than is needed.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::{pointer::unescape_step, scalars::ScalarSet};

/// JSON that is taken apart only along the pointers that are asked for, and each part only once. So
/// many filters cost little more than one, and a value that cannot be read hides no other.
pub struct Document<'a> {
    json: &'a str,
    /// The objects and arrays that a pointer has led through, by the pointer to them.
    containers: HashMap<String, Container<'a>>,
    /// The scalars at each pointer that a filter has named, or `None` if it leads nowhere.
    scalars: HashMap<String, Option<ScalarSet<&'a str>>>,
}

impl<'a> Document<'a> {
    pub fn new(json: &'a str) -> Self {
        Self {
            json,
            containers: HashMap::new(),
            scalars: HashMap::new(),
        }
    }

    /// Returns the JSON of the value that `pointer` leads to, as it was written.
    pub fn find(&mut self, pointer: &str) -> Option<&'a str> {
        let Some((parent, last_step)) = pointer.rsplit_once('/') else {
            return Some(self.json);
        };
        if !self.containers.contains_key(parent) {
            let parent_json = self.find(parent)?;
            self.containers
                .insert(parent.into(), Container::parse(parent_json));
        }
        self.containers[parent].get(last_step)
    }

    /// Whether the pointer leads to one of the `allowed` values, or to an array that has one as an
    /// element.
    pub(super) fn has_one_of(&mut self, pointer: &str, allowed: &ScalarSet<Box<str>>) -> bool {
        let is_allowed = |found: &Option<ScalarSet<&str>>| {
            found
                .as_ref()
                .is_some_and(|found| found.intersects(allowed))
        };
        if let Some(found) = self.scalars.get(pointer) {
            return is_allowed(found);
        }

        let found = self.find(pointer).map(ScalarSet::new);
        let has_allowed = is_allowed(&found);
        self.scalars.insert(pointer.into(), found);
        has_allowed
    }
}

/// An object or an array whose members are still unparsed.
enum Container<'a> {
    Object(HashMap<String, &'a RawValue>),
    Array(Vec<&'a RawValue>),
}

impl<'a> Container<'a> {
    /// Any JSON that is neither an object nor an array gives an empty container.
    fn parse(json: &'a str) -> Self {
        if json.starts_with('[') {
            Self::Array(serde_json::from_str(json).unwrap_or_default())
        } else {
            Self::Object(serde_json::from_str(json).unwrap_or_default())
        }
    }

    /// Returns the JSON of the member that one step of a pointer names.
    fn get(&self, step: &str) -> Option<&'a str> {
        let member = match self {
            Self::Object(members) => members.get(&unescape_step(step))?,
            Self::Array(elements) => elements.get(parse_index(step)?)?,
        };
        Some(member.get())
    }
}

/// Reads an array index, which a pointer must write with no sign and no leading zero.
fn parse_index(step: &str) -> Option<usize> {
    let index: usize = step.parse().ok()?;
    (index.to_string() == step).then_some(index)
}
