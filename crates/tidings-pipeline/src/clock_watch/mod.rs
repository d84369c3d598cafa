//! Watching the wall clock: setting the node's [`Clock`](crate::clock::Clock) by it, deciding
//! whether to trust it, and repairing stored times after it has jumped.
//!
//! [`clock`](crate::clock) defines the steady time, a jump and a step. A *mark* is a time that the
//! nodes keep in the store, so that a jump while they were off is noticed too.

mod judge;
mod repair;
mod rescheduler;
mod watcher;

pub use judge::TOLERANCE;
pub use rescheduler::Rescheduler;
pub use watcher::Watcher;
