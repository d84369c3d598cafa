//! Translating a schema as its author wrote it into one that means the same to the validator.
//!
//! Most schemas come out unchanged. A pattern with a look-around, and a number that is not
//! [short](super::document), move to [keywords of Tidings' own](super::keywords).

use referencing::Draft;
use serde_json::{Map, Value, json};

use super::{document::Document, keywords, pattern};

/// OpenAPI's dialects only add annotations to JSON Schema 2020-12.
const OPENAPI_DIALECTS: [&str; 2] = [
    "https://spec.openapis.org/oas/3.1/dialect/",
    "https://spec.openapis.org/oas/3.2/dialect/",
];
const DRAFT_2020_12: &str = "https://json-schema.org/draft/2020-12/schema";

/// The keywords whose values hold no subschema, although they may be objects.
const DATA_KEYWORDS: [&str; 6] = [
    "const",
    "enum",
    "default",
    "example",
    "examples",
    "dependentRequired",
];
/// The keywords whose value maps names, which are not keywords, to subschemas.
const MAP_KEYWORDS: [&str; 6] = [
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "$defs",
    "definitions",
];
/// Each inclusive bound on a number, with its exclusive one.
const BOUNDS: [(&str, &str); 2] = [
    ("minimum", "exclusiveMinimum"),
    ("maximum", "exclusiveMaximum"),
];

type Keywords = Map<String, Value>;

/// Returns the translated schema. An error is a phrase that continues from "schema".
pub(super) fn translate(document: &Document<'_>) -> Result<Value, String> {
    let mut translator = Translator {
        document,
        has_moved_pattern_properties: false,
        relies_on_pattern_properties: false,
    };
    let schema = translator.subschema(document.root());

    let lacks_if = matches!(
        Draft::Draft202012.detect(&schema),
        Draft::Draft4 | Draft::Draft6
    );
    if translator.has_moved_pattern_properties
        && (lacks_if || translator.relies_on_pattern_properties)
    {
        return Err(
            "must not have look-arounds in patternProperties together with unevaluatedProperties, \
             a $ref into additionalProperties, or a draft before 7"
                .into(),
        );
    }
    Ok(schema)
}

struct Translator<'a> {
    document: &'a Document<'a>,
    /// Whether [`Translator::move_pattern_properties`] has moved any.
    has_moved_pattern_properties: bool,
    /// Whether the schema has something whose meaning such a move could change.
    relies_on_pattern_properties: bool,
}

impl Translator<'_> {
    /// Translates a subschema, or a list of them. An unknown keyword's value is taken for one too,
    /// since a `$ref` may lead there.
    fn subschema(&mut self, schema: &Value) -> Value {
        match schema {
            Value::Array(items) => items.iter().map(|item| self.subschema(item)).collect(),
            Value::Object(original) => self.keywords(original).into(),
            other => other.clone(),
        }
    }

    fn keywords(&mut self, original: &Keywords) -> Keywords {
        let mut schema = Keywords::new();
        for (keyword, value) in original {
            let translated = match value {
                // The author did not mean one of Tidings' keywords, so it is ignored like any other
                // that is unknown.
                _ if keyword.starts_with(keywords::PREFIX) => continue,
                _ if DATA_KEYWORDS.contains(&keyword.as_str()) => value.clone(),
                Value::Object(by_name) if MAP_KEYWORDS.contains(&keyword.as_str()) => by_name
                    .iter()
                    .map(|(name, subschema)| (name.clone(), self.subschema(subschema)))
                    .collect(),
                _ => self.subschema(value),
            };
            schema.insert(keyword.clone(), translated);
        }

        self.relies_on_pattern_properties |= schema.contains_key("unevaluatedProperties")
            || text(&schema, "$ref").contains("/additionalProperties");

        replace_openapi_dialect(&mut schema);
        drop_duration_that_pattern_defines(&mut schema);
        translate_pattern(&mut schema);
        self.move_pattern_properties(&mut schema);
        self.make_equality_exact(original, &mut schema);
        self.make_bounds_exact(original, &mut schema);
        schema
    }

    /// Respells the keys of `patternProperties`, and takes out those with a look-around. Each of
    /// those becomes a condition on every member, and an exception to `additionalProperties`.
    fn move_pattern_properties(&mut self, schema: &mut Keywords) {
        let Some(Value::Object(by_pattern)) = schema.get_mut("patternProperties") else {
            return;
        };

        let mut conditions = Vec::new();
        let mut rules = Vec::new();
        for (pattern, subschema) in std::mem::take(by_pattern) {
            let respelt = pattern::respell(&pattern);
            if respelt.has_look_around() || by_pattern.contains_key(&respelt.text) {
                let condition = json!({keywords::NAME_PATTERN: pattern});
                rules.push(json!({"additionalProperties": {"if": condition, "then": subschema}}));
                conditions.push(condition);
            } else {
                by_pattern.insert(respelt.text, subschema);
            }
        }
        if rules.is_empty() {
            return;
        }

        self.has_moved_pattern_properties = true;
        if let Some(additional) = schema.get_mut("additionalProperties") {
            *additional = json!({"if": {"anyOf": conditions}, "else": additional.take()});
        }
        if let Value::Array(all_of) = schema.entry("allOf").or_insert(json!([])) {
            all_of.extend(rules);
        }
    }

    fn make_equality_exact(&self, original: &Keywords, schema: &mut Keywords) {
        let constant = original.get("const").map(std::slice::from_ref);
        let options = original.get("enum").and_then(Value::as_array);

        for (keyword, replacement, values) in [
            ("const", keywords::CONST, constant),
            ("enum", keywords::ENUM, options.map(Vec::as_slice)),
        ] {
            let values = values.unwrap_or_default();
            let is_short = |value| self.document.has_only_short_numbers(value);
            if !values.iter().all(is_short) {
                let texts = values
                    .iter()
                    .map(|value| self.document.canonical_json(value));
                schema.shift_remove(keyword);
                schema.insert(replacement.into(), texts.collect());
            }
        }
    }

    fn make_bounds_exact(&self, original: &Keywords, schema: &mut Keywords) {
        for (inclusive, exclusive) in BOUNDS {
            for keyword in [inclusive, exclusive] {
                let Some(limit @ Value::Number(_)) = original.get(keyword) else {
                    continue;
                };
                if self.document.has_only_short_numbers(limit) {
                    continue;
                }

                // In draft 4, the exclusive keyword is a flag that changes the inclusive one.
                let flag = original.get(exclusive).and_then(Value::as_bool);
                if flag.is_some() {
                    schema.shift_remove(exclusive);
                }
                let meaning = if flag == Some(true) {
                    exclusive
                } else {
                    keyword
                };

                schema.shift_remove(keyword);
                schema.insert(
                    format!("{}{meaning}", keywords::PREFIX),
                    self.document.canonical_json(limit).into(),
                );
            }
        }
    }
}

/// Returns a keyword's value, or nothing if that is not a string.
fn text<'a>(schema: &'a Keywords, keyword: &str) -> &'a str {
    let value = schema.get(keyword).and_then(Value::as_str);
    value.unwrap_or_default()
}

fn replace_openapi_dialect(schema: &mut Keywords) {
    let dialect = text(schema, "$schema");
    if OPENAPI_DIALECTS.iter().any(|uri| dialect.starts_with(uri)) {
        schema.insert("$schema".into(), DRAFT_2020_12.into());
    }
}

/// The format `duration` is RFC 3339's, which lacks ISO 8601's `PT1.5S` and `PT1H30S`. A schema that
/// also spells out a duration's grammar, as zod's does, means that grammar.
fn drop_duration_that_pattern_defines(schema: &mut Keywords) {
    let pattern = text(schema, "pattern");
    let is_grammar = pattern.starts_with("^P") && pattern.ends_with('$') && pattern.contains("(?=");
    if is_grammar && text(schema, "format") == "duration" {
        schema.shift_remove("format");
    }
}

fn translate_pattern(schema: &mut Keywords) {
    let Some(Value::String(pattern)) = schema.get_mut("pattern") else {
        return;
    };

    let respelt = pattern::respell(pattern);
    if !respelt.has_look_around() {
        *pattern = respelt.text;
    } else if let Some(pattern) = schema.shift_remove("pattern") {
        schema.insert(keywords::PATTERN.into(), pattern);
    }
}
