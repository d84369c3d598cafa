//! The regular expressions of `pattern` and `patternProperties`.
//!
//! Every pattern is matched in time that is linear in the text. The validator's own engine takes
//! those without a look-around, which are priced by their [`width()`]. A [`Matcher`] takes the others.

mod matcher;
mod syntax;
mod width;

pub(super) use self::{matcher::Matcher, syntax::respell, width::width};

/// Limits the different patterns of one schema, for each of the two engines.
pub(super) const MAX_PATTERNS: usize = 200;
/// Limits the memory of one compiled pattern.
pub(super) const MAX_PATTERN_BYTES: usize = 4 << 20;
/// Limits the memory of all of a schema's compiled patterns, for each of the two engines.
pub(super) const MAX_TOTAL_PATTERN_BYTES: usize = 16 << 20;

/// What to tell the author of a pattern that cannot be compiled.
pub(super) const UNSUPPORTED: &str = "back-references and very large patterns are not supported";
