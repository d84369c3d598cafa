//! Bounding and pricing the work that a schema can do on one value, without looking further into
//! the data. This is done once, when the schema is set.
//!
//! Through keywords such as `allOf` and `$ref`, many subschemas can apply *in place*, that is, to
//! the same value. A subschema's *breadth* is how many do, counting each required name as one more,
//! and its *depth* is how deeply they nest.

use std::{
    collections::{HashMap, HashSet},
    ptr,
};

use referencing::{Draft, Registry, Resolver, uri};
use serde_json::Value;

use super::{
    keywords, metered,
    pattern::{self, MAX_PATTERNS},
};

const MAX_BREADTH: u64 = 2000;
const MAX_DEPTH: usize = 24;
/// Entering a value costs one step, and one more for this much breadth.
const BREADTH_PER_STEP: u64 = 4;
/// Matching a byte against a pattern costs one step, and one more for this much of its width.
const PATTERN_WIDTH_PER_STEP: u64 = 4;
/// The URI against which the schema's references are resolved.
const BASE_URI: &str = "json-schema:///";

/// The keywords whose subschemas apply to the same value.
const IN_PLACE_KEYWORDS: &[&str] = &[
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependentSchemas",
    "dependencies",
];
/// The keywords whose subschemas apply to a value's members, their names, or its elements.
const CHILD_KEYWORDS: &[&str] = &[
    "properties",
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
];
/// The keywords whose value is an object that maps names to subschemas.
const MAP_KEYWORDS: &[&str] = &[
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
];

/// What it costs to check data against one schema.
#[derive(Clone, Copy, Default)]
pub(super) struct Prices {
    /// The steps for entering a value.
    pub per_value: u64,
    /// The steps for each byte of a string whose content is read.
    pub per_text_byte: u64,
    /// The steps for each byte of a member's name.
    pub per_name_byte: u64,
    /// The most errors that one value can have, which is the greatest breadth in the schema.
    pub max_errors_per_value: u64,
    /// The most bytes of the schema that one error can hold a copy of.
    pub max_quoted_bytes: u64,
    /// How many different patterns the schema has.
    pub pattern_count: usize,
}

/// Prices a schema. Rejects one that refers outside itself, or whose work on one value has no
/// modest bound.
pub(super) fn prices(schema: &Value, draft: Draft) -> Result<Prices, String> {
    let registry = Registry::new()
        .draft(draft)
        .add(BASE_URI, schema)
        .and_then(|builder| builder.prepare())
        .map_err(describe_unresolved)?;
    let base_uri = uri::from_str(BASE_URI).map_err(describe_unresolved)?;
    let resolver = registry.resolver(base_uri);

    let mut survey = Survey::new(draft);
    let root = survey.enter(&resolver, schema)?;
    survey.pending.push(root);
    while let Some(subschema) = survey.pending.pop() {
        let size = survey.measure(&subschema)?;
        survey.prices.max_errors_per_value = survey.prices.max_errors_per_value.max(size.breadth);
    }
    survey.into_prices()
}

/// A subschema, with the resolver for the references in it.
struct Subschema<'a> {
    schema: &'a Value,
    resolver: Resolver<'a>,
}

#[derive(Clone, Copy)]
struct Size {
    breadth: u64,
    depth: usize,
}

/// A walk over every subschema that can apply to some value. Subschemas are told apart by address.
struct Survey<'a> {
    draft: Draft,
    /// The highest prices so far.
    prices: Prices,
    patterns: HashSet<&'a str>,
    measured: HashMap<*const Value, Size>,
    /// The subschemas that are being measured, each of which applies in place within the last.
    in_progress: HashSet<*const Value>,
    /// The subschemas for values further down in the data, which are yet to be measured.
    pending: Vec<Subschema<'a>>,
}

impl<'a> Survey<'a> {
    fn new(draft: Draft) -> Self {
        Self {
            draft,
            prices: Prices {
                per_text_byte: 1,
                ..Prices::default()
            },
            patterns: HashSet::new(),
            measured: HashMap::new(),
            in_progress: HashSet::new(),
            pending: Vec::new(),
        }
    }

    /// Steps into `schema`, whose `$id` may change what its references mean.
    fn enter(&self, parent: &Resolver<'a>, schema: &'a Value) -> Result<Subschema<'a>, String> {
        let resource = self.draft.create_resource_ref(schema);
        let resolver = parent
            .in_subresource(resource)
            .map_err(describe_unresolved)?;
        Ok(Subschema { schema, resolver })
    }

    /// Measures and prices a subschema with all that applies in place, and queues the subschemas
    /// for the value's children.
    fn measure(&mut self, subschema: &Subschema<'a>) -> Result<Size, String> {
        let schema = subschema.schema;
        let address = ptr::from_ref(schema);
        if let Some(&size) = self.measured.get(&address) {
            return Ok(size);
        }

        let is_cycle = !self.in_progress.insert(address);
        if is_cycle {
            return Err(
                "refers to itself without going deeper into the data, so checking would never end"
                    .into(),
            );
        }
        check_depth(self.in_progress.len())?;

        let size = self.measure_in_place(subschema)?;
        check_depth(size.depth)?;
        if size.breadth > MAX_BREADTH {
            return Err(format!(
                "must not apply more than {MAX_BREADTH} subschemas and required names to one value"
            ));
        }

        self.price_keywords(schema)?;
        for child in subschemas(schema, CHILD_KEYWORDS) {
            let child = self.enter(&subschema.resolver, child)?;
            self.pending.push(child);
        }

        self.in_progress.remove(&address);
        self.measured.insert(address, size);
        Ok(size)
    }

    fn measure_in_place(&mut self, subschema: &Subschema<'a>) -> Result<Size, String> {
        // Each name that is required can be an error of its own, like a subschema.
        let mut size = Size {
            breadth: 1 + count_required_names(subschema.schema) as u64,
            depth: 1,
        };
        for inner in self.in_place_subschemas(subschema)? {
            let inner_size = self.measure(&inner)?;
            size.breadth += inner_size.breadth;
            size.depth = size.depth.max(inner_size.depth + 1);
        }

        // Each of these keywords goes through the subschemas again, to learn what they have
        // evaluated.
        for keyword in ["unevaluatedProperties", "unevaluatedItems"] {
            if subschema.schema.get(keyword).is_some() {
                size.breadth *= 2;
            }
        }
        Ok(size)
    }

    /// The subschemas that apply directly to the same value, including the target of a `$ref`.
    fn in_place_subschemas(&self, subschema: &Subschema<'a>) -> Result<Vec<Subschema<'a>>, String> {
        let schema = subschema.schema;
        for keyword in ["$dynamicRef", "$recursiveRef"] {
            if schema.get(keyword).is_some() {
                return Err(format!(
                    "must not use {keyword}, or refer to a meta-schema; use $ref"
                ));
            }
        }

        let mut in_place = Vec::new();
        for inner in subschemas(schema, IN_PLACE_KEYWORDS) {
            in_place.push(self.enter(&subschema.resolver, inner)?);
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let resolved = subschema
                .resolver
                .lookup(reference)
                .map_err(describe_unresolved)?;
            let (schema, resolver, _draft) = resolved.into_inner();
            in_place.push(Subschema { schema, resolver });
        }
        Ok(in_place)
    }

    /// Raises the prices to cover the keywords of this one subschema.
    fn price_keywords(&mut self, schema: &'a Value) -> Result<(), String> {
        if let Some(pattern) = schema["pattern"].as_str() {
            let price = self.price_pattern(pattern)?;
            self.prices.per_text_byte = self.prices.per_text_byte.max(price);
        }

        if let Some(by_pattern) = schema["patternProperties"].as_object() {
            // A name is matched against every one of the patterns.
            let mut price = 0;
            for pattern in by_pattern.keys() {
                price += self.price_pattern(pattern)?;
            }
            self.prices.per_name_byte = self.prices.per_name_byte.max(price);
        }

        for (keyword, quoted) in schema.as_object().into_iter().flatten() {
            let is_quoted = ["not", "const", "enum", "pattern"].contains(&keyword.as_str());
            if is_quoted || keyword.starts_with(keywords::PREFIX) {
                let bytes = metered::approximate_bytes(quoted);
                self.prices.max_quoted_bytes = self.prices.max_quoted_bytes.max(bytes);
            }
        }
        Ok(())
    }

    /// Counts the pattern, and returns the steps for matching one byte against it.
    fn price_pattern(&mut self, pattern: &'a str) -> Result<u64, String> {
        self.patterns.insert(pattern);
        Ok(1 + pattern::width(pattern)? / PATTERN_WIDTH_PER_STEP)
    }

    fn into_prices(self) -> Result<Prices, String> {
        if self.patterns.len() > MAX_PATTERNS {
            return Err(format!(
                "must not have more than {MAX_PATTERNS} different patterns"
            ));
        }

        let mut prices = self.prices;
        prices.pattern_count = self.patterns.len();
        prices.per_value = 1 + prices.max_errors_per_value / BREADTH_PER_STEP;
        Ok(prices)
    }
}

fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!(
            "must not nest references, allOf and the like more than {MAX_DEPTH} deep for one value"
        ));
    }
    Ok(())
}

/// How many names the schema lists in `required` and `dependentRequired`.
fn count_required_names(schema: &Value) -> usize {
    let length = |list: &Value| list.as_array().map_or(0, Vec::len);

    let mut count = length(&schema["required"]);
    if let Some(lists) = schema["dependentRequired"].as_object() {
        count += lists.values().map(length).sum::<usize>();
    }
    count
}

/// The subschemas that `schema` has directly under any of the `keywords`.
fn subschemas<'a>(schema: &'a Value, keywords: &[&str]) -> Vec<&'a Value> {
    let mut found = Vec::new();
    for keyword in keywords {
        match schema.get(keyword) {
            Some(Value::Array(items)) => found.extend(items),
            Some(Value::Object(by_name)) if MAP_KEYWORDS.contains(keyword) => {
                found.extend(by_name.values())
            }
            Some(subschema) => found.push(subschema),
            None => {}
        }
    }
    found
}

fn describe_unresolved(error: referencing::Error) -> String {
    match error {
        referencing::Error::Unretrievable { uri, .. } => {
            format!("must not refer outside itself, as it does to {uri}")
        }
        other => format!("has a reference that cannot be followed: {other}"),
    }
}
