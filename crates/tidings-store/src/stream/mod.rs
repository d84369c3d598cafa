//! Events and their deliveries.
//!
//! A delivery is a row of `waiting` until it ends, and of `ended` after that, under one key: its
//! endpoint and its event's sequence. No row is ever marked as in flight, so there is nothing to
//! repair after a crash.
//!
//! Any node adds deliveries. Only the one that holds their partition records, requeues or sweeps
//! them, and its writes run one at a time, so those statements have no rival.

mod activity;
mod clock;
mod cutoffs;
mod erasures;
mod events;
mod failures;
mod gaps;
mod health;
mod history;
mod outcomes;
mod replays;
mod requeue;
mod retention;
mod tallies;
mod test_sends;
mod time_corrections;
mod waiting;
mod waits;

pub use activity::{Counts, Slot, Span};
pub use clock::ClockMark;
pub use cutoffs::MAX_COUNTED;
pub(crate) use events::EVENT_BYTES;
pub use events::{Appended, CloudAttributes, Context, Event, Receipt, Stream};
pub use failures::Failure;
pub use gaps::Missed;
pub use health::{Backlog, Condition};
pub use history::{DeliveryFilter, DeliveryRecord};
pub use outcomes::{Attempt, Outcome, Recorded};
pub use replays::{Heading, Replay};
pub use requeue::Requeue;
pub use retention::{Expiry, Stretch};
pub use tallies::Tally;
pub use time_corrections::TimeCorrections;
pub use waiting::{Delivery, Due, NewDelivery, Turn};
pub use waits::{Schedule, ScheduledAhead};
