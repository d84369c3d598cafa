//! What a start does to the store: it opens it, stores the settings that it was given, and applies
//! the configuration file's tables.

mod adoption;
mod open;
mod retention;
mod start;

pub use open::open_store;
pub use retention::{describe_graces, warn_of_graces};
pub use start::{Start, Startup, check_before_opening};
