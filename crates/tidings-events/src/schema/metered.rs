//! Data as the validator sees it: every look costs steps, and once they are spent it all seems
//! empty, which brings the validator to a quick end.

use std::{borrow::Cow, cell::Cell};

use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp},
};
use serde_json::{Map, Number, Value};

use super::cost::Prices;

/// Ordinary schemas take a few steps for each value, and a step takes some tens of nanoseconds at
/// most.
const STEPS_FOR_A_REQUEST: u64 = 40_000_000;
const STEPS_FOR_A_MOMENT: u64 = 100_000;

/// The steps that are left.
pub struct Budget(Cell<u64>);

impl Budget {
    pub fn for_request() -> Self {
        Self::new(STEPS_FOR_A_REQUEST)
    }

    /// So few that they can be spent on a thread that others are waiting for.
    pub fn for_a_moment() -> Self {
        Self::new(STEPS_FOR_A_MOMENT)
    }

    pub(super) fn new(steps: u64) -> Self {
        Self(steps.into())
    }

    /// The validator's verdict means nothing after this.
    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}

pub(super) struct Meter<'a> {
    pub budget: &'a Budget,
    pub prices: Prices,
    /// What making an error costs, beside its copy of the value. It is 0 when the validator makes
    /// none.
    pub error: u64,
}

impl<'a> Meter<'a> {
    pub fn node(&'a self, value: &'a Value) -> Part<'a, Value> {
        Part {
            value,
            meter: Some(self),
        }
    }
}

/// Some of the data. A member's name, which the validator makes a value of, has no meter: it was
/// paid for as a name.
pub(super) struct Part<'a, T: ?Sized> {
    value: &'a T,
    meter: Option<&'a Meter<'a>>,
}

impl<T: ?Sized> Clone for Part<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Part<'_, T> {}

impl<'a, T: ?Sized> Part<'a, T> {
    /// Whether there were that many steps left. They are not even counted if there are none.
    fn pay(&self, steps: impl FnOnce(&Prices) -> u64) -> bool {
        let Some(Meter { budget, prices, .. }) = self.meter else {
            return true;
        };
        if !budget.is_spent() {
            budget.0.set(budget.0.get().saturating_sub(steps(prices)));
        }
        !budget.is_spent()
    }

    fn to<U: ?Sized>(self, value: &'a U) -> Part<'a, U> {
        Part {
            value,
            meter: self.meter,
        }
    }

    fn look(&self) -> &'a T {
        self.pay(|_| 1);
        self.value
    }
}

/// Roughly what a copy of it takes.
pub(super) fn bytes(value: &Value) -> u64 {
    64 + match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(bytes).sum(),
        Value::Object(members) => members
            .iter()
            .map(|(name, value)| 64 + name.len() as u64 + bytes(value))
            .sum(),
        _ => 0,
    }
}

/// Comparing is this many times cheaper than copying.
const BYTES_COMPARED_IN_A_STEP: u64 = 16;

pub(super) struct Metered;

impl Json for Metered {
    type Node<'a> = Part<'a, Value>;
    type PreparedKey = String;
    type StringBuffer = ();
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), text: &str, take: impl FnOnce(Part<'_, Value>) -> T) -> T {
        take(Part {
            value: &text.into(),
            meter: None,
        })
    }
}

impl<'a> Node<'a, Metered> for Part<'a, Value> {
    type Object = Part<'a, Map<String, Value>>;
    type Array = Part<'a, [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(|members| self.to(members))
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(|items| self.to(&items[..]))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_str()?;
        Some(
            if self.pay(|prices| prices.text_byte * text.len() as u64) {
                text
            } else {
                ""
            }
            .into(),
        )
    }

    fn string_length(&self) -> Option<u64> {
        let text = self.look().as_str()?;
        Some(if self.pay(|_| text.len() as u64 / 16) {
            text.chars().count() as u64
        } else {
            0
        })
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.look())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        self.pay(|_| bytes(self.value) / BYTES_COMPARED_IN_A_STEP)
            && cmp::equal(self.value, expected)
    }

    /// Every error takes its value from here.
    fn to_value(&self) -> Cow<'a, Value> {
        let steps = |_: &Prices| match self.meter.map_or(0, |meter| meter.error) {
            0 => bytes(self.value) / BYTES_COMPARED_IN_A_STEP,
            error => error + bytes(self.value),
        };
        if self.pay(steps) {
            Cow::Borrowed(self.value)
        } else {
            Cow::Owned(Value::Null)
        }
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.value)
    }
}

impl<'a> Object<'a, Metered> for Part<'a, Map<String, Value>> {
    type Node = Part<'a, Value>;
    type MemberName = &'a str;
    type MembersIter = Box<dyn Iterator<Item = (&'a str, Self::Node)> + 'a>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn get(&self, name: &String) -> Option<Self::Node> {
        let value = self.pay(|_| 4).then(|| self.value.get(name)).flatten()?;
        self.pay(|prices| prices.value).then(|| self.to(value))
    }

    fn members(&self) -> Self::MembersIter {
        let this = *self;
        Box::new(this.value.iter().map_while(move |(name, value)| {
            let steps = |prices: &Prices| {
                4 + prices.value + prices.name_byte * name.len() as u64 + name.len() as u64 / 16
            };
            this.pay(steps).then(|| (&**name, this.to(value)))
        }))
    }
}

impl<'a> Array<'a, Metered> for Part<'a, [Value]> {
    type Node = Part<'a, Value>;
    type ElementsIter = Box<dyn Iterator<Item = Self::Node> + 'a>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        let this = *self;
        Box::new(
            this.value
                .iter()
                .map_while(move |item| this.pay(|prices| prices.value).then(|| this.to(item))),
        )
    }
}
