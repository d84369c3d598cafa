//! The `tidings` program: its command line, its configuration, and the wiring that makes a server
//! of the other crates. `ARCHITECTURE.md` is the map.
//!
//! What is public here is for the program's own binary and tests, and may change in any release.
//! The library for users is `tidings-core`.

pub mod cli;
pub mod config;
mod data_dir;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input;
mod keys;
pub mod server;
mod startup;
