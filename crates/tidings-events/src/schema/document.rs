//! A parsed schema that keeps the digits of its *long numbers*: those that a [`Value`] would round,
//! such as a 30-digit id. A round number such as 1e24 is one too, since its float is another
//! integer.
//!
//! The `Value` holds a float in a long number's place. That float compares with every *short*
//! number, one of at most 15 significant digits, just as the long number does. So the validator's
//! own keywords are right for a schema whose numbers are all short.

use std::{cmp::Ordering, collections::HashMap, iter, ops::Range, ptr};

use serde_json::Value;

use super::decimal::Decimal;

/// Different numbers of up to this many significant digits are different floats.
const MAX_SHORT_DIGITS: usize = 15;
/// Some programs print every float with this many digits, and so write 19.9 as 19.899999999999999.
/// Such a number stands for its float.
const MAX_FLOAT_DIGITS: usize = 17;
/// From here on, floats cannot hold every integer.
const FIRST_INEXACT_INTEGER: f64 = (1u64 << 53) as f64;

pub(super) struct Document<'a> {
    /// This is boxed and never changed, so that its values keep their addresses.
    root: Box<Value>,
    /// The text of each long number, by the address of its value.
    long_numbers: HashMap<*const Value, &'a str>,
}

impl<'a> Document<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        let mut root = Box::new(serde_json::from_str(json)?);
        let mut long_numbers = HashMap::new();

        // The parser does not say where a value came from. So the text is parsed again with each
        // number replaced by its index, which leads back to its digits.
        if number_spans(json).any(|span| is_long(&json[span])) {
            let (indexed_json, numbers) = replace_numbers_by_indexes(json);
            *root = serde_json::from_str(&indexed_json)?;
            restore_numbers(&mut root, &numbers, &mut long_numbers)?;
        }
        Ok(Self { root, long_numbers })
    }

    pub fn root(&self) -> &Value {
        &self.root
    }

    /// Returns the text of one of this document's values, if it is a long number.
    pub fn long_number(&self, value: &Value) -> Option<&'a str> {
        self.long_numbers.get(&ptr::from_ref(value)).copied()
    }

    /// Returns the exact value of one of this document's values, if it is a number.
    pub fn decimal(&self, value: &Value) -> Option<Decimal> {
        match self.long_number(value) {
            Some(text) => Some(Decimal::parse(text)),
            None => Some(Decimal::parse(&value.as_number()?.to_string())),
        }
    }

    /// Whether every number in one of this document's values is short.
    pub fn has_only_short_numbers(&self, value: &Value) -> bool {
        let is_short = |value| self.has_only_short_numbers(value);
        match value {
            Value::Array(items) => items.iter().all(is_short),
            Value::Object(members) => members.values().all(is_short),
            _ => self
                .decimal(value)
                .is_none_or(|number| number.significant_digits() <= MAX_SHORT_DIGITS),
        }
    }

    /// Writes one of this document's values as JSON that is the same for all values which JSON
    /// Schema calls equal, and for no others.
    pub fn canonical_json(&self, value: &Value) -> String {
        let mut json = String::new();
        self.write_canonical(value, &mut json);
        json
    }

    fn write_canonical(&self, value: &Value, json: &mut String) {
        match value {
            Value::Array(items) => {
                json.push('[');
                for (index, item) in items.iter().enumerate() {
                    json.push_str(if index == 0 { "" } else { "," });
                    self.write_canonical(item, json);
                }
                json.push(']');
            }
            Value::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_unstable_by_key(|(name, _)| *name);
                json.push('{');
                for (index, (name, member)) in members.into_iter().enumerate() {
                    json.push_str(if index == 0 { "" } else { "," });
                    json.push_str(&Value::from(name.as_str()).to_string());
                    json.push(':');
                    self.write_canonical(member, json);
                }
                json.push('}');
            }
            _ => match self.decimal(value) {
                Some(number) => json.push_str(&number.to_string()),
                None => json.push_str(&value.to_string()),
            },
        }
    }
}

/// Finds the numbers in valid JSON.
fn number_spans(json: &str) -> impl Iterator<Item = Range<usize>> {
    let mut bytes = json.bytes().enumerate().peekable();
    let continues_number = |byte: u8| byte.is_ascii_digit() || b".eE+-".contains(&byte);
    let mut is_in_string = false;

    iter::from_fn(move || {
        loop {
            match bytes.next()? {
                (_, b'"') => is_in_string = !is_in_string,
                (_, b'\\') => _ = bytes.next(),
                (start, b'-' | b'0'..=b'9') if !is_in_string => {
                    let mut end = start + 1;
                    while bytes.next_if(|(_, byte)| continues_number(*byte)).is_some() {
                        end += 1;
                    }
                    return Some(start..end);
                }
                _ => {}
            }
        }
    })
}

/// Whether a number's text shows at a glance that it is short.
pub(super) fn is_plainly_short(text: &str) -> bool {
    text.len() <= MAX_SHORT_DIGITS && !text.bytes().any(|byte| matches!(byte, b'e' | b'E'))
}

pub(super) fn is_long(text: &str) -> bool {
    if is_plainly_short(text) || text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok() {
        return false;
    }

    let exact = Decimal::parse(text);
    let float: f64 = text.parse().unwrap_or_default();
    if float.abs() >= FIRST_INEXACT_INTEGER {
        return true;
    }
    let stands_for_float = exact.significant_digits() <= MAX_FLOAT_DIGITS && float.is_normal();
    !stands_for_float && exact != to_decimal(float)
}

/// The number with the fewest digits that is read as this float.
fn to_decimal(float: f64) -> Decimal {
    Decimal::parse(&format!("{float:e}"))
}

/// Returns the new JSON, and the numbers that it had.
fn replace_numbers_by_indexes(json: &str) -> (String, Vec<&str>) {
    let mut indexed_json = String::new();
    let mut numbers = Vec::new();
    let mut copied_to = 0;
    for span in number_spans(json) {
        indexed_json.push_str(&json[copied_to..span.start]);
        indexed_json.push_str(&numbers.len().to_string());
        copied_to = span.end;
        numbers.push(&json[span]);
    }
    indexed_json.push_str(&json[copied_to..]);
    (indexed_json, numbers)
}

/// Replaces each index in `value` by its number, and notes the long ones.
fn restore_numbers<'a>(
    value: &mut Value,
    numbers: &[&'a str],
    long_numbers: &mut HashMap<*const Value, &'a str>,
) -> serde_json::Result<()> {
    match value {
        Value::Array(items) => {
            for item in items {
                restore_numbers(item, numbers, long_numbers)?;
            }
        }
        Value::Object(members) => {
            for member in members.values_mut() {
                restore_numbers(member, numbers, long_numbers)?;
            }
        }
        Value::Number(index) => {
            let Some(&text) = index.as_u64().and_then(|index| numbers.get(index as usize)) else {
                return Ok(());
            };
            if is_long(text) {
                *value = float_for(text).into();
                long_numbers.insert(ptr::from_ref(value), text);
            } else {
                *value = serde_json::from_str(text)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Returns the float that stands in for a long number. That is the nearest one, unless a short
/// number has it, to which the long number would then seem equal.
pub(super) fn float_for(long_number: &str) -> f64 {
    let nearest: f64 = long_number.parse().unwrap_or_default();
    let rounded = to_decimal(nearest);
    if rounded.significant_digits() > MAX_SHORT_DIGITS {
        return nearest;
    }
    match Decimal::parse(long_number).cmp(&rounded) {
        Ordering::Less => nearest.next_down(),
        Ordering::Equal => nearest,
        Ordering::Greater => nearest.next_up(),
    }
}
