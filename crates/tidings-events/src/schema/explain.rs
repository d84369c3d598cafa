//! Saying why data does not fit a schema.
//!
//! Each of the validator's errors copies its path and parts of the data and the schema. So an
//! explanation has a budget of its own, which counts bytes, and it says less if that runs out.

use jsonschema::{ValidationError, error::ValidationErrorKind, paths::LocationSegment};
use serde_json::Value;

use super::{Schema, SchemaBudget, data::Data, metered::Meter};
use crate::{
    error::FieldErrors,
    json_tree::{Json, JsonTree, NodeId},
};

/// The budget for one try at an explanation.
const MAX_EXPLANATION_BYTES: u64 = 32 << 20;
/// Roughly what an error takes, apart from what it copies.
const ERROR_OVERHEAD_BYTES: u64 = 512;
/// Roughly what an array's index takes in a path.
const INDEX_BYTES: u64 = 8;

/// Which faults the validator is asked for.
#[derive(Clone, Copy)]
enum Faults {
    All,
    First,
}

impl Schema {
    /// Adds every fault of invalid `data` to `errors`, or only the first if listing them all takes
    /// too much. If even that does, it says only that the data does not fit.
    pub(super) fn explain(&self, field: &str, data: &Data, errors: &mut FieldErrors) {
        let longest = longest_path(&data.tree, data.tree.root());
        let error_price = ERROR_OVERHEAD_BYTES + longest.bytes + self.prices.max_quoted_bytes;

        // A spent budget stops the validator from entering values, but not from finishing those
        // that it is in. Their errors must fit too.
        let unstoppable_bytes = longest.levels * self.prices.max_errors_per_value * error_price;
        if unstoppable_bytes <= MAX_EXPLANATION_BYTES {
            for faults in [Faults::All, Faults::First] {
                if self.try_list(faults, error_price, field, data, errors) {
                    return;
                }
            }
        }
        errors.add(field, "does not fit the type's schema");
    }

    /// Adds the faults to `errors`. Returns false, and adds none, if the budget runs out or the
    /// validator finds none.
    fn try_list(
        &self,
        faults: Faults,
        error_price: u64,
        field: &str,
        data: &Data,
        errors: &mut FieldErrors,
    ) -> bool {
        let budget = SchemaBudget::new(MAX_EXPLANATION_BYTES);
        let meter = Meter {
            budget: &budget,
            prices: self.prices,
            error_price,
            data,
        };
        let data = meter.root();

        let found: Vec<_> = match faults {
            Faults::All => self.validator.iter_errors(data).collect(),
            Faults::First => self.validator.validate(data).err().into_iter().collect(),
        };
        if budget.is_spent() || found.is_empty() {
            return false;
        }

        for fault in found.iter().take(FieldErrors::MAX_PROBLEMS) {
            add_fault(field, fault, errors);
        }
        true
    }
}

/// The greatest length of a path into a value. The two measures may come from different paths.
struct PathLength {
    bytes: u64,
    levels: u64,
}

fn longest_path(tree: &JsonTree, id: NodeId) -> PathLength {
    let mut longest = PathLength {
        bytes: 0,
        levels: 1,
    };
    let mut visit = |step_bytes: u64, child: NodeId| {
        let below = longest_path(tree, child);
        longest.bytes = longest.bytes.max(below.bytes + step_bytes);
        longest.levels = longest.levels.max(below.levels + 1);
    };

    match tree.get(id) {
        Json::Array(elements) => {
            for element in elements.iter() {
                visit(INDEX_BYTES, element);
            }
        }
        Json::Object(members) => {
            for (name, value) in members.iter() {
                visit(tree.name(name).len() as u64, value);
            }
        }
        _ => {}
    }
    longest
}

/// Adds one fault under its path. The value is not quoted, since it is the publisher's and may be
/// large.
fn add_fault(field: &str, fault: &ValidationError<'_>, errors: &mut FieldErrors) {
    let mut path = field.to_owned();
    for segment in fault.instance_path().iter() {
        path += &match segment {
            LocationSegment::Property(name) => format!(".{name}"),
            LocationSegment::Index(index) => format!("[{index}]"),
        };
    }

    match fault.kind() {
        ValidationErrorKind::Required {
            property: Value::String(name),
        } => errors.add(format!("{path}.{name}"), "is required"),
        ValidationErrorKind::AdditionalItems { limit } => {
            errors.add(path, format!("must have at most {limit} items"));
        }
        ValidationErrorKind::Enum { options } => {
            errors.add(path, format!("must be one of {options}"));
        }
        _ => {
            let reason = fault.masked_with("it");
            errors.add(path, format!("does not fit the type's schema: {reason}"));
        }
    }
}
