//! What a schema says about the paths in its data, read from the schema alone.
//!
//! The answers err on the side of "may": a keyword that is not understood here is taken to allow
//! anything, and so is a schema that takes too much work to read. So no path is ruled out that
//! valid data could have.

use std::{cell::Cell, collections::BTreeSet};

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// Limits the subschemas that an outline looks at, over all the questions that it is asked.
const MAX_STEPS: usize = 200_000;
/// Limits the recursion through subschemas and references.
const MAX_DEPTH: usize = 100;

/// Answers questions about the data that a schema allows.
pub struct Outline<'a> {
    root: &'a Value,
    /// Whether the draft is older than 2019-09. Such drafts ignore the keywords beside a `$ref`,
    /// and have no `unevaluatedProperties`.
    is_old_draft: bool,
    /// Whether a subschema has an id of its own. That changes what a `$ref` inside it means, so
    /// references are then not followed.
    has_inner_ids: bool,
    steps_left: Cell<usize>,
}

/// A path in the data, and the JSON types of which its value must have one.
#[derive(Clone, Copy)]
struct Target<'a> {
    path: &'a [String],
    types: &'a [&'a str],
}

impl<'a> Outline<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self {
            root,
            is_old_draft: root["$schema"]
                .as_str()
                .is_some_and(|draft| draft.contains("draft-0")),
            has_inner_ids: root
                .as_object()
                .is_some_and(|keywords| keywords.values().any(contains_id)),
            steps_left: Cell::new(MAX_STEPS),
        }
    }

    /// Whether valid data may have a value of one of `types` at `path`.
    pub fn may_have(&self, path: &[String], types: &[&str]) -> bool {
        self.allows(self.root, Target { path, types }, 0)
    }

    /// The properties that the schema names for the object at `path`.
    pub fn names_at(&self, path: &[String]) -> BTreeSet<&'a str> {
        let mut schemas = self.branches(vec![self.root]);
        for step in path {
            let children = schemas
                .into_iter()
                .filter_map(|schema| child_schema(schema, step))
                .collect();
            schemas = self.branches(children);
        }

        schemas
            .into_iter()
            .filter_map(|schema| schema["properties"].as_object())
            .flat_map(|properties| properties.keys().map(String::as_str))
            .collect()
    }

    /// Counts one step of work. Returns false once the steps are used up.
    fn take_step(&self) -> bool {
        let steps_left = self.steps_left.get().saturating_sub(1);
        self.steps_left.set(steps_left);
        steps_left > 0
    }

    /// Where the schema's `$ref` leads, if it has one that is a plain pointer.
    fn follow_ref(&self, schema: &Value) -> Option<&'a Value> {
        if self.has_inner_ids {
            return None;
        }
        let fragment = schema["$ref"].as_str()?.strip_prefix('#')?;
        let pointer = percent_decode_str(fragment).decode_utf8().ok()?;
        self.root.pointer(&pointer)
    }

    /// The `pending` schemas, and all that may apply to the same value through them.
    fn branches(&self, mut pending: Vec<&'a Value>) -> Vec<&'a Value> {
        let mut branches = Vec::new();
        while let Some(schema) = pending.pop() {
            if !self.take_step() {
                break;
            }
            branches.push(schema);

            pending.extend(self.follow_ref(schema));
            for keyword in ["allOf", "anyOf", "oneOf"] {
                pending.extend(subschemas(schema, keyword));
            }
            for keyword in ["if", "then", "else"] {
                pending.extend(schema.get(keyword));
            }
            if let Some(by_name) = schema["dependentSchemas"].as_object() {
                pending.extend(by_name.values());
            }
        }
        branches
    }

    /// Whether a value that fits `schema` may have the target in it.
    fn allows(&self, schema: &'a Value, target: Target<'_>, depth: usize) -> bool {
        // Of the schemas that are not looked into, only `false` rules anything out.
        if !schema.is_object() || depth > MAX_DEPTH || !self.take_step() {
            return *schema != false;
        }

        if let Some(referenced) = self.follow_ref(schema)
            && !self.allows(referenced, target, depth + 1)
        {
            return false;
        }
        if self.is_old_draft && schema.get("$ref").is_some() {
            return true;
        }

        self.combinators_allow(schema, target, depth)
            && self.own_keywords_allow(schema, target, depth)
    }

    /// Whether the schema's `allOf`, `anyOf` and `oneOf` allow the target.
    fn combinators_allow(&self, schema: &'a Value, target: Target<'_>, depth: usize) -> bool {
        let allows = |subschema: &'a Value| self.allows(subschema, target, depth + 1);
        let any_choice_allows = |keyword| {
            schema.get(keyword).is_none() || subschemas(schema, keyword).iter().any(allows)
        };

        subschemas(schema, "allOf").iter().all(allows)
            && any_choice_allows("anyOf")
            && any_choice_allows("oneOf")
    }

    /// Whether the schema's `type`, and its subschema for the path's next step, allow the target.
    fn own_keywords_allow(&self, schema: &'a Value, target: Target<'_>, depth: usize) -> bool {
        let Some((step, rest)) = target.path.split_first() else {
            return target.types.iter().any(|name| allows_type(schema, name));
        };
        let below = Target {
            path: rest,
            ..target
        };
        let child_allows = |child: &'a Value| self.allows(child, below, depth + 1);

        // A step such as `0` can be the name of a property as well as an index.
        if allows_type(schema, "object")
            && self.property_schema(schema, step).is_none_or(child_allows)
        {
            return true;
        }
        let Ok(index) = step.parse() else {
            return false;
        };
        allows_type(schema, "array") && element_schema(schema, index).is_none_or(child_allows)
    }

    /// A subschema that the property called `name` must fit, if one is certain.
    fn property_schema(&self, schema: &'a Value, name: &str) -> Option<&'a Value> {
        if let Some(named) = schema["properties"].get(name) {
            return Some(named);
        }
        if schema.get("patternProperties").is_some() {
            return None;
        }
        if let Some(additional) = schema.get("additionalProperties") {
            return Some(additional);
        }
        if self.is_old_draft {
            return None;
        }

        let unevaluated = schema.get("unevaluatedProperties")?;
        let branches = self.branches(vec![schema]);
        if branches
            .iter()
            .any(|branch| self.may_evaluate(branch, name))
        {
            return None;
        }
        // If the steps have run out, a branch that evaluates the property may have been missed.
        let saw_every_branch = self.take_step();
        saw_every_branch.then_some(unevaluated)
    }

    /// Whether `branch` may evaluate the property called `name`, which would exempt it from
    /// `unevaluatedProperties`.
    fn may_evaluate(&self, branch: &Value, name: &str) -> bool {
        let allows_unevaluated = branch
            .get("unevaluatedProperties")
            .is_some_and(|subschema| *subschema != false);
        let has_unknown_ref = branch.get("$ref").is_some() && self.follow_ref(branch).is_none();

        branch["properties"].get(name).is_some()
            || branch.get("patternProperties").is_some()
            || branch.get("additionalProperties").is_some()
            || allows_unevaluated
            || has_unknown_ref
    }
}

/// Whether any object in `value` has an `$id`, or the `id` of draft 4.
fn contains_id(value: &Value) -> bool {
    match value {
        Value::Object(members) => {
            let has_string = |keyword| members.get(keyword).is_some_and(Value::is_string);
            has_string("$id") || has_string("id") || members.values().any(contains_id)
        }
        Value::Array(items) => items.iter().any(contains_id),
        _ => false,
    }
}

/// The subschemas of a keyword whose value is an array, such as `allOf`.
fn subschemas<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

fn allows_type(schema: &Value, name: &str) -> bool {
    match &schema["type"] {
        Value::String(allowed) => allowed == name,
        Value::Array(names) => names.iter().any(|allowed| allowed == name),
        _ => true,
    }
}

/// The subschema for the named property, or else the element, that `step` leads to.
fn child_schema<'a>(schema: &'a Value, step: &str) -> Option<&'a Value> {
    if let Some(property) = schema["properties"].get(step) {
        return Some(property);
    }
    let index = step.parse().ok()?;
    element_schema(schema, index)
}

/// The subschema for an element of an array, if there is one.
fn element_schema(schema: &Value, index: usize) -> Option<&Value> {
    match schema.get("items") {
        Some(Value::Array(tuple)) => tuple.get(index),
        items => subschemas(schema, "prefixItems").get(index).or(items),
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
        let nullable_string = json!({"properties": {"a": {"type": ["string", "null"]}}});
        let by_pattern = json!({"patternProperties": {"^a": {}}, "additionalProperties": false});
        let only_evaluated = json!({"allOf": [named], "unevaluatedProperties": false});
        let one_element = json!({"type": "array", "prefixItems": [{}], "items": false});
        let recursive = json!({
            "properties": {"a": {"$ref": "#"}, "b": {}},
            "additionalProperties": false,
        });
        let type_beside_old_ref = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "$ref": "#/definitions/a",
            "definitions": {"a": {}},
            "type": "null",
        });

        for (schema, pointer, expected) in [
            (&json!(true), "/a", true),
            (&json!({"properties": {"a": false}}), "/a", false),
            (&nullable_string, "/a/b", false),
            (&by_pattern, "/ab", true),
            (&json!({"allOf": [named, closed]}), "/a", false),
            (&json!({"oneOf": [named, closed]}), "/a", true),
            (&only_evaluated, "/a", true),
            (&only_evaluated, "/b", false),
            (&one_element, "/0", true),
            (&one_element, "/1", false),
            (&json!({"type": "array"}), "/a", false),
            (&recursive, "/a/a/b", true),
            (&recursive, "/a/a/c", false),
            (&type_beside_old_ref, "/a", true),
        ] {
            let may_have = Outline::new(schema).may_have(&pointer_steps(pointer), &["string"]);
            assert_eq!(may_have, expected, "{pointer} {schema}");
        }
    }
}
