//! The library, used as another crate would use it.
#![allow(clippy::unwrap_used)]

mod cloud_events;
mod properties;
mod standard;
mod webhooks;

use proptest::test_runner::{Config, RngSeed};
use tidings_core::Error;

/// Returns the name of the field that an error blames. Panics on any other result.
#[track_caller]
fn invalid_field<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::Invalid { field, .. }) => field,
        other => panic!("{other:?}"),
    }
}

/// Makes a property test try the same cases on every run.
fn seeded_config() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
