//! Events and their deliveries.
//!
//! A delivery is a row of `waiting` until it ends, and of `ended` after that, under one key: its endpoint and its
//! event's sequence. No row is ever marked as in flight, so there is nothing to repair after a crash.

mod cutoffs;
mod erasures;
mod events;
mod history;
mod outcomes;
mod retention;
mod waiting;

pub use events::{Appended, CloudAttributes, Context, Event, Receipt, Stream};
pub use history::{DeliveryFilter, DeliveryRecord};
pub use outcomes::{Attempt, Outcome};
pub use retention::{Expiry, Stretch};
pub use waiting::{Backlog, Delivery, Due, NewDelivery};
