//! Watching the wall clock: setting the node's [`Clock`](crate::clock::Clock) by it, deciding
//! whether to trust it, and repairing stored times after it has jumped.

mod judge;
mod repair;
mod watcher;

pub use judge::TOLERANCE;
pub use repair::Rescheduler;
pub use watcher::Watcher;
