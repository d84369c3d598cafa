//! The `tidings` program. `ARCHITECTURE.md` is the map.
//!
//! What is public here is for the program's own binary and tests, and may change in any release.
//! The library for users is `tidings-core`.

mod activity;
mod api;
mod app;
mod body;
mod cache;
mod catalog;
mod chain;
mod change;
pub mod cli;
pub mod clock;
mod cluster;
pub mod config;
mod console;
mod data_dir;
mod deactivation;
mod directory;
mod dispatch;
mod egress;
mod error;
mod event_view;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input;
mod installation;
mod keyring;
mod keys;
mod listener;
mod live;
mod metrics;
mod notify;
mod operations;
mod outbox;
mod publish;
mod quota;
mod readers;
mod recovery;
mod rekey;
mod schema;
pub mod server;
mod sweep;
mod system;
mod template;
mod trace;
mod vault;

pub use egress::{Resolve, SystemResolver};
