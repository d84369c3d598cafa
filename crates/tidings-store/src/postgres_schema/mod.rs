//! Looks after the schema `tidings` on PostgreSQL: creates it, migrates it, and detects that it was
//! restored from a dump.
//!
//! These are ordinary queries on a [`Tx`](crate::Tx), so they are a layer above the
//! [backend](crate::postgres), which knows nothing of what the schema holds.

pub(crate) mod migrations;
pub(crate) mod restored;
