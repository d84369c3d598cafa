//! The `type` filter of a query, which may be repeated, and may list several types with commas.

use std::collections::BTreeSet;

use serde::Deserialize;
use tidings_engine::routing::{InvalidType, TypePattern};
use tidings_operations::query::EventQuery;

const MAX_PATTERNS: usize = EventQuery::MAX_TYPE_PATTERNS;

/// The patterns that a parameter lists, sorted and with none twice. It is deserialized from a JSON
/// array of the parameter's values, which [`read_query`](super::read_query) makes.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct TypeList(pub Vec<TypePattern>);

impl TypeList {
    /// The query parameters that are such lists.
    pub const PARAMETERS: [&str; 2] = ["type", "action"];
}

impl TryFrom<String> for TypeList {
    type Error = String;

    fn try_from(json_array: String) -> Result<Self, String> {
        let values: Vec<String> =
            serde_json::from_str(&json_array).map_err(|error| error.to_string())?;

        // A type may itself hold a comma, so a value stands for itself as well as for its parts.
        let mut patterns = BTreeSet::new();
        let mut whole_values = Vec::new();
        for value in values {
            match TypePattern::try_from(value.clone()) {
                Ok(whole) => {
                    patterns.extend(parse_parts(&value).filter_map(Result::ok));
                    whole_values.push(whole);
                }
                // A value that is no pattern itself must be a list of valid ones.
                Err(whole_error) => {
                    let parts = parse_parts(&value)
                        .collect::<Result<Vec<_>, _>>()
                        .map_err(|error| error.to_string())?;
                    if parts.is_empty() {
                        return Err(whole_error.to_string());
                    }
                    patterns.extend(parts);
                }
            }
        }

        if patterns.len() > MAX_PATTERNS || whole_values.len() > MAX_PATTERNS {
            return Err(format!("must name at most {MAX_PATTERNS} types"));
        }
        patterns.extend(whole_values);
        Ok(Self(Vec::from_iter(patterns)))
    }
}

/// Parses each part of a value that lists several with commas. Empty parts are skipped.
fn parse_parts(value: &str) -> impl Iterator<Item = Result<TypePattern, InvalidType>> {
    value
        .split(',')
        .map(str::trim)
        .filter(|part| !part.is_empty())
        .map(|part| TypePattern::try_from(part.to_owned()))
}
