//! The store's promises at the moments that the API cannot aim for: between slices, and under an
//! attempt in flight.
#![allow(clippy::unwrap_used)]

mod given_up;
mod leases;
mod requeued;
mod scene;
mod sweeps;
mod transactions;
mod waiting;
