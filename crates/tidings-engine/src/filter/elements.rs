//! An array in an event, as filters look values up in it.
//!
//! Routing holds up a commit, and an array may have half a million elements. So it is read once
//! into a set, and each value of each endpoint's filter then costs one look-up.

use std::collections::HashSet;

use serde_json::{Number, Value, value::RawValue};

use super::plain_value;

#[derive(Default)]
pub(super) struct Elements {
    strings: HashSet<String>,
    /// `None` is null.
    keywords: HashSet<Option<bool>>,
    integers: HashSet<i128>,
    /// Two integers are compared exactly, and any other pair of numbers as floats. These two hold
    /// the floats' bits.
    integers_as_floats: HashSet<u64>,
    floats: HashSet<u64>,
}

fn float_bits(number: &Number) -> u64 {
    // Adding zero turns -0 into 0.
    (number.as_f64().unwrap_or(f64::NAN) + 0.0).to_bits()
}

impl Elements {
    /// Elements that are themselves arrays or objects are left out, since no filter can name them.
    pub fn of(array: &str) -> Self {
        let mut elements = Self::default();
        for element in serde_json::from_str::<Vec<&RawValue>>(array).unwrap_or_default() {
            if let Some(value) = plain_value(element.get()) {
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

    /// `value` must be neither an array nor an object.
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
