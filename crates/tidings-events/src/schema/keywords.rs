//! Keywords of Tidings' own, which [`translate`](super::translate) puts in the place of standard ones
//! that the validator would refuse or get wrong.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jsonschema::{Keyword, ValidationError, ValidationOptions};
use parking_lot::Mutex;
use referencing::Retrieve;
use serde_json::Value;

use super::{
    decimal::Decimal,
    metered::{Metered, MeteredData},
    pattern::{MAX_PATTERNS, MAX_TOTAL_PATTERN_BYTES, Matcher},
};

/// Begins the name of each of these keywords.
pub(super) const PREFIX: &str = "tidings:";
/// Like `pattern`, with look-arounds.
pub(super) const PATTERN: &str = "tidings:pattern";
/// Holds for a member of an object whose name matches the pattern.
pub(super) const NAME_PATTERN: &str = "tidings:namePattern";
/// Like `const` and `enum`. Each takes a list of values, as strings of canonical JSON.
pub(super) const CONST: &str = "tidings:const";
pub(super) const ENUM: &str = "tidings:enum";

/// The keywords that bound a number, each of which takes the limit as a string. With each stand a
/// test of how a number compares with the limit, and the words for a number that fails it.
type BoundKind = (&'static str, fn(Ordering) -> bool, &'static str);
const BOUNDS: [BoundKind; 4] = [
    ("tidings:minimum", Ordering::is_ge, "less than"),
    ("tidings:maximum", Ordering::is_le, "greater than"),
    ("tidings:exclusiveMinimum", Ordering::is_gt, "not above"),
    ("tidings:exclusiveMaximum", Ordering::is_lt, "not below"),
];

type Options<'a> = ValidationOptions<'a, Arc<dyn Retrieve>, Metered>;
type Compiled<'a> = Result<Box<dyn for<'i> Keyword<'i, Metered>>, ValidationError<'a>>;

/// Teaches these keywords to the validator of one schema.
pub(super) fn add_to(mut options: Options<'_>) -> Options<'_> {
    for kind @ (name, ..) in BOUNDS {
        options = options.with_keyword(name, move |_, limit, _| bound(kind, limit));
    }

    let matchers = Arc::new(Matchers::default());
    let name_matchers = matchers.clone();
    options
        .with_keyword(CONST, |_, values, _| one_of(values))
        .with_keyword(ENUM, |_, values, _| one_of(values))
        .with_keyword(PATTERN, move |_, value, _| pattern(&matchers, value))
        .with_keyword(NAME_PATTERN, move |_, value, _| {
            name_pattern(&name_matchers, value)
        })
}

fn bound((_, is_allowed, words): BoundKind, limit: &Value) -> Compiled<'_> {
    let limit = Decimal::parse(limit.as_str().unwrap_or_default());
    let problem = format!("it is {words} {limit}");
    rule(problem, move |data| {
        data.decimal()
            .is_none_or(|number| is_allowed(number.cmp(&limit)))
    })
}

fn one_of(values: &Value) -> Compiled<'_> {
    let values = values.as_array().into_iter().flatten();
    let values: Vec<_> = values.filter_map(Value::as_str).collect();
    let problem = format!("it is not one of [{}]", values.join(","));

    let allowed: HashSet<_> = values.into_iter().map(String::from).collect();
    rule(problem, move |data| {
        allowed.contains(&data.canonical_json())
    })
}

fn pattern<'a>(matchers: &Matchers, pattern: &'a Value) -> Compiled<'a> {
    let matcher = matchers.get_or_compile(pattern)?;
    rule(format!("it does not match {pattern}"), move |data| {
        data.text().is_none_or(|text| data.matches(&matcher, text))
    })
}

fn name_pattern<'a>(matchers: &Matchers, pattern: &'a Value) -> Compiled<'a> {
    let matcher = matchers.get_or_compile(pattern)?;
    rule(format!("its name does not match {pattern}"), move |data| {
        data.name().is_some_and(|name| data.matches(&matcher, name))
    })
}

/// Makes a keyword that holds for the data which passes `test`.
fn rule<'a>(
    problem: String,
    test: impl Fn(MeteredData<'_>) -> bool + Send + Sync + 'static,
) -> Compiled<'a> {
    Ok(Box::new(Rule { problem, test }))
}

struct Rule<Test> {
    problem: String,
    test: Test,
}

impl<'i, Test> Keyword<'i, Metered> for Rule<Test>
where
    Test: Fn(MeteredData<'_>) -> bool + Send + Sync,
{
    fn validate(&self, data: MeteredData<'i>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(data) {
            Ok(())
        } else {
            Err(ValidationError::custom(&self.problem))
        }
    }

    fn is_valid(&self, data: MeteredData<'i>) -> bool {
        (self.test)(data)
    }
}

/// One schema's patterns with look-arounds, each compiled once however often it is used.
#[derive(Default)]
struct Matchers(Mutex<HashMap<String, Arc<Matcher>>>);

impl Matchers {
    fn get_or_compile<'a>(&self, pattern: &Value) -> Result<Arc<Matcher>, ValidationError<'a>> {
        let pattern = pattern.as_str().unwrap_or_default();
        let mut matchers = self.0.lock();
        if let Some(matcher) = matchers.get(pattern) {
            return Ok(matcher.clone());
        }

        let matcher = Arc::new(Matcher::compile(pattern).map_err(ValidationError::schema)?);
        matchers.insert(pattern.into(), matcher.clone());

        let bytes: usize = matchers.values().map(|matcher| matcher.bytes).sum();
        if matchers.len() > MAX_PATTERNS || bytes > MAX_TOTAL_PATTERN_BYTES {
            let problem = "its different patterns are too many or too large";
            return Err(ValidationError::schema(problem));
        }
        Ok(matcher)
    }
}
