//! Reads and compares *scalars*: the strings, numbers, booleans and null that a filter can name.
//!
//! Two integers are compared exactly, and any other pair of numbers as floats, so `1.0` equals `1`.

use std::collections::HashSet;

use serde_json::{Number, Value, value::RawValue};

/// The longest string that a filter may name.
pub(super) const MAX_VALUE_CHARACTERS: usize = 2048;
/// The longest that such a string can be in JSON, with its quotes and with every character as two
/// escapes.
const MAX_JSON_BYTES: usize = 12 * MAX_VALUE_CHARACTERS + 2;

/// Parses `json` if it is a scalar that is short enough for a filter to name.
pub(super) fn parse_scalar(json: &str) -> Option<Value> {
    if json.len() > MAX_JSON_BYTES || json.starts_with(['[', '{']) {
        return None;
    }
    serde_json::from_str(json).ok()
}

pub(super) fn are_equal(left: &Value, right: &Value) -> bool {
    let either_is_float = left.is_f64() || right.is_f64();
    left == right || (either_is_float && left.as_f64() == right.as_f64())
}

/// The scalars in one of an event's arrays.
///
/// Routing holds up a commit, and an array may have half a million elements. So the array is read
/// once into this set, and each value of each endpoint's filter then costs one look-up.
#[derive(Default)]
pub(super) struct ScalarSet {
    strings: HashSet<String>,
    /// The booleans, and null as `None`.
    keywords: HashSet<Option<bool>>,
    integers: HashSet<i128>,
    /// The integers again, as the bits of floats, to be compared with a filter's floats.
    integers_as_floats: HashSet<u64>,
    /// The bits of the numbers that are not integers.
    floats: HashSet<u64>,
}

fn float_bits(number: &Number) -> u64 {
    // Adding zero turns -0 into 0.
    (number.as_f64().unwrap_or(f64::NAN) + 0.0).to_bits()
}

impl ScalarSet {
    /// ScalarSet that are themselves arrays or objects are left out, since no filter can name them.
    pub fn from_array(array: &str) -> Self {
        let mut elements = Self::default();
        for element in serde_json::from_str::<Vec<&RawValue>>(array).unwrap_or_default() {
            if let Some(value) = parse_scalar(element.get()) {
                elements.insert(value);
            }
        }
        elements
    }

    fn insert(&mut self, value: Value) {
        match value {
            Value::String(text) => self.strings.insert(text),
            Value::Number(number) => match number.as_i128() {
                Some(integer) => {
                    self.integers_as_floats.insert(float_bits(&number));
                    self.integers.insert(integer)
                }
                None => self.floats.insert(float_bits(&number)),
            },
            keyword => self.keywords.insert(keyword.as_bool()),
        };
    }

    /// Whether the set has `value`, which must be a scalar.
    pub fn contains(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.strings.contains(text),
            Value::Number(number) => {
                let is_among_integers = match number.as_i128() {
                    Some(integer) => self.integers.contains(&integer),
                    None => self.integers_as_floats.contains(&float_bits(number)),
                };
                is_among_integers || self.floats.contains(&float_bits(number))
            }
            keyword => self.keywords.contains(&keyword.as_bool()),
        }
    }
}
