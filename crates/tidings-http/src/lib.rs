//! The server's HTTP side: the listener, the API under `/api`, and the console.
//!
//! This crate has no rules of its own. It reads a request, gets a permit, calls one of
//! `tidings-operations`' operations and writes the result. It is internal to the `tidings` program,
//! and its API may change in any release.

pub mod api;
mod body_quota;
pub mod console;
pub mod listener;
mod problem;
mod state;
mod uploads;

pub use api::ServerSentEvents;
pub use state::{HttpSettings, Services};
pub use uploads::Uploads;
