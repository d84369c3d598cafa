//! The rules of pull endpoints, whose *workers* ask for deliveries and say how each has ended.
//!
//! A delivery is handed to a worker under a [`Lease`], which is one attempt. The worker gets a
//! [`Receipt`], with which it *settles* the lease: it acknowledges the delivery, rejects it, or
//! extends the lease. A lease that *runs out* first is an attempt that has timed out. Its receipt is
//! then *late*, and counts until the delivery is handed out again. After that it is *stale*.
//!
//! Leases are stored, so no node has any state of its own. One transaction at a time reads an
//! endpoint's [`Leases`], applies these rules, and writes back what has changed.
//!
//! # Guarantees
//!
//! - A delivery has at most one lease, and so has a [key](crate::key_order).
//! - No lease is granted while the endpoint has as many as its limit.
//! - While the node that has granted a lease is there, no other node's clock ends it.
//! - Only the receipt of a delivery's latest lease can change the delivery.

mod leases;
mod receipt;

pub use leases::{DeliveryState, Lease, Leases, NodeTime, Settlement, Verdict};
pub use receipt::Receipt;
