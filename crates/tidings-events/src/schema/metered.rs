//! Data as the validator sees it. Every look at the data costs steps from a [`SchemaBudget`]. Once
//! the budget is spent, all of the data seems empty, which brings the validator to a quick end.

use std::{borrow::Cow, cell::Cell, collections::HashSet, ops::ControlFlow};

use jsonschema::{
    JsonType,
    json::{Array, Json, JsonNumber, Node, NodeIdentity, Object, SerdeJson, cmp, unique},
};
use serde_json::{Map, Number, Value};

use super::{cost::Prices, decimal::Decimal, document::Document, pattern::Matcher};

/// The budget of one request. Ordinary schemas take a few steps for each value, and a step takes
/// some tens of nanoseconds at most.
const REQUEST_STEPS: u64 = 40_000_000;
/// The budget of a check that runs on one of the async runtime's threads.
const INLINE_STEPS: u64 = 100_000;

/// The steps for getting to one member of an object.
const MEMBER_STEPS: u64 = 4;
/// The steps for making a number exact, apart from its digits.
const DECIMAL_STEPS: u64 = 8;
/// Comparing or scanning this many bytes costs one step, where copying one byte does.
const BYTES_SCANNED_PER_STEP: u64 = 16;
/// Roughly what a value or a member's name takes in memory, apart from its content.
const OVERHEAD_BYTES: u64 = 64;

/// The steps that are left for checking data against schemas.
pub struct SchemaBudget(Cell<u64>);

impl SchemaBudget {
    /// The budget for all the events of one request.
    pub fn for_request() -> Self {
        Self::new(REQUEST_STEPS)
    }

    /// A budget so small that it can be spent on a thread that other tasks are waiting for.
    pub fn for_inline_check() -> Self {
        Self::new(INLINE_STEPS)
    }

    pub(super) fn new(steps: u64) -> Self {
        Self(Cell::new(steps))
    }

    /// Whether no steps are left. If so, the validator's verdict means nothing.
    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }

    pub(super) fn spend(&self, steps: u64) {
        self.0.set(self.0.get().saturating_sub(steps));
    }
}

/// Charges a budget at one schema's prices.
pub(super) struct Meter<'a> {
    pub budget: &'a SchemaBudget,
    pub prices: Prices,
    /// What making an error costs, apart from its copy of the value. It is 0 when the validator is
    /// asked only for a verdict, and so makes no errors.
    pub error_price: u64,
    pub data: &'a Document<'a>,
}

impl<'a> Meter<'a> {
    /// Wraps the data for the validator.
    pub fn root(&'a self) -> MeteredData<'a, Value> {
        MeteredData {
            value: self.data.root(),
            name: None,
            meter: Some(self),
        }
    }
}

/// A value, object or array in the data, which charges for each look at it.
pub(super) struct MeteredData<'a, T: ?Sized> {
    value: &'a T,
    /// The name under which an object has this value.
    name: Option<&'a str>,
    /// This is `None` for a string that the validator has made itself, which is no part of the data.
    meter: Option<&'a Meter<'a>>,
}

// These two are not derived, because that would require `T: Clone`.
impl<T: ?Sized> Clone for MeteredData<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for MeteredData<'_, T> {}

impl<'a, T: ?Sized> MeteredData<'a, T> {
    /// Charges the budget, and returns whether any of it is left. If it was spent already, `steps`
    /// is not called, since counting them can be work too.
    fn pay(&self, steps: impl FnOnce(&Prices) -> u64) -> bool {
        let Some(Meter { budget, prices, .. }) = self.meter else {
            return true;
        };
        if !budget.is_spent() {
            budget.spend(steps(prices));
        }
        !budget.is_spent()
    }

    /// Wraps other data with the same meter.
    fn wrap<U: ?Sized>(self, value: &'a U) -> MeteredData<'a, U> {
        MeteredData {
            value,
            name: None,
            meter: self.meter,
        }
    }

    /// Wraps a member of this object.
    fn wrap_member(self, name: &'a str, value: &'a Value) -> MeteredData<'a, Value> {
        MeteredData {
            name: Some(name),
            ..self.wrap(value)
        }
    }

    /// Charges one step, and returns the value even if the budget is spent.
    fn look(&self) -> &'a T {
        self.pay(|_| 1);
        self.value
    }
}

/// The looks at the data that [Tidings' own keywords](super::keywords) take.
impl<'a> MeteredData<'a, Value> {
    pub fn name(&self) -> Option<&'a str> {
        self.name
    }

    /// Returns the value if it is a string. Reading it is yet to be paid for.
    pub fn text(&self) -> Option<&'a str> {
        self.look().as_str()
    }

    /// Matches the value's name or text, and charges for the work that this takes.
    pub fn matches(&self, matcher: &Matcher, text: &str) -> bool {
        match self.meter {
            Some(meter) => matcher.is_match(text, meter.budget),
            None => matcher.is_match(text, &SchemaBudget::for_inline_check()),
        }
    }

    /// Returns the value if it is a number.
    pub fn decimal(&self) -> Option<Decimal> {
        let number = self.as_number()?;
        let can_afford = self.pay(|_| DECIMAL_STEPS);
        can_afford.then(|| Decimal::parse(&number.as_str()))
    }

    /// See [`Document::canonical_json`].
    pub fn canonical_json(&self) -> String {
        let Some(meter) = self.meter else {
            return self.value.to_string();
        };
        if !self.pay(|_| approximate_bytes(self.value) / BYTES_SCANNED_PER_STEP) {
            return String::new();
        }
        let json = meter.data.canonical_json(self.value);
        meter.budget.spend(json.len() as u64);
        json
    }
}

/// A number in the data.
pub(super) struct ExactNumber<'a> {
    number: &'a Number,
    /// The number as it was written, if it is [long](super::document).
    long_text: Option<&'a str>,
}

impl JsonNumber for ExactNumber<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.number.as_u64()
    }

    fn as_i64(&self) -> Option<i64> {
        self.number.as_i64()
    }

    fn as_f64(&self) -> Option<f64> {
        self.number.as_f64()
    }

    fn as_str(&self) -> Cow<'_, str> {
        match self.long_text {
            // `multipleOf` would take a number with an exponent for its float.
            Some(text) if text.contains(['e', 'E']) => Decimal::parse(text).written_out().into(),
            Some(text) => text.into(),
            None => self.number.to_string().into(),
        }
    }

    fn to_number(&self) -> Cow<'_, Number> {
        Cow::Borrowed(self.number)
    }

    fn is_integer(&self) -> bool {
        match self.long_text {
            Some(text) => Decimal::parse(text).is_integer(),
            None => self.number.is_integer(),
        }
    }

    fn is_written_as_integer(&self) -> bool {
        match self.long_text {
            Some(text) => !text.contains(['.', 'e', 'E']),
            None => self.number.is_written_as_integer(),
        }
    }
}

/// Roughly how many digits a number has before its point, once it is written out.
fn whole_digits(number: &Number) -> u64 {
    number.as_f64().unwrap_or_default().abs().log10() as u64
}

/// Roughly how much memory a copy of `value` takes.
pub(super) fn approximate_bytes(value: &Value) -> u64 {
    let content_bytes = match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(approximate_bytes).sum(),
        Value::Object(members) => members
            .iter()
            .map(|(name, value)| OVERHEAD_BYTES + name.len() as u64 + approximate_bytes(value))
            .sum(),
        _ => 0,
    };
    OVERHEAD_BYTES + content_bytes
}

/// The representation of JSON that makes the validator read its data through [`MeteredData`].
pub(super) struct Metered;

impl Json for Metered {
    type Node<'a> = MeteredData<'a, Value>;
    type PreparedKey = String;
    type StringBuffer = ();
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>(
        (): &mut (),
        text: &str,
        visit: impl FnOnce(MeteredData<'_, Value>) -> T,
    ) -> T {
        visit(MeteredData {
            value: &text.into(),
            name: None,
            meter: None,
        })
    }
}

impl<'a> Node<'a, Metered> for MeteredData<'a, Value> {
    type Object = MeteredData<'a, Map<String, Value>>;
    type Array = MeteredData<'a, [Value]>;
    type Number = ExactNumber<'a>;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(|members| self.wrap(members))
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(|items| self.wrap(&items[..]))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_str()?;
        let can_afford = self.pay(|prices| prices.per_text_byte * text.len() as u64);
        Some(Cow::Borrowed(if can_afford { text } else { "" }))
    }

    fn string_length(&self) -> Option<u64> {
        let text = self.look().as_str()?;
        let can_afford = self.pay(|_| text.len() as u64 / BYTES_SCANNED_PER_STEP);
        let length = if can_afford { text.chars().count() } else { 0 };
        Some(length as u64)
    }

    fn as_number(&self) -> Option<ExactNumber<'a>> {
        let number = self.look().as_number()?;
        let long_text = self
            .meter
            .and_then(|meter| meter.data.long_number(self.value))
            .filter(|text| self.pay(|_| whole_digits(number).max(text.len() as u64)));
        Some(ExactNumber { number, long_text })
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
        let can_afford = self.pay(|_| approximate_bytes(self.value) / BYTES_SCANNED_PER_STEP);
        can_afford && cmp::equal(self.value, expected)
    }

    /// Every error takes its copy of the value from here, so this is where errors are paid for.
    fn to_value(&self) -> Cow<'a, Value> {
        let error_price = self.meter.map_or(0, |meter| meter.error_price);
        let steps = |_: &Prices| {
            let bytes = approximate_bytes(self.value);
            if error_price == 0 {
                bytes / BYTES_SCANNED_PER_STEP
            } else {
                error_price + bytes
            }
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

impl<'a> Object<'a, Metered> for MeteredData<'a, Map<String, Value>> {
    type Node = MeteredData<'a, Value>;
    type MemberName = &'a str;
    type MembersIter = Box<dyn Iterator<Item = (&'a str, Self::Node)> + 'a>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn get(&self, name: &String) -> Option<Self::Node> {
        if !self.pay(|_| MEMBER_STEPS) {
            return None;
        }
        let (name, member) = self.value.get_key_value(name)?;
        let can_afford = self.pay(|prices| prices.per_value);
        can_afford.then(|| self.wrap_member(name, member))
    }

    fn members(&self) -> Self::MembersIter {
        let object = *self;
        let affordable = object.value.iter().map_while(move |(name, member)| {
            let name_bytes = name.len() as u64;
            let can_afford = object.pay(|prices| {
                let name_steps =
                    prices.per_name_byte * name_bytes + name_bytes / BYTES_SCANNED_PER_STEP;
                MEMBER_STEPS + prices.per_value + name_steps
            });
            can_afford.then(|| (name.as_str(), object.wrap_member(name, member)))
        });
        Box::new(affordable)
    }

    /// A name that is checked as a value is paid for as one.
    fn try_for_each_name_node<B>(
        &self,
        (): &mut (),
        mut visit: impl FnMut(MeteredData<'_, Value>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        for (name, _) in self.members() {
            visit(self.wrap(&Value::from(name)))?;
        }
        ControlFlow::Continue(())
    }
}

impl<'a> Array<'a, Metered> for MeteredData<'a, [Value]> {
    type Node = MeteredData<'a, Value>;
    type ElementsIter = Box<dyn Iterator<Item = Self::Node> + 'a>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        let array = *self;
        let affordable = array.value.iter().map_while(move |item| {
            let can_afford = array.pay(|prices| prices.per_value);
            can_afford.then(|| array.wrap(item))
        });
        Box::new(affordable)
    }

    fn is_unique(&self) -> bool {
        let has_long_numbers = self
            .meter
            .is_some_and(|meter| meter.data.has_long_numbers());
        if has_long_numbers {
            let mut seen = HashSet::new();
            self.elements()
                .all(|item| seen.insert(item.canonical_json()))
        } else {
            let items: Vec<_> = self.elements().map(|item| item.to_value()).collect();
            unique::is_unique(&items)
        }
    }
}
