//! What a schema can do to one value without looking further into the data, found when the schema is set.

use std::collections::{HashMap, HashSet};

use referencing::{Draft, Registry, Resolver, uri};
use regex_syntax::ast::{self, Ast, RepetitionKind, RepetitionRange};
use serde_json::Value;

/// Of the subschemas that apply to one value, with references followed.
const MAX_BREADTH: u64 = 2000;
const MAX_DEPTH: usize = 24;
/// Of a pattern with its repetitions written out.
const MAX_PATTERN_LENGTH: u64 = 10_000;

/// Keywords whose subschemas apply to the same value, and those whose subschemas apply to its parts.
const IN_PLACE: &[&str] = &["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"];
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
const BY_NAME: &[&str] = &["properties", "patternProperties", "dependentSchemas", "dependencies"];

/// In steps.
#[derive(Clone, Copy)]
pub struct Prices {
    /// For entering a value.
    pub value: u64,
    /// For each byte of a string whose content is read.
    pub text_byte: u64,
    /// For each byte of a member's name.
    pub name_byte: u64,
}

/// Refuses a schema that refers outside itself, or whose work on one value has no modest bound.
pub fn prices(schema: &Value, draft: Draft) -> Result<Prices, String> {
    const BASE: &str = "json-schema:///";
    let registry =
        Registry::new().draft(draft).add(BASE, schema).and_then(|builder| builder.prepare()).map_err(unresolved)?;
    let root = registry.resolver(uri::from_str(BASE).map_err(unresolved)?);

    let prices = Prices { value: 1, text_byte: 1, name_byte: 0 };
    let mut survey = Survey {
        draft,
        prices,
        checks_names: false,
        measured: HashMap::new(),
        open: HashSet::new(),
        below: Vec::new(),
    };
    survey.below.push((schema, survey.enter(&root, schema)?));
    while let Some((schema, resolver)) = survey.below.pop() {
        let (breadth, _) = survey.measure(schema, &resolver)?;
        survey.prices.value = survey.prices.value.max(1 + breadth / 4);
    }
    // A name that is checked as a value may meet any pattern, in any number of subschemas.
    if survey.checks_names {
        survey.prices.name_byte += survey.prices.text_byte * survey.prices.value;
    }
    Ok(survey.prices)
}

fn unresolved(error: referencing::Error) -> String {
    match error {
        referencing::Error::Unretrievable { uri, .. } => format!("must not refer outside itself, as it does to {uri}"),
        other => format!("has a reference that cannot be followed: {other}"),
    }
}

struct Survey<'a> {
    draft: Draft,
    prices: Prices,
    checks_names: bool,
    /// The breadth and depth of each subschema.
    measured: HashMap<*const Value, (u64, usize)>,
    /// Those being measured.
    open: HashSet<*const Value>,
    below: Vec<(&'a Value, Resolver<'a>)>,
}

impl<'a> Survey<'a> {
    fn enter(&self, resolver: &Resolver<'a>, schema: &'a Value) -> Result<Resolver<'a>, String> {
        resolver.in_subresource(self.draft.create_resource_ref(schema)).map_err(unresolved)
    }

    fn measure(&mut self, schema: &'a Value, resolver: &Resolver<'a>) -> Result<(u64, usize), String> {
        let too_deep =
            || format!("must not nest references, allOf and the like more than {MAX_DEPTH} deep for one value");
        if let Some(&known) = self.measured.get(&(schema as *const _)) {
            return Ok(known);
        }
        if !self.open.insert(schema) {
            return Err("refers to itself without going deeper into the data, so checking would never end".into());
        }
        if self.open.len() > MAX_DEPTH {
            return Err(too_deep());
        }
        let (mut breadth, mut depth) = (1, 1);
        for (inner, resolver) in self.in_place(schema, resolver)? {
            let (inner_breadth, inner_depth) = self.measure(inner, &resolver)?;
            (breadth, depth) = (breadth + inner_breadth, depth.max(inner_depth + 1));
        }
        // Each of these goes through the subschemas again, to learn what they have evaluated.
        breadth <<=
            ["unevaluatedProperties", "unevaluatedItems"].iter().filter(|word| schema.get(word).is_some()).count();
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if breadth > MAX_BREADTH {
            return Err(format!("must not apply more than {MAX_BREADTH} subschemas to one value"));
        }
        self.price_patterns(schema)?;
        for inner in subschemas(schema, BELOW) {
            self.below.push((inner, self.enter(resolver, inner)?));
        }
        self.open.remove(&(schema as *const _));
        self.measured.insert(schema, (breadth, depth));
        Ok((breadth, depth))
    }

    fn in_place(&self, schema: &'a Value, resolver: &Resolver<'a>) -> Result<Vec<(&'a Value, Resolver<'a>)>, String> {
        if let Some(keyword) = ["$dynamicRef", "$recursiveRef"].iter().find(|keyword| schema.get(keyword).is_some()) {
            return Err(format!("must not use {keyword}, or refer to a meta-schema; use $ref"));
        }
        let mut all = Vec::new();
        for inner in subschemas(schema, IN_PLACE) {
            all.push((inner, self.enter(resolver, inner)?));
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let (target, resolver, _) = resolver.lookup(reference).map_err(unresolved)?.into_inner();
            all.push((target, resolver));
        }
        Ok(all)
    }

    fn price_patterns(&mut self, schema: &Value) -> Result<(), String> {
        if let Some(pattern) = schema["pattern"].as_str() {
            self.prices.text_byte = self.prices.text_byte.max(pattern_length(pattern)?);
        }
        self.checks_names |= schema.get("propertyNames").is_some();
        let for_names = schema["patternProperties"].as_object().into_iter().flat_map(|patterns| patterns.keys());
        self.prices.name_byte =
            self.prices.name_byte.max(for_names.map(|pattern| pattern_length(pattern)).sum::<Result<_, _>>()?);
        Ok(())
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

/// How many places of a pattern can be tried against one byte, at worst.
fn pattern_length(pattern: &str) -> Result<u64, String> {
    fn length(ast: &Ast) -> u64 {
        match ast {
            Ast::Repetition(repetition) => match repetition.op.kind {
                RepetitionKind::Range(
                    RepetitionRange::Exactly(times)
                    | RepetitionRange::AtLeast(times)
                    | RepetitionRange::Bounded(_, times),
                ) => length(&repetition.ast).saturating_mul(times.max(1).into()),
                _ => length(&repetition.ast),
            },
            Ast::Group(group) => length(&group.ast),
            Ast::Alternation(choices) => choices.asts.iter().map(length).fold(0, u64::saturating_add),
            Ast::Concat(parts) => parts.asts.iter().map(length).fold(0, u64::saturating_add),
            _ => 1,
        }
    }
    // Only its size matters here. Whether it is valid is for the validator to say.
    match ast::parse::Parser::new().parse(pattern).map_or(MAX_PATTERN_LENGTH, |ast| length(&ast)) {
        length if length <= MAX_PATTERN_LENGTH => Ok(length),
        _ => Err(format!("has a pattern that repeats too much; use maxLength instead: {pattern}")),
    }
}
