//! What a schema can do to one value without looking further into the data, found when the schema
//! is set.

use std::collections::{HashMap, HashSet};

use referencing::{Draft, Registry, Resolver, uri};
use serde_json::Value;

use super::{metered, pattern};

/// Of the subschemas that apply to one value, with references followed.
const MAX_BREADTH: u64 = 2000;
const MAX_DEPTH: usize = 24;
const MAX_PATTERNS: usize = 200;

/// Keywords whose subschemas apply to the same value, and those whose subschemas apply to its
/// parts.
const IN_PLACE: &[&str] = &[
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
const BELOW: &[&str] = &[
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
const BY_NAME: &[&str] = &[
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
];

/// What a schema costs.
#[derive(Clone, Copy, Default)]
pub struct Prices {
    /// Steps for entering a value.
    pub value: u64,
    /// Steps for each byte of a string whose content is read.
    pub text_byte: u64,
    /// Steps for each byte of a member's name.
    pub name_byte: u64,
    /// The most errors that one value can have.
    pub errors: u64,
    /// The most bytes of the schema that one error can hold a copy of.
    pub quoted: u64,
    pub patterns: usize,
}

/// Refuses a schema that refers outside itself, or whose work on one value has no modest bound.
pub fn prices(schema: &Value, draft: Draft) -> Result<Prices, String> {
    const BASE: &str = "json-schema:///";
    let registry = Registry::new()
        .draft(draft)
        .add(BASE, schema)
        .and_then(|builder| builder.prepare())
        .map_err(unresolved)?;
    let root = registry.resolver(uri::from_str(BASE).map_err(unresolved)?);

    let prices = Prices {
        text_byte: 1,
        ..Prices::default()
    };
    let mut survey = Survey {
        draft,
        prices,
        checks_names: false,
        patterns: HashSet::new(),
        measured: HashMap::new(),
        open: HashSet::new(),
        below: Vec::new(),
    };
    survey.below.push((schema, survey.enter(&root, schema)?));
    while let Some((schema, resolver)) = survey.below.pop() {
        let (breadth, _) = survey.measure(schema, &resolver)?;
        survey.prices.errors = survey.prices.errors.max(breadth);
    }
    survey.prices.value = 1 + survey.prices.errors / 4;
    survey.prices.patterns = survey.patterns.len();
    if survey.patterns.len() > MAX_PATTERNS {
        return Err(format!(
            "must not have more than {MAX_PATTERNS} different patterns"
        ));
    }
    // A name that is checked as a value may meet any pattern, in any number of subschemas.
    if survey.checks_names {
        survey.prices.name_byte += survey.prices.text_byte * survey.prices.value;
    }
    Ok(survey.prices)
}

fn unresolved(error: referencing::Error) -> String {
    match error {
        referencing::Error::Unretrievable { uri, .. } => {
            format!("must not refer outside itself, as it does to {uri}")
        }
        other => format!("has a reference that cannot be followed: {other}"),
    }
}

struct Survey<'a> {
    draft: Draft,
    prices: Prices,
    checks_names: bool,
    patterns: HashSet<&'a str>,
    /// The breadth and depth of each subschema.
    measured: HashMap<*const Value, (u64, usize)>,
    /// Those being measured.
    open: HashSet<*const Value>,
    below: Vec<(&'a Value, Resolver<'a>)>,
}

impl<'a> Survey<'a> {
    fn enter(&self, resolver: &Resolver<'a>, schema: &'a Value) -> Result<Resolver<'a>, String> {
        resolver
            .in_subresource(self.draft.create_resource_ref(schema))
            .map_err(unresolved)
    }

    fn measure(
        &mut self,
        schema: &'a Value,
        resolver: &Resolver<'a>,
    ) -> Result<(u64, usize), String> {
        let too_deep = || {
            format!(
                "must not nest references, allOf and the like more than {MAX_DEPTH} deep for one value"
            )
        };
        if let Some(&known) = self.measured.get(&(schema as *const _)) {
            return Ok(known);
        }
        if !self.open.insert(schema) {
            return Err(
                "refers to itself without going deeper into the data, so checking would never end"
                    .into(),
            );
        }
        if self.open.len() > MAX_DEPTH {
            return Err(too_deep());
        }
        // Each name that is required can be an error of its own, like a subschema.
        let dependent = schema["dependentRequired"]
            .as_object()
            .into_iter()
            .flat_map(|lists| lists.values());
        let required: usize = dependent
            .chain([&schema["required"]])
            .filter_map(Value::as_array)
            .map(Vec::len)
            .sum();
        let (mut breadth, mut depth) = (1 + required as u64, 1);
        for (inner, resolver) in self.in_place(schema, resolver)? {
            let (inner_breadth, inner_depth) = self.measure(inner, &resolver)?;
            (breadth, depth) = (breadth + inner_breadth, depth.max(inner_depth + 1));
        }
        // Each of these goes through the subschemas again, to learn what they have evaluated.
        breadth <<= ["unevaluatedProperties", "unevaluatedItems"]
            .iter()
            .filter(|word| schema.get(word).is_some())
            .count();
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if breadth > MAX_BREADTH {
            return Err(format!(
                "must not apply more than {MAX_BREADTH} subschemas and required names to one value"
            ));
        }
        self.price_keywords(schema)?;
        for inner in subschemas(schema, BELOW) {
            self.below.push((inner, self.enter(resolver, inner)?));
        }
        self.open.remove(&(schema as *const _));
        self.measured.insert(schema, (breadth, depth));
        Ok((breadth, depth))
    }

    fn in_place(
        &self,
        schema: &'a Value,
        resolver: &Resolver<'a>,
    ) -> Result<Vec<(&'a Value, Resolver<'a>)>, String> {
        if let Some(keyword) = ["$dynamicRef", "$recursiveRef"]
            .iter()
            .find(|keyword| schema.get(keyword).is_some())
        {
            return Err(format!(
                "must not use {keyword}, or refer to a meta-schema; use $ref"
            ));
        }
        let mut all = Vec::new();
        for inner in subschemas(schema, IN_PLACE) {
            all.push((inner, self.enter(resolver, inner)?));
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let (target, resolver, _) =
                resolver.lookup(reference).map_err(unresolved)?.into_inner();
            all.push((target, resolver));
        }
        Ok(all)
    }

    fn price_keywords(&mut self, schema: &'a Value) -> Result<(), String> {
        if let Some(pattern) = schema["pattern"].as_str() {
            self.prices.text_byte = self.prices.text_byte.max(self.price_pattern(pattern)?);
        }
        let for_names = schema["patternProperties"]
            .as_object()
            .into_iter()
            .flat_map(|patterns| patterns.keys());
        let name_byte = for_names
            .map(|pattern| self.price_pattern(pattern))
            .sum::<Result<_, _>>()?;
        self.prices.name_byte = self.prices.name_byte.max(name_byte);
        self.checks_names |= schema.get("propertyNames").is_some();
        let quoted = ["not", "const", "enum", "pattern"]
            .iter()
            .filter_map(|keyword| schema.get(keyword))
            .map(metered::bytes);
        self.prices.quoted = quoted.fold(self.prices.quoted, u64::max);
        Ok(())
    }

    fn price_pattern(&mut self, pattern: &'a str) -> Result<u64, String> {
        self.patterns.insert(pattern);
        Ok(1 + pattern::width(pattern)? / 4)
    }
}

fn subschemas<'a>(schema: &'a Value, keywords: &[&str]) -> Vec<&'a Value> {
    let under = |keyword: &&str| match schema.get(keyword) {
        Some(Value::Array(items)) => items.iter().collect(),
        Some(Value::Object(named)) if BY_NAME.contains(keyword) => named.values().collect(),
        one => Vec::from_iter(one),
    };
    keywords.iter().flat_map(under).collect()
}
