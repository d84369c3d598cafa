//! JSON Schemas for events' data.
//!
//! No schema can make a publish take long. What one does to a single value is bounded when it is
//! set ([`cost`]), and each look at the data is paid for from the request's [`Budget`]
//! ([`metered`]). The budget counts steps and not time, so a busy machine refuses nothing that an
//! idle one would take.

mod cost;
mod metered;
mod outline;
mod pattern;

use std::{collections::HashMap, sync::Arc};

use jsonschema::{
    Draft, PatternOptions, ValidationError, Validator, error::ValidationErrorKind,
    paths::LocationSegment,
};
use metered::{Meter, Metered};
use parking_lot::Mutex;
use serde_json::{Value, value::RawValue};

use crate::error::Findings;

pub use metered::Budget;
pub use outline::Outline;

/// Of one compiled pattern, and of all of a schema's.
const PATTERN_BYTES: usize = 4 << 20;
const ALL_PATTERNS_BYTES: usize = 16 << 20;
/// Saying what is wrong is paid for in bytes, since each error copies its path and parts of the
/// data and the schema.
const EXPLANATION_BYTES: u64 = 32 << 20;

pub struct Schema {
    validator: Validator<Metered>,
    prices: cost::Prices,
}

impl Schema {
    /// Why it cannot be used, in words that go on from "schema".
    pub fn compile(json: &str) -> Result<Self, String> {
        let schema: Value =
            serde_json::from_str(json).map_err(|error| format!("cannot be read: {error}"))?;
        let draft = Draft::Draft202012.detect(&schema);
        if draft == Draft::Unknown {
            return Err(
                "has a `$schema` that is not known; leave it out for JSON Schema 2020-12".into(),
            );
        }
        let prices = cost::prices(&schema, draft)?;
        // This engine never backtracks.
        let patterns = PatternOptions::regex()
            .size_limit(PATTERN_BYTES.min(ALL_PATTERNS_BYTES / prices.patterns.max(1)));
        let options = jsonschema::options_for::<Metered>()
            .with_draft(draft)
            .offline()
            .should_validate_formats(true);
        let validator = options
            .with_pattern_options(patterns)
            .build(&schema)
            .map_err(|error| {
                let hint = if error.to_string().contains("regex") {
                    "; look-arounds, back-references and very large patterns are not supported"
                } else {
                    ""
                };
                format!(
                    "is not a valid JSON Schema at `#{}`: {error}{hint}",
                    error.instance_path()
                )
            })?;
        Ok(Self { validator, prices })
    }

    /// Adds what is wrong with `json`, by its path below `field`.
    pub fn check(&self, field: &str, json: &str, budget: &Budget, findings: &mut Findings) {
        let data: Value = match serde_json::from_str(json) {
            Ok(data) => data,
            Err(error) => {
                return findings.add(
                    field,
                    format!("cannot be checked against the type's schema: {error}"),
                );
            }
        };
        let is_valid = self.validator.is_valid(
            Meter {
                budget,
                prices: self.prices,
                error: 0,
            }
            .node(&data),
        );
        if budget.is_spent() {
            findings.add(
                field,
                "takes too much work to check against the type's schema; send less in one request",
            );
        } else if !is_valid && !self.explain(field, &data, findings) {
            findings.add(field, "does not fit the type's schema");
        }
    }

    /// Lists every fault, or if they are too many the first. Returns false if even that would take
    /// too much.
    fn explain(&self, field: &str, data: &Value, findings: &mut Findings) -> bool {
        let ((path, depth), prices) = (longest_path(data), self.prices);
        let error = 512 + path + prices.quoted;
        // A spent budget stops the validator from entering values, but not from finishing those
        // that it is in.
        if depth * prices.errors * error > EXPLANATION_BYTES {
            return false;
        }
        [true, false].into_iter().any(|every| {
            let budget = Budget::new(EXPLANATION_BYTES);
            let meter = Meter {
                budget: &budget,
                prices,
                error,
            };
            let errors = match every {
                true => Vec::from_iter(self.validator.iter_errors(meter.node(data))),
                false => Vec::from_iter(self.validator.validate(meter.node(data)).err()),
            };
            let is_whole = !budget.is_spent() && !errors.is_empty();
            errors
                .iter()
                .filter(|_| is_whole)
                .take(Findings::MAX)
                .for_each(|error| describe(field, error, findings));
            is_whole
        })
    }
}

/// In bytes, and in levels.
fn longest_path(value: &Value) -> (u64, u64) {
    let longer = |(bytes, levels): (u64, u64), (name, part): (usize, &Value)| {
        let below = longest_path(part);
        (bytes.max(below.0 + name as u64), levels.max(below.1 + 1))
    };
    match value {
        Value::Array(items) => items.iter().map(|item| (8, item)).fold((0, 1), longer),
        Value::Object(members) => members
            .iter()
            .map(|(name, part)| (name.len(), part))
            .fold((0, 1), longer),
        _ => (0, 1),
    }
}

/// Without the value, which is the publisher's and may be large.
fn describe(field: &str, error: &ValidationError<'_>, findings: &mut Findings) {
    let step = |segment| match segment {
        LocationSegment::Property(name) => format!(".{name}"),
        LocationSegment::Index(index) => format!("[{index}]"),
    };
    let path = field.to_owned() + &error.instance_path().iter().map(step).collect::<String>();
    match error.kind() {
        ValidationErrorKind::Required {
            property: Value::String(name),
        } => findings.add(format!("{path}.{name}"), "is required"),
        ValidationErrorKind::Enum { options } => {
            findings.add(path, format!("must be one of {options}"))
        }
        _ => findings.add(
            path,
            format!(
                "does not fit the type's schema: {}",
                error.masked_with("it")
            ),
        ),
    }
}

/// Compiled schemas by their text, so that each is compiled once however often the catalogue
/// changes.
#[derive(Default)]
pub struct Schemas(Mutex<HashMap<String, Arc<Schema>>>);

impl Schemas {
    pub async fn compiled(&self, json: &RawValue) -> Result<Arc<Schema>, String> {
        if let Some(schema) = self.0.lock().get(json.get()) {
            return Ok(schema.clone());
        }
        let text = json.get().to_owned();
        let schema = tokio::task::spawn_blocking(move || Schema::compile(&text))
            .await
            .map_err(|error| error.to_string())??;
        Ok(self
            .0
            .lock()
            .entry(json.get().into())
            .or_insert(schema.into())
            .clone())
    }

    pub fn forget_unused(&self) {
        self.0
            .lock()
            .retain(|_, schema| Arc::strong_count(schema) > 1);
    }
}
