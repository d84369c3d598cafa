//! Drives the engine's scheduler: tells it what happened, and carries out what it asks.
//!
//! One task, the [`Driver`], owns the scheduler. It never waits for anything but its next message,
//! so no receiver and no query can hold it up. Attempts and reads run in tasks of their own, and
//! report back through the [`Dispatcher`](crate::dispatch_handle::Dispatcher).

mod attempt;
mod driver;
mod lane_reader;
mod sorter;

pub use attempt::Attempts;
pub use driver::Driver;
pub use lane_reader::LaneReader;
pub use sorter::Sorter;
