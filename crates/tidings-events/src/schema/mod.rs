//! JSON Schemas for events' data.
//!
//! No schema can make a publish take long. The work that a schema does on a single value is bounded
//! when the schema is set ([`cost`]), and each look at the data is paid for from the request's
//! [`SchemaBudget`] ([`metered`]). The budget counts *steps* of work and not time, so a busy
//! machine rejects nothing that an idle one would accept.

mod budget;
mod cache;
mod cost;
mod data;
mod decimal;
mod document;
mod explain;
mod keywords;
mod metered;
mod outline;
mod pattern;
mod translate;

use jsonschema::{Draft, PatternOptions, ValidationError, Validator, error::ValidationErrorKind};

use self::{
    data::Data,
    document::Document,
    metered::{Meter, Metered},
    pattern::{MAX_PATTERN_BYTES, MAX_TOTAL_PATTERN_BYTES},
};
use crate::error::FieldErrors;

pub use budget::SchemaBudget;
pub use cache::{LazySchema, SchemaCache};
pub(crate) use outline::Outline;

/// A compiled schema, with the prices of checking data against it.
pub struct Schema {
    validator: Validator<Metered>,
    prices: cost::Prices,
}

impl Schema {
    /// Compiles a schema. An error is a phrase that continues from "schema".
    pub fn compile(json: &str) -> Result<Self, String> {
        let document = Document::parse(json).map_err(|error| format!("cannot be read: {error}"))?;
        let schema = translate::translate(&document)?;
        let draft = Draft::Draft202012.detect(&schema);
        if draft == Draft::Unknown {
            return Err(
                "has a `$schema` that is not known; leave it out for JSON Schema 2020-12".into(),
            );
        }
        let prices = cost::prices(&schema, draft)?;

        let share_per_pattern = MAX_TOTAL_PATTERN_BYTES / prices.pattern_count.max(1);
        // The `regex` engine never backtracks, unlike the library's default.
        let pattern_options =
            PatternOptions::regex().size_limit(MAX_PATTERN_BYTES.min(share_per_pattern));

        let validator = keywords::add_to(jsonschema::options_for::<Metered>())
            .with_draft(draft)
            .offline()
            .should_validate_formats(true)
            .with_pattern_options(pattern_options)
            .build(&schema)
            .map_err(|error| describe_invalid_schema(&error))?;
        Ok(Self { validator, prices })
    }

    /// Checks `json` against the schema, and adds each problem to `errors` by its path below
    /// `field`.
    pub fn check(&self, field: &str, json: &str, budget: &SchemaBudget, errors: &mut FieldErrors) {
        let data = match Data::parse(json) {
            Ok(data) => data,
            Err(error) => {
                let problem = format!("cannot be checked against the type's schema: {error}");
                errors.add(field, problem);
                return;
            }
        };

        let meter = Meter {
            budget,
            prices: self.prices,
            error_price: 0,
            data: &data,
        };
        let is_valid = self.validator.is_valid(meter.root());

        if budget.is_spent() {
            errors.add(
                field,
                "takes too much work to check against the type's schema; send less in one request",
            );
        } else if !is_valid {
            self.explain(field, &data, errors);
        }
    }
}

fn describe_invalid_schema(error: &ValidationError<'_>) -> String {
    let location = error.instance_path();
    let hint = if is_about_invalid_pattern(error) {
        format!("; {}", pattern::UNSUPPORTED)
    } else {
        String::new()
    };
    format!("is not a valid JSON Schema at `#{location}`: {error}{hint}")
}

/// Whether a schema failed to build because of a pattern that cannot be compiled.
///
/// The library reports such a pattern as a string that lacks the format `regex`. Before draft
/// 2019-09, the meta-schema may find it first, and the error then comes wrapped: in `propertyNames`
/// for a key of `patternProperties`, and in `anyOf` below a keyword such as `items`.
fn is_about_invalid_pattern(error: &ValidationError<'_>) -> bool {
    match error.kind() {
        ValidationErrorKind::Format { format } => format == "regex",
        ValidationErrorKind::PropertyNames { error } => is_about_invalid_pattern(error),
        ValidationErrorKind::AnyOf { context } => {
            context.iter().flatten().any(is_about_invalid_pattern)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HINT: &str = "back-references";

    fn compile_error(schema: &Value) -> String {
        Schema::compile(&schema.to_string()).err().unwrap()
    }

    #[test]
    fn every_pattern_that_cannot_be_compiled_gets_the_hint() {
        for draft in [
            "https://json-schema.org/draft/2020-12/schema",
            "http://json-schema.org/draft-07/schema#",
        ] {
            for pattern in ["(", r"(a+)+\1", r"(?=(a))\1"] {
                for mut schema in [
                    json!({"pattern": pattern}),
                    json!({"patternProperties": {pattern: {}}}),
                    json!({"patternProperties": {pattern: {}}, "additionalProperties": false}),
                    json!({"items": {"pattern": pattern}}),
                    json!({"items": {"patternProperties": {pattern: {}}}}),
                ] {
                    schema["$schema"] = draft.into();
                    let error = compile_error(&schema);
                    assert!(error.contains(HINT), "{schema}: {error}");
                }
            }
        }
    }

    #[test]
    fn an_error_that_only_quotes_the_word_regex_gets_no_hint() {
        let error = compile_error(&json!({"type": "regex"}));
        assert!(!error.contains(HINT), "{error}");
    }
}
