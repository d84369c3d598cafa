//! What the server does to the store when it starts: it opens the store, stores the settings that
//! it was given, and applies the *tables*, which are the event types and plans of the configuration
//! file and the preset.

mod adoption;
mod file_tables;
mod open;
mod retention;
mod roster;
mod roster_keeper;
mod start;

pub use open::open_store;
pub use retention::{describe_graces, warn_of_graces};
pub use roster_keeper::RosterKeeper;
pub use start::{StartPlan, Startup, check_before_opening};
