//! An event's JSON, as the values that a template sees.
//!
//! The data is parsed only if a template reads it. Its objects and arrays are then views of one
//! [`JsonTree`], so looking into them copies nothing but the values that are read. A member that is
//! null counts as missing, so that it is never written out as "None".

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use minijinja::value::{Enumerator, Object, ObjectExt, ObjectRepr, Value};
use parking_lot::Mutex;
use tidings_core::JsonText;
use tidings_engine::filter::EVENT_FIELDS;
use tidings_store::Event;

use super::numbers;
use crate::{
    json_tree::{Elements, Json, JsonTree, Members, NodeId, NullMembers},
    view::EventView,
};

/// A string or number with a longer text than this is converted only once. Reading a value costs
/// one unit of fuel whatever its size, so a loop could otherwise copy gigabytes.
const MAX_UNCACHED_BYTES: usize = 256;

/// Returns the event as the object whose members are a template's variables.
pub(super) fn of_event(event: &Event) -> Value {
    let mut view = EventView::new(event.clone(), String::new());
    let data_json = view.data.take().flatten();
    Value::from_object(EventFields {
        without_data: Tree::parse(&view.to_json()),
        data_json,
        data: OnceLock::new(),
    })
}

#[derive(Debug)]
struct EventFields {
    without_data: Arc<Tree>,
    data_json: Option<JsonText>,
    data: OnceLock<Arc<Tree>>,
}

impl Object for EventFields {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if key.as_str()? != "data" {
            let field = self.without_data.root().get_item(key).ok()?;
            return (!field.is_undefined()).then_some(field);
        }

        let json = self.data_json.as_ref()?;
        let data = self.data.get_or_init(|| Tree::parse(json.as_str())).root();
        (!data.is_none()).then_some(data)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(EVENT_FIELDS)
    }
}

/// Parsed JSON, with the long values that have been read from it.
#[derive(Debug)]
struct Tree {
    json: JsonTree,
    long_values: Mutex<HashMap<NodeId, Scalar>>,
}

impl Tree {
    fn parse(json: &str) -> Arc<Self> {
        Arc::new(Self {
            json: JsonTree::parse(json, NullMembers::Omit),
            long_values: Mutex::default(),
        })
    }

    fn root(self: &Arc<Self>) -> Value {
        self.read(self.json.root())
    }

    fn read(self: &Arc<Self>, id: NodeId) -> Value {
        match self.json.get(id) {
            Json::Null => Value::from(()),
            Json::Bool(value) => Value::from(value),
            Json::Number(text) => self.read_scalar(id, text, Scalar::number),
            Json::String(text) => self.read_scalar(id, text, Scalar::string),
            Json::InvalidString => Value::default(),
            Json::Array(elements) => Value::from_object(ArrayView {
                tree: self.clone(),
                elements,
            }),
            Json::Object(members) => Value::from_object(ObjectView {
                tree: self.clone(),
                members,
            }),
        }
    }

    fn read_scalar(&self, id: NodeId, text: &str, convert: fn(&str) -> Scalar) -> Value {
        if text.len() <= MAX_UNCACHED_BYTES {
            return convert(text).read();
        }
        let mut long_values = self.long_values.lock();
        long_values
            .entry(id)
            .or_insert_with(|| convert(text))
            .read()
    }
}

/// A string or a number.
#[derive(Debug)]
enum Scalar {
    Value(Value),
    /// A number that is not a 128-bit integer, with the text that it was published as.
    Float(f64, Arc<str>),
}

impl Scalar {
    fn string(text: &str) -> Self {
        Self::Value(Value::from(text))
    }

    fn number(text: &str) -> Self {
        // As an integer, `-0` would lose its sign when it is printed.
        if text != "-0" {
            if let Ok(integer) = text.parse::<i64>() {
                return Self::Value(integer.into());
            }
            if let Ok(integer) = text.parse::<i128>() {
                return Self::Value(integer.into());
            }
        }
        Self::Float(text.parse().unwrap_or(f64::NAN), text.into())
    }

    /// The value for the template that is being rendered. A float's text is remembered, so that the
    /// template prints it as it was published.
    fn read(&self) -> Value {
        match self {
            Self::Value(value) => value.clone(),
            Self::Float(number, text) => {
                numbers::remember(*number, text.clone());
                Value::from(*number)
            }
        }
    }
}

#[derive(Debug)]
struct ObjectView {
    tree: Arc<Tree>,
    members: Members,
}

impl Object for ObjectView {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (_, value) = self.tree.json.find(self.members, key.as_str()?)?;
        Some(self.tree.read(value))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.mapped_rev_enumerator(|object| {
            let members = object.members.iter();
            Box::new(members.map(move |(name, _)| object.tree.read(name)))
        })
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.members.count())
    }
}

#[derive(Debug)]
struct ArrayView {
    tree: Arc<Tree>,
    elements: Elements,
}

impl Object for ArrayView {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let element = self.elements.get(key.as_usize()?)?;
        Some(self.tree.read(element))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.elements.count())
    }
}
