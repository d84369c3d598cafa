//! What a schema says of the places in its data, read from its text and with no data at hand.
//!
//! The answers err on the side of "may": whatever keyword is not understood here is taken to allow
//! anything. So nothing is refused that valid data could have.

use std::{cell::Cell, collections::BTreeSet};

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// How many subschemas an outline looks at in all, and through how many at once.
const MAX_STEPS: usize = 200_000;
const MAX_DEPTH: usize = 100;

pub struct Outline<'a> {
    root: &'a Value,
    /// Before 2019-09, the keywords beside a `$ref` are ignored.
    is_old_draft: bool,
    /// A subschema with an id of its own changes what a `$ref` inside it means.
    has_inner_ids: bool,
    steps_left: Cell<usize>,
}

/// A place in the data, and the JSON types of which its value must have one.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    path: &'a [String],
    types: &'a [&'a str],
}

fn has_id(value: &Value) -> bool {
    match value {
        Value::Object(members) => {
            let is_named = |keyword| members.get(keyword).is_some_and(Value::is_string);
            is_named("$id") || is_named("id") || members.values().any(has_id)
        }
        Value::Array(items) => items.iter().any(has_id),
        _ => false,
    }
}

fn subschemas<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

fn allows_type(schema: &Value, name: &str) -> bool {
    match &schema["type"] {
        Value::String(only) => only == name,
        Value::Array(names) => names.iter().any(|it| it == name),
        _ => true,
    }
}

/// The subschema for an element of an array, if there is one.
fn element(schema: &Value, index: usize) -> Option<&Value> {
    match schema.get("items") {
        Some(Value::Array(tuple)) => tuple.get(index),
        items => subschemas(schema, "prefixItems").get(index).or(items),
    }
}

impl<'a> Outline<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self {
            root,
            is_old_draft: root["$schema"]
                .as_str()
                .is_some_and(|draft| draft.contains("draft-0")),
            has_inner_ids: root
                .as_object()
                .is_some_and(|keywords| keywords.values().any(has_id)),
            steps_left: Cell::new(MAX_STEPS),
        }
    }

    /// Whether valid data may have a value of one of `types` at `path`.
    pub fn may_have(&self, path: &[String], types: &[&str]) -> bool {
        self.allows(self.root, Wanted { path, types }, 0)
    }

    /// The properties that the schema names for the object at `path`.
    pub fn names_at(&self, path: &[String]) -> BTreeSet<&'a str> {
        let mut schemas = self.branches(vec![self.root]);
        for step in path {
            let child = |schema: &'a Value| {
                schema["properties"]
                    .get(step)
                    .or_else(|| element(schema, step.parse().ok()?))
            };
            schemas = self.branches(schemas.into_iter().filter_map(child).collect());
        }
        let properties = schemas
            .into_iter()
            .filter_map(|schema| schema["properties"].as_object());
        properties
            .flat_map(|properties| properties.keys().map(String::as_str))
            .collect()
    }

    /// Returns false once the steps are used up.
    fn take_step(&self) -> bool {
        self.steps_left.set(self.steps_left.get().saturating_sub(1));
        self.steps_left.get() > 0
    }

    /// Where the schema's `$ref` leads, if it has one that is a plain pointer.
    fn referenced(&self, schema: &Value) -> Option<&'a Value> {
        let fragment = schema["$ref"]
            .as_str()?
            .strip_prefix('#')
            .filter(|_| !self.has_inner_ids)?;
        self.root
            .pointer(&percent_decode_str(fragment).decode_utf8().ok()?)
    }

    /// These schemas, and all that may apply to the same value through them.
    fn branches(&self, mut pending: Vec<&'a Value>) -> Vec<&'a Value> {
        let mut branches = Vec::new();
        while let Some(schema) = pending.pop_if(|_| self.take_step()) {
            pending.extend(self.referenced(schema));
            pending.extend(
                ["allOf", "anyOf", "oneOf"]
                    .iter()
                    .flat_map(|keyword| subschemas(schema, keyword)),
            );
            pending.extend(
                ["if", "then", "else"]
                    .iter()
                    .filter_map(|keyword| schema.get(keyword)),
            );
            pending.extend(
                schema["dependentSchemas"]
                    .as_object()
                    .into_iter()
                    .flat_map(|by_name| by_name.values()),
            );
            branches.push(schema);
        }
        branches
    }

    fn allows(&self, schema: &'a Value, wanted: Wanted<'_>, depth: usize) -> bool {
        if !schema.is_object() || depth > MAX_DEPTH || !self.take_step() {
            return *schema != false;
        }
        let allows = |subschema: &'a Value| self.allows(subschema, wanted, depth + 1);
        if !self.referenced(schema).is_none_or(allows) {
            return false;
        }
        if self.is_old_draft && schema.get("$ref").is_some() {
            return true;
        }
        let has_choice = |keyword| {
            schema.get(keyword).is_none() || subschemas(schema, keyword).iter().any(allows)
        };
        if !subschemas(schema, "allOf").iter().all(allows)
            || !has_choice("anyOf")
            || !has_choice("oneOf")
        {
            return false;
        }

        let Some((step, path)) = wanted.path.split_first() else {
            return wanted.types.iter().any(|name| allows_type(schema, name));
        };
        let allows_below =
            |child: &'a Value| self.allows(child, Wanted { path, ..wanted }, depth + 1);
        let as_element =
            |index| allows_type(schema, "array") && element(schema, index).is_none_or(allows_below);
        let as_property =
            allows_type(schema, "object") && self.property(schema, step).is_none_or(allows_below);
        as_property || step.parse().is_ok_and(as_element)
    }

    /// A subschema that the property of this name must fit, if one is certain.
    fn property(&self, schema: &'a Value, name: &str) -> Option<&'a Value> {
        if let Some(named) = schema["properties"].get(name) {
            return Some(named);
        }
        if schema.get("patternProperties").is_some() {
            return None;
        }
        if let Some(additional) = schema.get("additionalProperties") {
            return Some(additional);
        }
        let unevaluated = schema
            .get("unevaluatedProperties")
            .filter(|_| !self.is_old_draft)?;
        let may_evaluate = |branch: &Value| {
            branch["properties"].get(name).is_some()
                || branch.get("patternProperties").is_some()
                || branch.get("additionalProperties").is_some()
                || branch
                    .get("unevaluatedProperties")
                    .is_some_and(|rule| *rule != false)
                || branch.get("$ref").is_some() && self.referenced(branch).is_none()
        };
        let is_evaluated = self.branches(vec![schema]).into_iter().any(may_evaluate);
        (!is_evaluated && self.take_step()).then_some(unevaluated)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidings_engine::filter::pointer_steps;

    use super::*;

    #[test]
    fn only_what_no_valid_data_can_have_is_ruled_out() {
        let named = json!({"properties": {"a": {}}});
        let closed = json!({"additionalProperties": false});
        let draft_7 = "http://json-schema.org/draft-07/schema#";
        for (schema, pointer, expected) in [
            (json!(true), "/a", true),
            (json!({"properties": {"a": false}}), "/a", false),
            (
                json!({"properties": {"a": {"type": ["string", "null"]}}}),
                "/a/b",
                false,
            ),
            (
                json!({"patternProperties": {"^a": {}}, "additionalProperties": false}),
                "/ab",
                true,
            ),
            (json!({"allOf": [named, closed]}), "/a", false),
            (json!({"oneOf": [named, closed]}), "/a", true),
            (
                json!({"allOf": [named], "unevaluatedProperties": false}),
                "/a",
                true,
            ),
            (
                json!({"allOf": [named], "unevaluatedProperties": false}),
                "/b",
                false,
            ),
            (
                json!({"type": "array", "prefixItems": [{}], "items": false}),
                "/0",
                true,
            ),
            (
                json!({"type": "array", "prefixItems": [{}], "items": false}),
                "/1",
                false,
            ),
            (json!({"type": "array"}), "/a", false),
            (
                json!({"properties": {"a": {"$ref": "#"}, "b": {}}, "additionalProperties": false}),
                "/a/a/b",
                true,
            ),
            (
                json!({"properties": {"a": {"$ref": "#"}, "b": {}}, "additionalProperties": false}),
                "/a/a/c",
                false,
            ),
            (
                json!({"$schema": draft_7, "$ref": "#/definitions/a", "definitions": {"a": {}}, "type": "null"}),
                "/a",
                true,
            ),
        ] {
            assert_eq!(
                Outline::of(&schema).may_have(&pointer_steps(pointer), &["string"]),
                expected,
                "{pointer} {schema}"
            );
        }
    }
}
