//! The operations of Tidings: what a caller can do, with the permissions, rules and limits that
//! apply. A *front end*, such as the HTTP API or the console, parses a request, calls an operation
//! and presents the result, so every front end gets the same rules.
//!
//! # What this crate must never know
//!
//! Routes, status codes and request bodies belong to the front ends, and so do aliases, read-only
//! fields and whatever else is particular to how a request is written. An operation fails with a
//! typed [`Error`](tidings_events::error::Error), and the front end chooses the status. Only the
//! text of an error speaks of the API: it uses the API's field names, and may point to a route.
//!
//! # The shape of an operation
//!
//! An operation is a method of a struct, such as [`plans::Plans`], that holds just the handles
//! which its operations use.
//!
//! ```text
//! plans.put(permit, id, patch).await -> Result<Put<PlanView>>
//! ```
//!
//! - The *permit* comes from [`access`]. Its type proves that the caller has the scope that the
//!   operation needs. For an organization's things, it also says which organization that is.
//! - The *command* or *query* is a plain struct with public, typed fields. The operation checks it,
//!   and reports the faults of its fields together, as
//!   [`FieldErrors`](tidings_events::error::FieldErrors).
//! - An operation that alters settings does so in a [change](tidings_pipeline::change): one
//!   transaction, which also publishes the `system.` event that reports it.
//! - The result is usually a *view*: a struct with public fields. Views also serialize, because
//!   `system.` events carry the same JSON as the API's responses.
//!
//! [`endpoint_watch`], [`alerts`] and [`outbox`] are background tasks, which act with no caller.

pub mod access;
pub mod alerts;
pub mod audit;
pub mod backlog;
pub mod catalog_search;
pub mod clock;
pub mod credentials;
pub mod deliveries;
pub mod endpoint_watch;
pub mod endpoints;
pub mod erasures;
pub mod event_types;
pub mod events;
pub mod export_quota;
pub mod hold;
pub mod inbox;
pub mod metrics;
pub mod organizations;
pub mod outbox;
pub mod parsing;
pub mod plans;
pub mod pull;
pub mod query;
pub mod replays;
pub mod resources;
pub mod sources;
pub mod spreadsheet;
mod stepped_read;
pub mod stream;
pub mod tables;
pub mod test_sends;
pub mod usage;

/// The maximum length of a name, in characters.
const MAX_NAME: usize = 255;
/// The maximum length of a description, in characters.
const MAX_DESCRIPTION: usize = 4096;

/// The retentions that a plan or a type may have, in days.
const RETENTION_DAYS: std::ops::RangeInclusive<u32> = 1..=36_500;

/// The result of an operation that creates something, or updates it if it exists.
pub struct Put<T> {
    /// Whether it did not exist before.
    pub created: bool,
    pub value: T,
}
