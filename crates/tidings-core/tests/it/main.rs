//! The library, used as another crate would use it.
#![allow(clippy::unwrap_used)]

mod cloud_events;
mod properties;
mod standard;
mod webhooks;

/// The same cases on every run.
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
