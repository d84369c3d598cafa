//! Tests the store's promises at moments that a test through the HTTP API cannot aim for, such as
//! between two batches of a sweep, or while an attempt is in flight.
#![allow(clippy::unwrap_used)]

mod given_up;
mod harness;
mod leases;
mod requeued;
mod sweeps;
mod transactions;
mod waiting;
