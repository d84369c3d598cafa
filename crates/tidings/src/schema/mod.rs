//! JSON Schemas for events' data.
//!
//! No schema can make a publish take long. What one does to a single value is bounded when it is set ([`cost`]), and
//! each look at the data is paid for from the request's [`Budget`] ([`metered`]). The budget counts steps and not
//! time, so a busy machine refuses nothing that an idle one would take.

mod cost;
mod metered;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jsonschema::{
    Draft, PatternOptions, ValidationError, Validator, error::ValidationErrorKind, paths::LocationSegment,
};
pub use metered::Budget;
use metered::{Meter, Metered};
use serde_json::{Value, value::RawValue};

use crate::input::Findings;

/// Of one compiled pattern.
const PATTERN_BYTES: usize = 4 << 20;
/// Saying what is wrong costs far more for each step than finding that something is.
const EXPLANATION_STEPS: u64 = 200_000;

pub struct Schema {
    validator: Validator<Metered>,
    prices: cost::Prices,
}

impl Schema {
    /// Why it cannot be used, in words that go on from "schema".
    fn compile(json: &str) -> Result<Self, String> {
        let schema: Value = serde_json::from_str(json).map_err(|error| format!("cannot be read: {error}"))?;
        let draft = Draft::Draft202012.detect(&schema);
        let prices = cost::prices(&schema, draft)?;
        // This engine never backtracks.
        let patterns = PatternOptions::regex().size_limit(PATTERN_BYTES);
        let options = jsonschema::options_for::<Metered>().with_draft(draft).offline().should_validate_formats(true);
        let validator = options.with_pattern_options(patterns).build(&schema).map_err(|error| {
            let hint = if error.to_string().contains("regex") {
                "; look-arounds and back-references are not supported"
            } else {
                ""
            };
            format!("is not a valid JSON Schema at `#{}`: {error}{hint}", error.instance_path())
        })?;
        Ok(Self { validator, prices })
    }

    /// Adds what is wrong with `json`, by its path below `field`.
    pub fn check(&self, field: &str, json: &str, budget: &Budget, findings: &mut Findings) {
        let data: Value = match serde_json::from_str(json) {
            Ok(data) => data,
            Err(error) => return findings.add(field, format!("cannot be checked against the type's schema: {error}")),
        };
        let is_valid = self.validator.is_valid(Meter::new(budget, self.prices).node(&data));
        if budget.is_spent() {
            findings.add(field, "takes too much work to check against the type's schema; send less in one request");
        } else if !is_valid {
            let budget = Budget::new(EXPLANATION_STEPS);
            let meter = Meter::new(&budget, self.prices);
            let errors: Vec<_> = self.validator.iter_errors(meter.node(&data)).collect();
            if budget.is_spent() || errors.is_empty() {
                return self.explain_first(field, &data, findings);
            }
            errors.iter().for_each(|error| explain(field, error, findings));
        }
    }

    /// For data too large to list everything that is wrong with it.
    fn explain_first(&self, field: &str, data: &Value, findings: &mut Findings) {
        let budget = Budget::new(10 * EXPLANATION_STEPS);
        let meter = Meter::new(&budget, self.prices);
        match self.validator.validate(meter.node(data)) {
            Err(error) if !budget.is_spent() => explain(field, &error, findings),
            _ => findings.add(field, "does not fit the type's schema"),
        }
    }
}

/// Without the value, which is the publisher's and may be large.
fn explain(field: &str, error: &ValidationError<'_>, findings: &mut Findings) {
    let step = |segment| match segment {
        LocationSegment::Property(name) => format!(".{name}"),
        LocationSegment::Index(index) => format!("[{index}]"),
    };
    let path = field.to_owned() + &error.instance_path().iter().map(step).collect::<String>();
    match error.kind() {
        ValidationErrorKind::Required { property: Value::String(name) } => {
            findings.add(format!("{path}.{name}"), "is required")
        }
        _ => findings.add(path, format!("does not fit the type's schema: {}", error.masked_with("it"))),
    }
}

/// Compiled schemas by their text, so that each is compiled once however often the catalogue changes.
#[derive(Default)]
pub struct Schemas(Mutex<HashMap<String, Arc<Schema>>>);

impl Schemas {
    fn known(&self) -> MutexGuard<'_, HashMap<String, Arc<Schema>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn compiled(&self, json: &RawValue) -> Result<Arc<Schema>, String> {
        if let Some(schema) = self.known().get(json.get()) {
            return Ok(schema.clone());
        }
        let text = json.get().to_owned();
        let schema =
            tokio::task::spawn_blocking(move || Schema::compile(&text)).await.map_err(|error| error.to_string())??;
        Ok(self.known().entry(json.get().into()).or_insert(schema.into()).clone())
    }

    pub fn forget_unused(&self) {
        self.known().retain(|_, schema| Arc::strong_count(schema) > 1);
    }
}
