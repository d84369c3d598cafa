//! The `type` filter of a query, which may be repeated, and may list several types with commas.

use std::collections::BTreeSet;

use serde::Deserialize;
use tidings_engine::routing::{InvalidType, TypePattern};

const MAX_PATTERNS: usize = 256;

/// Sorted, with no pattern twice. It is read from a JSON array of the parameter's values.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct TypeList(pub Vec<TypePattern>);

impl TypeList {
    /// The query parameters that are such lists.
    pub const PARAMETERS: [&str; 2] = ["type", "action"];
}

impl TryFrom<String> for TypeList {
    type Error = String;

    fn try_from(values: String) -> Result<Self, String> {
        let values: Vec<String> =
            serde_json::from_str(&values).map_err(|error| error.to_string())?;
        let mut listed = BTreeSet::new();
        let mut whole_values = Vec::new();
        for value in values {
            // A type may itself hold a comma, so a value stands for itself as well as for its
            // parts.
            let parts = value
                .split(',')
                .map(str::trim)
                .filter(|part| !part.is_empty());
            let parts = parts.map(|part| TypePattern::try_from(part.to_owned()));
            match TypePattern::try_from(value.clone()) {
                Ok(whole) => {
                    listed.extend(parts.flatten());
                    whole_values.push(whole);
                }
                Err(why) => {
                    let parts: Vec<_> = parts
                        .collect::<Result<_, InvalidType>>()
                        .map_err(|why| why.to_string())?;
                    if parts.is_empty() {
                        return Err(why.to_string());
                    }
                    listed.extend(parts);
                }
            }
        }
        if listed.len().max(whole_values.len()) > MAX_PATTERNS {
            return Err(format!("must name at most {MAX_PATTERNS} types"));
        }
        listed.extend(whole_values);
        Ok(Self(Vec::from_iter(listed)))
    }
}
