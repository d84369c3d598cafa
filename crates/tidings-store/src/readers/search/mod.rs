//! The search index, which finds events by their words and by their facets.
//!
//! The index holds a *document* for each event, made of *tokens*. Tokens are made in Rust, so both
//! databases agree on them. The index only finds *candidates*: where it cannot be exact, the event
//! is read again and checked.
//!
//! - `tokens.rs` defines the tokens. `document.rs` makes them from an event, and `query.rs` from a
//!   filter.
//! - `index.rs` adds and removes events, and `lookup.rs` finds them.
//! - `fts5.rs` has the statements for SQLite. `gin.rs` and `halves.rs` have those for PostgreSQL.

mod document;
mod engine;
mod fts5;
mod gin;
mod halves;
mod index;
mod lookup;
mod query;
mod tokens;

pub use document::SearchDocument;
pub use index::{IndexBatch, IndexTrim};
pub use lookup::SearchCoverage;
