//! What a caller can do.
//!
//! Each operation takes a permit from [`access`], which is the proof that the caller has the scope
//! and, for an organization's things, says whose they are. Nothing here knows of HTTP.

pub mod access;
pub mod audit;
pub mod clock;
pub mod credentials;
pub mod deactivation;
pub mod deliveries;
pub mod endpoints;
pub mod event_types;
pub mod events;
pub mod hold;
pub mod inbox;
pub mod metrics;
pub mod organizations;
pub mod outbox;
pub mod plans;
pub mod query;
pub mod replays;
pub mod resources;
pub mod sources;
pub mod stream;
pub mod tables;
pub mod words;

/// The longest name, and the longest description, in characters.
const MAX_NAME: usize = 255;
const MAX_DESCRIPTION: usize = 4096;

/// The result of a `PUT`.
pub struct Put<T> {
    pub created: bool,
    pub value: T,
}
