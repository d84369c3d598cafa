//! Data as the validator sees it. Every look at the data costs steps from a [`SchemaBudget`]. Once
//! the budget is spent, all of the data seems empty, which brings the validator to a quick end.

use std::{borrow::Cow, collections::HashSet, ops::ControlFlow};

use jsonschema::{
    JsonType,
    json::{self, Array, JsonNumber, Node, NodeIdentity, Object},
};
use serde_json::{Map, Number, Value};

use super::{
    SchemaBudget,
    cost::Prices,
    data::{Data, ExactNumber, OVERHEAD_BYTES},
    decimal::Decimal,
    pattern::Matcher,
};
use crate::json_tree::{Elements, Json, Members, NodeId};

/// The steps for getting to one member of an object.
const MEMBER_STEPS: u64 = 4;
/// The steps for making a number exact, apart from its digits.
const DECIMAL_STEPS: u64 = 8;
/// Comparing or scanning this many bytes costs one step, where copying one byte does.
const BYTES_SCANNED_PER_STEP: u64 = 16;

/// Charges a budget at one schema's prices.
pub(super) struct Meter<'a> {
    pub budget: &'a SchemaBudget,
    pub prices: Prices,
    /// What making an error costs, apart from its copy of the value. It is 0 when the validator is
    /// asked only for a verdict, and so makes no errors.
    pub error_price: u64,
    pub data: &'a Data,
}

impl<'a> Meter<'a> {
    /// Wraps the data for the validator.
    pub fn root(&'a self) -> MeteredData<'a> {
        self.wrap(self.data.tree.root(), None)
    }

    fn wrap(&'a self, id: NodeId, name: Option<&'a str>) -> MeteredData<'a> {
        MeteredData {
            json: self.data.tree.get(id),
            identity: NodeIdentity::new(id.0 as usize),
            name,
            meter: Some(self),
        }
    }

    /// Charges the budget, and returns whether any of it is left. If it was spent already, `steps`
    /// is not called, since counting them can be work too.
    fn pay(&self, steps: impl FnOnce(&Prices) -> u64) -> bool {
        if !self.budget.is_spent() {
            self.budget.spend(steps(&self.prices));
        }
        !self.budget.is_spent()
    }

    /// Charges for going through all of a value, as [`Self::pay`] does.
    fn pay_for_scan(&self, json: Json<'_>) -> bool {
        self.pay(|_| self.data.approximate_bytes(json) / BYTES_SCANNED_PER_STEP)
    }
}

/// A value in the data, which charges for each look at it.
#[derive(Clone, Copy)]
pub(super) struct MeteredData<'a> {
    json: Json<'a>,
    identity: NodeIdentity,
    /// The name under which an object has this value.
    name: Option<&'a str>,
    /// This is `None` for a string that the validator has made itself, which is no part of the data.
    meter: Option<&'a Meter<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct MeteredObject<'a> {
    members: Members,
    meter: &'a Meter<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct MeteredArray<'a> {
    elements: Elements,
    meter: &'a Meter<'a>,
}

impl<'a> MeteredData<'a> {
    /// Wraps a string that is not one of the data's values.
    fn string(text: &'a str, meter: Option<&'a Meter<'a>>) -> Self {
        // The tag keeps the address from being taken for the id of a value.
        const TAG: u32 = 1;
        Self {
            json: Json::String(text),
            identity: NodeIdentity::tagged(text.as_ptr().addr(), TAG),
            name: None,
            meter,
        }
    }

    /// See [`Meter::pay`].
    fn pay(&self, steps: impl FnOnce(&Prices) -> u64) -> bool {
        self.meter.is_none_or(|meter| meter.pay(steps))
    }

    /// Charges one step, and returns the value even if the budget is spent.
    fn look(&self) -> Json<'a> {
        self.pay(|_| 1);
        self.json
    }

    /// Copies the value, but nothing that is inside an object or an array.
    fn shallow_copy(&self) -> Value {
        match self.json {
            Json::Null | Json::InvalidString => Value::Null,
            Json::Bool(value) => value.into(),
            Json::Number(text) => self
                .meter
                .map(|meter| Value::Number(meter.data.number(text).number))
                .unwrap_or_default(),
            Json::String(text) => text.into(),
            Json::Array(_) => Value::Array(Vec::new()),
            Json::Object(_) => Value::Object(Map::new()),
        }
    }
}

/// The looks at the data that [Tidings' own keywords](super::keywords) take.
impl<'a> MeteredData<'a> {
    pub fn name(&self) -> Option<&'a str> {
        self.name
    }

    /// Returns the value if it is a string. Reading it is yet to be paid for.
    pub fn text(&self) -> Option<&'a str> {
        match self.look() {
            Json::String(text) => Some(text),
            _ => None,
        }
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

    /// See [`Data::canonical_json`].
    pub fn canonical_json(&self) -> String {
        let Some(meter) = self.meter else {
            return self.shallow_copy().to_string();
        };
        if !meter.pay_for_scan(self.json) {
            return String::new();
        }
        let json = meter.data.canonical_json(self.json);
        meter.budget.spend(json.len() as u64);
        json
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

impl json::Json for Metered {
    type Node<'a> = MeteredData<'a>;
    type PreparedKey = String;
    type StringBuffer = ();
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), text: &str, visit: impl FnOnce(MeteredData<'_>) -> T) -> T {
        visit(MeteredData::string(text, None))
    }
}

impl<'a> Node<'a, Metered> for MeteredData<'a> {
    type Object = MeteredObject<'a>;
    type Array = MeteredArray<'a>;
    type Number = ExactNumber<'a>;

    fn as_object(&self) -> Option<Self::Object> {
        let Json::Object(members) = self.look() else {
            return None;
        };
        let meter = self.meter?;
        Some(MeteredObject { members, meter })
    }

    fn as_array(&self) -> Option<Self::Array> {
        let Json::Array(elements) = self.look() else {
            return None;
        };
        let meter = self.meter?;
        Some(MeteredArray { elements, meter })
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.text()?;
        let can_afford = self.pay(|prices| prices.per_text_byte * text.len() as u64);
        Some(Cow::Borrowed(if can_afford { text } else { "" }))
    }

    fn string_length(&self) -> Option<u64> {
        let text = self.text()?;
        let can_afford = self.pay(|_| text.len() as u64 / BYTES_SCANNED_PER_STEP);
        let length = if can_afford { text.chars().count() } else { 0 };
        Some(length as u64)
    }

    fn as_number(&self) -> Option<ExactNumber<'a>> {
        let Json::Number(text) = self.look() else {
            return None;
        };
        let ExactNumber { number, long_text } = self.meter?.data.number(text);
        let long_text =
            long_text.filter(|text| self.pay(|_| whole_digits(&number).max(text.len() as u64)));
        Some(ExactNumber { number, long_text })
    }

    fn as_boolean(&self) -> Option<bool> {
        match self.look() {
            Json::Bool(value) => Some(value),
            _ => None,
        }
    }

    fn is_null(&self) -> bool {
        matches!(self.look(), Json::Null)
    }

    fn is_number(&self) -> bool {
        matches!(self.look(), Json::Number(_))
    }

    fn json_type(&self) -> JsonType {
        match self.look() {
            Json::Null => JsonType::Null,
            Json::Bool(_) => JsonType::Boolean,
            Json::Number(_) => JsonType::Number,
            Json::String(_) | Json::InvalidString => JsonType::String,
            Json::Array(_) => JsonType::Array,
            Json::Object(_) => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match self.meter {
            Some(meter) => meter.pay_for_scan(self.json) && meter.data.equals(self.json, expected),
            None => self.shallow_copy() == *expected,
        }
    }

    /// Every error takes its copy of the value from here, so this is where errors are paid for. No
    /// error's message quotes the value, so an error gets only a shallow copy.
    fn to_value(&self) -> Cow<'a, Value> {
        let error_price = self.meter.map_or(0, |meter| meter.error_price);
        if error_price == 0 {
            return Cow::Owned(serde_json::from_str(&self.canonical_json()).unwrap_or_default());
        }

        let text_bytes = match self.json {
            Json::String(text) => text.len() as u64,
            _ => 0,
        };
        if self.pay(|_| error_price + OVERHEAD_BYTES + text_bytes) {
            Cow::Owned(self.shallow_copy())
        } else {
            Cow::Owned(Value::Null)
        }
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(self.identity)
    }
}

impl<'a> Object<'a, Metered> for MeteredObject<'a> {
    type Node = MeteredData<'a>;
    type MemberName = &'a str;
    type MembersIter = Box<dyn Iterator<Item = (&'a str, Self::Node)> + 'a>;

    fn len(&self) -> usize {
        self.members.count()
    }

    fn get(&self, name: &String) -> Option<Self::Node> {
        let meter = self.meter;
        if !meter.pay(|_| MEMBER_STEPS) {
            return None;
        }
        let (name, value) = meter.data.tree.find(self.members, name)?;
        let can_afford = meter.pay(|prices| prices.per_value);
        can_afford.then(|| meter.wrap(value, Some(meter.data.tree.name(name))))
    }

    fn members(&self) -> Self::MembersIter {
        let meter = self.meter;
        let affordable = self.members.iter().map_while(move |(name, value)| {
            let name = meter.data.tree.name(name);
            let name_bytes = name.len() as u64;
            let can_afford = meter.pay(|prices| {
                let name_steps =
                    prices.per_name_byte * name_bytes + name_bytes / BYTES_SCANNED_PER_STEP;
                MEMBER_STEPS + prices.per_value + name_steps
            });
            can_afford.then(|| (name, meter.wrap(value, Some(name))))
        });
        Box::new(affordable)
    }

    /// A name that is checked as a value is paid for as one.
    fn try_for_each_name_node<B>(
        &self,
        (): &mut (),
        mut visit: impl FnMut(MeteredData<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        for (name, _) in self.members() {
            visit(MeteredData::string(name, Some(self.meter)))?;
        }
        ControlFlow::Continue(())
    }
}

impl<'a> Array<'a, Metered> for MeteredArray<'a> {
    type Node = MeteredData<'a>;
    type ElementsIter = Box<dyn Iterator<Item = Self::Node> + 'a>;

    fn len(&self) -> usize {
        self.elements.count()
    }

    fn elements(&self) -> Self::ElementsIter {
        let meter = self.meter;
        let affordable = self.elements.iter().map_while(move |id| {
            let can_afford = meter.pay(|prices| prices.per_value);
            can_afford.then(|| meter.wrap(id, None))
        });
        Box::new(affordable)
    }

    fn is_unique(&self) -> bool {
        let meter = self.meter;
        let mut seen = HashSet::new();
        self.elements().all(|item| {
            meter.pay_for_scan(item.json) && seen.insert(meter.data.canonical_json(item.json))
        })
    }
}
