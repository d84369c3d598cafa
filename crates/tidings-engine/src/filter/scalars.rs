//! Sets of *scalars*: the strings, numbers, booleans and null that a filter can name.
//!
//! Two integers are compared exactly, and any other pair of numbers as floats, so `1.0` equals `1`.

use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use serde_json::{Deserializer, Value, value::RawValue};

/// The longest string that a filter may name.
pub(super) const MAX_VALUE_CHARACTERS: usize = 2048;
/// The longest that such a string can be in JSON, with its quotes and with every character as two
/// escapes.
const MAX_JSON_BYTES: usize = 12 * MAX_VALUE_CHARACTERS + 2;

/// All sets hash alike, so that one can be looked up in another. The key is random, so that nobody
/// can choose values which collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The scalars of a JSON array, or one scalar by itself.
///
/// An organization's filters can hold millions of values, and an event's array half a million. So a
/// set keeps the JSON as text, and adds only eight bytes for each value.
#[derive(Debug)]
pub(super) struct ScalarSet<Json> {
    json: Json,
    /// Sorted by hash.
    entries: Box<[Entry]>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    hash: u32,
    /// Where the value begins in the set's JSON.
    offset: u32,
}

impl<Json: AsRef<str>> ScalarSet<Json> {
    /// Objects, inner arrays and overlong strings are left out, since no filter can name them.
    pub fn new(json: Json) -> Self {
        let text = json.as_ref();
        let mut hashed: Vec<(u32, &str)> = elements(text)
            .into_iter()
            .filter_map(|element| Some((hash(&parse_scalar(element)?), element)))
            .collect();
        hashed.sort_unstable();
        hashed.dedup();

        let entries = hashed
            .into_iter()
            .map(|(hash, element)| Entry {
                hash,
                offset: (element.as_ptr().addr() - text.as_ptr().addr()) as u32,
            })
            .collect();
        Self { json, entries }
    }

    pub fn json(&self) -> &str {
        self.json.as_ref()
    }

    /// Whether the two sets have a value in common.
    pub fn intersects(&self, other: &ScalarSet<impl AsRef<str>>) -> bool {
        if self.entries.len() <= other.entries.len() {
            self.is_partly_in(other)
        } else {
            other.is_partly_in(self)
        }
    }

    /// Looks each of this set's values up in the `larger` set.
    fn is_partly_in(&self, larger: &ScalarSet<impl AsRef<str>>) -> bool {
        self.entries.iter().any(|&entry| {
            larger
                .entries_with_hash(entry.hash)
                .any(|candidate| are_equal(&self.value(entry), &larger.value(candidate)))
        })
    }

    fn entries_with_hash(&self, hash: u32) -> impl Iterator<Item = Entry> {
        let first = self.entries.partition_point(|entry| entry.hash < hash);
        let from_first = self.entries[first..].iter().copied();
        from_first.take_while(move |entry| entry.hash == hash)
    }

    fn value(&self, entry: Entry) -> Value {
        let from_value = &self.json()[entry.offset as usize..];
        let mut values = Deserializer::from_str(from_value).into_iter();
        let value = values.next().and_then(Result::ok);
        value.expect("it was parsed when the set was made")
    }
}

/// Returns the JSON of each element of an array. Anything else counts as its own only element.
fn elements(json: &str) -> Vec<&str> {
    if !json.starts_with('[') {
        return vec![json];
    }
    let elements: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
    elements.into_iter().map(RawValue::get).collect()
}

/// Parses `json` if it is a scalar that is short enough for a filter to name.
fn parse_scalar(json: &str) -> Option<Value> {
    if json.len() > MAX_JSON_BYTES || json.starts_with(['[', '{']) {
        return None;
    }
    serde_json::from_str(json).ok()
}

fn are_equal(left: &Value, right: &Value) -> bool {
    let either_is_float = left.is_f64() || right.is_f64();
    left == right || (either_is_float && left.as_f64() == right.as_f64())
}

/// Values that [are equal](are_equal) have the same hash, so every number is hashed as a float.
fn hash(scalar: &Value) -> u32 {
    let hash = match scalar.as_f64() {
        // Adding zero turns -0 into 0.
        Some(number) => HASHER.hash_one((number + 0.0).to_bits()),
        None => HASHER.hash_one(scalar),
    };
    hash as u32
}
